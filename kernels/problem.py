"""A matmul problem: row-major C[m,n] = op(A) op(B), `batch` times."""

import contextlib
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from tiletune.kernels.dtypes import DType, parse_dtype
from tiletune.kernels.record import Record

# Kernels index rows, columns and tiles with 32-bit integers; only byte offsets are 64-bit.
MAX_SIZE = 1 << 24


def _parse_size(value: object) -> int:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        number = float(value)  # type: ignore[arg-type]
        if not isinstance(value, bool) and number.is_integer() and 1 <= number <= MAX_SIZE:
            return int(number)
    raise ValueError(f"must be a whole number from 1 to {MAX_SIZE}, not {str(value)[:40]}")


Size = Annotated[
    int, BeforeValidator(_parse_size), WithJsonSchema({"type": "integer", "minimum": 1, "maximum": MAX_SIZE})
]
SpelledDType = Annotated[DType, BeforeValidator(parse_dtype)]


class Storage(NamedTuple):
    """How one matrix of the batch lies in memory."""

    rows: int
    columns: int
    dtype: DType

    @property
    def row_bytes(self) -> int:
        return self.dtype.size_bytes(self.columns)


class Problem(Record):
    m: Size
    n: Size
    k: Size
    batch: Size = 1
    dtype: SpelledDType
    b_dtype: SpelledDType | None = Field(default=None, description="Where fp8 types are mixed. Unset: `dtype`.")
    out_dtype: SpelledDType = Field(
        default_factory=lambda fields: fields["dtype"].default_output if "dtype" in fields else DType.F32,
        description="Defaults to `dtype`.",
    )
    trans_a: bool = Field(default=False, description="A is stored [k,m].")
    trans_b: bool = Field(default=False, description="B is stored [n,k], as a Linear weight is.")
    shared_b: bool = Field(default=False, description="One B serves the whole batch.")
    bias: bool = Field(default=False, description="Add a vector of the output type to every row.")
    activation: Literal["relu", "gelu", "silu", "gated_silu"] | None = None
    scale: Literal["tensor", "row_column"] | None = None
    alpha: bool = Field(default=False, description="Multiply the product by a number given at each call.")
    beta: bool = Field(default=False, description="Add the old C, times a number given at each call.")
    accumulate: Literal["f16", "fast"] | None = Field(default=None, description="Unset: accumulate in 32 bits.")

    @model_validator(mode="before")
    @classmethod
    def _read_fields(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        cls.refuse_unknown(given)
        # These spell out a default. Dropping them gives equal problems one key.
        defaults = {"out_dtype": (None,), "activation": ("none",), "scale": ("none",), "accumulate": ("f32", "s32")}
        return {name: value for name, value in given.items() if value not in defaults.get(name, ())}

    @property
    def key(self) -> str:
        """Equal for equal problems. Defaults are left out, so that a new field leaves stored keys valid."""
        fields = self.model_dump(exclude_defaults=True) | {"out_dtype": self.out_dtype}
        return ",".join(f"{name}={value}" for name, value in sorted(fields.items()))

    @property
    def storage(self) -> tuple[Storage, Storage, Storage]:
        """Of A, B and C."""
        a = (self.k, self.m) if self.trans_a else (self.m, self.k)
        b = (self.n, self.k) if self.trans_b else (self.k, self.n)
        return Storage(*a, self.dtype), Storage(*b, self.dtype), Storage(self.m, self.n, self.out_dtype)

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def size_bytes(self) -> int:
        return self.batch * sum(matrix.rows * matrix.row_bytes for matrix in self.storage)

    def resized(self, **sizes: int) -> Self:
        return self.model_copy(update=sizes)

    def __str__(self) -> str:
        words = [f"{self.m}x{self.n}x{self.k}", self.dtype]
        if self.out_dtype != self.dtype:
            words.append(f"to {self.out_dtype}")
        if self.batch > 1:
            words.append(f"batch {self.batch}")
        return " ".join(words + [flag for flag in ("trans_a", "trans_b") if getattr(self, flag)])
