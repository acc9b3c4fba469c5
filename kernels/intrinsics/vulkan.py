"""Cooperative matrices. Each device reports its own shapes, so a record is built from its name."""

import functools
import re

from tiletune.kernels.dtypes import DType
from tiletune.kernels.intrinsics.record import Intrinsic, name_of

_SIDE = "(4|8|16|32|64)"
_NAME = re.compile(rf"(coopmat|coopmat-nv)\.{_SIDE}x{_SIDE}x{_SIDE}\.(f16|s8|f16\.f16acc)")


def reported(m: int, n: int, k: int, dtype: DType, acc_dtype: DType) -> Intrinsic | None:
    """None for a combination that the template cannot use."""
    record = named(name_of(f"coopmat.{m}x{n}x{k}", dtype, acc_dtype))
    return record if record and record.acc_dtype == acc_dtype and dtype.size_bytes(min(m, n, k)) >= 8 else None


@functools.lru_cache(maxsize=256)
def named(name: str) -> Intrinsic | None:
    if not (match := _NAME.fullmatch(name)):
        return None
    dialect, m, n, k, types = match.groups()
    dtype = DType(types.removesuffix(".f16acc"))
    return Intrinsic(
        name=name,
        family="coopmat",
        instruction="coopMatMulAddNV" if dialect == "coopmat-nv" else "coopMatMulAdd",
        m=int(m),
        n=int(n),
        k=int(k),
        dtype=dtype,
        acc_dtype=dtype.accumulator if types == dtype else DType.F16,
        architectures=(),
    )
