"""Element types, and the ways people spell them."""

from enum import StrEnum


class DType(StrEnum):
    F16 = "f16"
    BF16 = "bf16"
    TF32 = "tf32"
    F32 = "f32"
    E4M3 = "e4m3"
    E5M2 = "e5m2"
    E4M3FNUZ = "e4m3fnuz"
    E5M2FNUZ = "e5m2fnuz"
    S8 = "s8"
    S4 = "s4"
    S32 = "s32"

    @property
    def bits(self) -> int:
        return _TYPES[self][0]

    @property
    def numpy_name(self) -> str:
        """What numpy calls it, once ml_dtypes is imported."""
        return _TYPES[self][1]

    @property
    def array_name(self) -> str:
        """That of an array that holds it as a device does."""
        return "uint8" if self == DType.S4 else self.numpy_name

    @property
    def is_integer(self) -> bool:
        return self.startswith("s")

    @property
    def is_fp8(self) -> bool:
        return self.startswith("e")

    @property
    def accumulator(self) -> "DType":
        return DType.S32 if self.is_integer else DType.F32

    @property
    def default_output(self) -> "DType":
        return DType.S32 if self.is_integer else DType.BF16 if self.is_fp8 else self

    def size_bytes(self, count: int = 1) -> int:
        return -(-count * self.bits // 8)


# Bits, numpy's name, other spellings. f32 follows tf32 so that "float32" means f32.
_TYPES = {
    DType.F16: (16, "float16", ("fp16", "half")),
    DType.BF16: (16, "bfloat16", ()),
    DType.TF32: (32, "float32", ("tfloat32", "tensorfloat32")),
    DType.F32: (32, "float32", ("fp32", "float", "single")),
    DType.E4M3: (8, "float8_e4m3fn", ("fp8", "fp8_e4m3", "e4m3fn")),
    DType.E5M2: (8, "float8_e5m2", ("bf8", "fp8_e5m2")),
    DType.E4M3FNUZ: (8, "float8_e4m3fnuz", ()),
    DType.E5M2FNUZ: (8, "float8_e5m2fnuz", ()),
    DType.S8: (8, "int8", ("i8",)),
    DType.S4: (4, "int4", ("i4",)),
    DType.S32: (32, "int32", ("i32",)),
}
_SPELLINGS = {name: dtype for dtype, (_, numpy_name, others) in _TYPES.items() for name in (dtype, numpy_name, *others)}


def parse_dtype(spelling: object) -> DType:
    """Accepts `bf16`, `BFloat16`, `torch.bfloat16` and the like, and numpy's and PyTorch's dtype objects."""
    name = str(getattr(spelling, "__name__", spelling)).strip().lower()
    prefix, _, bare = name.rpartition(".")
    if bare not in _SPELLINGS or prefix not in ("", "torch", "numpy", "np", "cupy", "jnp", "ml_dtypes"):
        raise ValueError(f"unknown type {name[:40]!r}. The types are: {', '.join(DType)}")
    return _SPELLINGS[bare]
