"""The catalogue of tensor-core instructions: one record each."""

from dataclasses import dataclass
from typing import Literal

from tiletune.kernels.dtypes import DType
from tiletune.kernels.layout import Layout
from tiletune.kernels.targets import Target


@dataclass(frozen=True)
class Intrinsic:
    name: str
    family: Literal["warp", "hopper"]
    instruction: str  # PTX; {n} stands for a width that the schedule chooses
    m: int
    n: int  # the widest, where the width can be chosen
    k: int
    dtype: DType
    acc_dtype: DType
    min_capability: int
    accumulator: Layout  # (m, n) of an m x `fragment_n` piece; a wider instruction repeats it
    a: Layout | None = None  # (m, k); None where the operand is read from shared memory
    b: Layout | None = None  # (k, n)
    max_capability: int | None = None
    fragment_n: int = 8

    def __post_init__(self) -> None:
        shapes = (self.a, self.m, self.k), (self.b, self.k, self.n), (self.accumulator, self.m, self.fragment_n)
        for layout, rows, columns in shapes:
            if layout and not layout.covers(rows, columns):
                raise ValueError(f"{self.name}: {layout} does not cover a {rows}x{columns} fragment")

    @property
    def lanes(self) -> int:
        return self.accumulator.lanes

    @property
    def needs(self) -> str:
        return f"sm_{self.min_capability}" + ("" if self.max_capability == self.min_capability else " or newer")

    def runs_on(self, target: Target) -> bool:
        return self.min_capability <= target.capability <= (self.max_capability or target.capability)


# Four lanes share a row and hold two neighbouring columns each.
_QUADS = ((0, 2), (0, 4), (1, 0), (2, 0), (4, 0))
_WARPS_OF_GROUP = ((16, 0), (32, 0))


def _mma(dtype: DType) -> Intrinsic:
    return Intrinsic(
        name=f"mma.m16n8k16.{dtype}",
        family="warp",
        instruction=f"mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32",
        m=16,
        n=8,
        k=16,
        dtype=dtype,
        acc_dtype=DType.F32,
        min_capability=80,
        a=Layout(_QUADS, ((0, 1), (8, 0), (0, 8))),
        b=Layout(_QUADS, ((0, 1), (0, 8))).transposed(),
        accumulator=Layout(_QUADS, ((0, 1), (8, 0))),
    )


def _wgmma(dtype: DType) -> Intrinsic:
    return Intrinsic(
        name=f"wgmma.m64nNk16.{dtype}",
        family="hopper",
        instruction=f"wgmma.mma_async.sync.aligned.m64n{{n}}k16.f32.{dtype}.{dtype}",
        m=64,
        n=256,
        k=16,
        dtype=dtype,
        acc_dtype=DType.F32,
        min_capability=90,
        max_capability=90,
        accumulator=Layout(_QUADS + _WARPS_OF_GROUP, ((0, 1), (8, 0))),
    )


INTRINSICS = {record.name: record for make in (_wgmma, _mma) for record in (make(DType.F16), make(DType.BF16))}


def intrinsics_of(target: Target) -> list[Intrinsic]:
    return [record for record in INTRINSICS.values() if record.runs_on(target)]
