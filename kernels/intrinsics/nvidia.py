"""wgmma, mma.sync and WMMA."""

from tiletune.kernels.dtypes import DType
from tiletune.kernels.intrinsics.record import NEWEST, Intrinsic, name_of
from tiletune.kernels.layout import Layout, quads

F16, BF16, TF32, F32, S8, S4 = DType.F16, DType.BF16, DType.TF32, DType.F32, DType.S8, DType.S4
_NOWHERE = range(0)
_WARPS_OF_GROUP = (16, 0), (32, 0)


def _wgmma(dtype: DType, acc_dtype: DType | None = None) -> Intrinsic:
    k, acc_dtype, fragment = 256 // dtype.bits, acc_dtype or dtype.accumulator, quads(16, 8, 2)
    return Intrinsic(
        name=name_of(f"wgmma.m64nNk{k}", dtype, acc_dtype),
        family="hopper",
        instruction=f"wgmma.mma_async.sync.aligned.m64n{{n}}k{k}.{acc_dtype}.{{a}}.{{b}}",
        m=64,
        n=256,
        k=k,
        dtype=dtype,
        acc_dtype=acc_dtype,
        architectures=range(90, 91),
        accumulator=Layout(fragment.lane_bits + _WARPS_OF_GROUP, fragment.element_bits),
    )


def _mma(m: int, k: int, dtype: DType, since: int, acc: DType | None = None, imitated: range = _NOWHERE) -> Intrinsic:
    acc, per_register = acc or dtype.accumulator, 32 // dtype.bits
    return Intrinsic(
        name=name_of(f"mma.m{m}n8k{k}", dtype, acc),
        family="warp",
        instruction=f"mma.sync.aligned.m{m}n8k{k}.row.col.{acc}.{{a}}.{{b}}.{acc}",
        m=m,
        n=8,
        k=k,
        dtype=dtype,
        acc_dtype=acc,
        architectures=range(since, NEWEST),
        imitated=imitated,
        a=quads(m, k, per_register),
        b=quads(8, k, per_register).transposed(),
        accumulator=quads(m, 8, 2),
    )


def _volta(acc_dtype: DType) -> Intrinsic:
    """Lane bits 2 and 3 choose one of four quad pairs. Each does its own 8x8x4 product: here, a quarter of 16x16."""
    along_k = (0, 1), (0, 2)
    f32 = Layout(((1, 0), (0, 2), (8, 0), (0, 8), (4, 0)), ((0, 1), (2, 0), (0, 4)))
    f16 = Layout(((1, 0), (2, 0), (8, 0), (0, 8), (4, 0)), ((0, 1), (0, 2), (0, 4)))
    return Intrinsic(
        name=name_of("mma.m8n8k4", F16, acc_dtype),
        family="warp",
        instruction=f"mma.sync.aligned.m8n8k4.row.col.{acc_dtype}.f16.f16.{acc_dtype}",
        m=16,
        n=16,
        k=4,
        dtype=F16,
        acc_dtype=acc_dtype,
        architectures=range(70, NEWEST),
        imitated=range(80, NEWEST),
        a=Layout(((1, 0), (2, 0), (8, 0), (0, 0), (4, 0)), along_k),
        b=Layout(((1, 0), (2, 0), (0, 0), (8, 0), (4, 0)), along_k).transposed(),
        accumulator=f32 if acc_dtype == F32 else f16,
    )


def _wmma(
    side: int, k: int, dtype: DType, since: int, acc: DType | None = None, imitated: range = _NOWHERE
) -> Intrinsic:
    acc, shape = acc or dtype.accumulator, f"m{side}n{side}k{k}"
    types = f"{acc}.{acc}" if dtype == F16 else f"{acc}.{dtype}.{dtype}.{acc}"
    return Intrinsic(
        name=name_of(f"wmma.{shape}", dtype, acc),
        family="warp",
        instruction=f"wmma.mma.sync.aligned.{{layouts}}.{shape}.{types}",
        m=side,
        n=side,
        k=k,
        dtype=dtype,
        acc_dtype=acc,
        architectures=range(since, NEWEST),
        imitated=imitated,
    )


RECORDS = (
    *(_wgmma(dtype) for dtype in (F16, BF16, TF32, S8, DType.E4M3, DType.E5M2)),
    _wgmma(F16, F16),
    *(_mma(16, 16, F16, 80, acc) for acc in (F32, F16)),
    _mma(16, 16, BF16, 80),
    _mma(16, 8, TF32, 80),
    _mma(16, 32, S8, 80),
    *(_mma(16, 32, dtype, 89, imitated=range(90, 120)) for dtype in (DType.E4M3, DType.E5M2)),
    _mma(16, 64, S4, 80, imitated=range(90, NEWEST)),
    *(_mma(16, 8, F16, 75, acc) for acc in (F32, F16)),
    _mma(8, 16, S8, 75),
    *(_volta(acc) for acc in (F32, F16)),
    *(_wmma(16, 16, F16, 70, acc) for acc in (F32, F16)),
    _wmma(16, 16, S8, 72),
    _wmma(8, 32, S4, 75, imitated=range(90, NEWEST)),
)
