"""CDNA's MFMA, in waves of 64 lanes, and RDNA's WMMA, in waves of 32."""

from tiletune.kernels.dtypes import DType
from tiletune.kernels.intrinsics.record import Intrinsic, name_of
from tiletune.kernels.layout import Layout, across, down

F16, BF16, F32, S8 = DType.F16, DType.BF16, DType.F32, DType.S8
_CDNA = "gfx90a", "gfx942", "gfx950"
_OCP, _FNUZ = (DType.E4M3, DType.E5M2), (DType.E4M3FNUZ, DType.E5M2FNUZ)
_VECTOR_TYPES = {F32: "float", F16: "_Float16", BF16: "short"}


def _mfma(side: int, k: int, dtype: DType, suffix: str, architectures: tuple[str, ...]) -> Intrinsic:
    """Lanes run down A and across B; the lanes that are left over take further runs of K."""
    run, shape = side * k // 64, f"{side}x{side}x{k}"
    a = Layout(down(1, side) + across(run, k), across(1, run))
    # The rows of the accumulator come in fours.
    lane_rows = 4 * 64 // side
    operand_bytes = dtype.size_bytes(run)
    return Intrinsic(
        name=f"mfma.{shape}.{dtype}",
        family="warp",
        instruction=f"mfma_{'i32' if dtype == S8 else 'f32'}_{shape}{suffix}(x, y, z, 0, 0, 0)",
        m=side,
        n=side,
        k=k,
        dtype=dtype,
        acc_dtype=dtype.accumulator,
        architectures=architectures,
        a=a,
        b=a.transposed(),
        accumulator=Layout(across(1, side) + down(4, lane_rows), down(1, 4) + down(lane_rows, side)),
        vector_type="__bf16"
        if (dtype, run) == (BF16, 8)
        else _VECTOR_TYPES.get(dtype, "long" if operand_bytes == 8 else "int"),
    )


def _wmma(rdna: int, dtype: DType, acc_dtype: DType | None = None) -> Intrinsic:
    acc_dtype = acc_dtype or dtype.accumulator
    if rdna == 3:  # both halves of the wave hold all of A and B, and alternate rows of the result
        a, accumulator = Layout((*down(1, 16), (0, 0)), across(1, 16)), Layout((*across(1, 16), (1, 0)), down(2, 16))
    else:
        halves = 4 if dtype.bits == 16 else 8
        a = Layout((*down(1, 16), (0, halves)), across(1, halves) + across(2 * halves, 16))
        accumulator = Layout((*across(1, 16), (8, 0)), down(1, 8))
    # RDNA3 keeps an f16 result in one half of a register: `false` chooses the low half.
    half_registers = rdna == 3 and acc_dtype == F16
    types = "iu8" if dtype == S8 else "{a}_{b}" if dtype.is_fp8 else dtype
    builtin = f"wmma_{'i32' if dtype == S8 else acc_dtype}_16x16x16_{types}_w32" + "_gfx12" * (rdna == 4)
    arguments = "true, x, true, y, z, false" if dtype == S8 else "x, y, z" + ", false" * half_registers
    return Intrinsic(
        name=name_of(f"wmma.rdna{rdna}.16x16x16", dtype, acc_dtype),
        family="warp",
        instruction=f"{builtin}({arguments})",
        m=16,
        n=16,
        k=16,
        dtype=dtype,
        acc_dtype=acc_dtype,
        architectures=("gfx1100",) if rdna == 3 else ("gfx1201",),
        a=a,
        b=a.transposed(),
        accumulator=accumulator,
        acc_stride=2 if half_registers else 1,
        vector_type=_VECTOR_TYPES.get(dtype, "int"),
    )


# K is that of the 16x16 shape; the 32x32 shape has half. One fp8 builtin means FNUZ on gfx942 and OCP on gfx950.
_MFMAS = (
    (32, F16, "_f16", ("gfx950",)),
    (32, BF16, "_bf16", ("gfx950",)),
    (64, S8, "_i8", ("gfx950",)),
    (16, F16, "f16", _CDNA),
    (16, BF16, "bf16_1k", _CDNA),
    (4, F32, "f32", _CDNA),
    (32, S8, "_i8", ("gfx942", "gfx950")),
    (16, S8, "i8", ("gfx90a",)),
    *((32, dtype, "_{a}_{b}", ("gfx942",)) for dtype in _FNUZ),
    *((32, dtype, "_{a}_{b}", ("gfx950",)) for dtype in _OCP),
)
RECORDS = (
    *(_mfma(side, k * 16 // side, dtype, suffix, where) for k, dtype, suffix, where in _MFMAS for side in (16, 32)),
    *(_wmma(rdna, *types) for rdna in (3, 4) for types in ((F16, F32), (F16, F16), (BF16, F32), (S8, DType.S32))),
    *(_wmma(4, dtype) for dtype in _OCP),
)
