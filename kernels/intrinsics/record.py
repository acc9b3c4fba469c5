"""What the generators and the search know of one tensor-core instruction."""

from dataclasses import dataclass
from typing import Literal

from tiletune.kernels.dtypes import DType
from tiletune.kernels.layout import Layout
from tiletune.kernels.targets import Pool, Target, capability_of

# NVIDIA's as a range of compute capabilities, so that a model we have never seen finds its place; AMD's by name.
Architectures = range | tuple[str, ...]
NEWEST = 1000


@dataclass(frozen=True)
class Intrinsic:
    """A layout is None where the operand is read from shared memory, or where only the hardware knows it."""

    name: str
    family: Literal["warp", "hopper", "coopmat"]
    # PTX, or a call of clang's builtin. The problem and schedule fill in {a} and {b} (types), {n} and {layouts}.
    instruction: str
    m: int
    n: int  # the widest, where the width can be chosen
    k: int
    dtype: DType
    acc_dtype: DType
    architectures: Architectures
    accumulator: Layout | None = None  # (m, n) of an m x `fragment_n` piece; a wider instruction repeats it
    a: Layout | None = None  # (m, k)
    b: Layout | None = None  # (k, n)
    imitated: range = range(0)  # the compute capabilities at which the assembler builds it from other instructions
    acc_stride: int = 1  # 2 where only every other element of the accumulator is a result
    vector_type: str = ""  # what the builtin's operands are vectors of

    def __post_init__(self) -> None:
        shapes = (self.a, self.m, self.k), (self.b, self.k, self.n), (self.accumulator, self.m, self.fragment_n)
        for layout, rows, columns in shapes:
            if layout and not layout.covers(rows, columns):
                raise ValueError(f"{self.name}: {layout} does not cover a {rows}x{columns} fragment")

    @property
    def pool(self) -> Pool:
        if self.family == "coopmat":
            return Pool.VULKAN
        return Pool.CUDA if isinstance(self.architectures, range) else Pool.ROCM

    @property
    def fragment_n(self) -> int:
        return 8 if self.family == "hopper" else self.n

    @property
    def short_accumulator(self) -> bool:
        """NVIDIA's fp8 tensor cores keep about 14 bits of a sum, although their registers are f32."""
        return self.pool == Pool.CUDA and self.dtype.is_fp8

    @property
    def needs(self) -> str:
        return describe(self.architectures) or "a Vulkan device that reports it"

    def runs_on(self, target: Target) -> bool:
        return _holds(self.architectures, target.architecture) or self.name in target.intrinsics

    def is_native(self, architecture: str) -> bool:
        return not _holds(self.imitated, architecture)


def name_of(stem: str, dtype: DType, acc_dtype: DType) -> str:
    return f"{stem}.{dtype}" + (".f16acc" if acc_dtype == DType.F16 else "")


def describe(architectures: Architectures) -> str:
    if not isinstance(architectures, range):
        return " or ".join(architectures)
    ending = (
        ""
        if len(architectures) == 1
        else " or newer"
        if architectures.stop == NEWEST
        else f" to sm_{architectures[-1]}"
    )
    return f"sm_{architectures.start}{ending}"


def _holds(architectures: Architectures, architecture: str) -> bool:
    return (
        architecture in architectures
        if isinstance(architectures, tuple)
        else capability_of(architecture) in architectures
    )
