"""A matmul problem: row-major C[m,n] = activation(alpha * scales * op(A) op(B) + bias + beta * C), `batch` times."""

import contextlib
import re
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
    """How a batch of matrices lies in memory."""

    batch: int
    rows: int
    columns: int
    dtype: DType

    @property
    def row_bytes(self) -> int:
        return self.dtype.size_bytes(self.columns)

    @property
    def size_bytes(self) -> int:
        return self.batch * self.rows * self.row_bytes


class Problem(Record):
    m: Size
    n: Size
    k: Size
    batch: Size = 1
    dtype: SpelledDType
    b_dtype: SpelledDType | None = Field(default=None, description="Where fp8 types are mixed. Unset: `dtype`.")
    out_dtype: SpelledDType = Field(
        default_factory=lambda fields: fields["dtype"].default_output if "dtype" in fields else DType.F32,
        description="Defaults to `dtype`; to bf16 for fp8, and to s32 for integers.",
    )
    trans_a: bool = Field(default=False, description="A is stored [k,m].")
    trans_b: bool = Field(default=False, description="B is stored [n,k], as a Linear weight is.")
    shared_b: bool = Field(default=False, description="One B serves the whole batch.")
    bias: bool = Field(default=False, description="Add a vector of the output type to every row.")
    activation: Literal["relu", "gelu", "silu", "gated_silu"] | None = Field(
        default=None, description="gelu is the tanh form. With gated_silu, B has 2n columns: gate, and then up."
    )
    scale: Literal["tensor", "row_column"] | None = Field(
        default=None, description="f32 factors for A and for B: one each, or one for each row of A and column of B."
    )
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
        fields = {
            name: re.sub("[- ]", "_", value.strip().lower()) if name in defaults and isinstance(value, str) else value
            for name, value in given.items()
        }
        with contextlib.suppress(KeyError, ValueError):  # their own fields report these
            if parse_dtype(fields["b_dtype"]) == parse_dtype(fields["dtype"]):
                del fields["b_dtype"]
        return {name: value for name, value in fields.items() if value not in defaults.get(name, ())}

    @property
    def key(self) -> str:
        """Equal for equal problems. Defaults are left out, so that a new field leaves stored keys valid."""
        fields = self.model_dump(exclude_defaults=True)
        fields["out_dtype"] = DType.F32 if self.out_dtype == DType.TF32 else self.out_dtype  # the same bytes
        return ",".join(f"{name}={value}" for name, value in sorted(fields.items()))

    @property
    def b_parts(self) -> int:
        """A gated B has 2n columns: the gate's n, and then the up projection's."""
        return 2 if self.activation == "gated_silu" else 1

    @property
    def storage(self) -> dict[str, Storage]:
        """Of `a`, `b` and `c`, and of `bias`, `a_scale` and `b_scale` where the problem has them."""
        width, b_batch = self.n * self.b_parts, 1 if self.shared_b else self.batch
        a = (self.k, self.m) if self.trans_a else (self.m, self.k)
        b = (width, self.k) if self.trans_b else (self.k, width)
        storage = {
            "a": Storage(self.batch, *a, self.dtype),
            "b": Storage(b_batch, *b, self.b_dtype or self.dtype),
            "c": Storage(self.batch, self.m, self.n, self.out_dtype),
        }
        if self.bias:
            storage["bias"] = Storage(1, 1, width, self.out_dtype)
        if self.scale:
            a_scale, b_scale = (
                ((self.batch, 1, self.m), (b_batch, 1, width)) if self.scale == "row_column" else [(1, 1, 1)] * 2
            )
            storage |= {"a_scale": Storage(*a_scale, DType.F32), "b_scale": Storage(*b_scale, DType.F32)}
        return storage

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.b_parts * self.k

    def tflops(self, time_us: float) -> float:
        return self.flops / time_us / 1e6

    @property
    def size_bytes(self) -> int:
        return sum(storage.size_bytes for storage in self.storage.values())

    def resized(self, **sizes: int) -> Self:
        return self.model_copy(update=sizes)

    def __str__(self) -> str:
        words = [f"{self.m}x{self.n}x{self.k}", self.dtype]
        if self.b_dtype:
            words.append(f"by {self.b_dtype}")
        if self.out_dtype != self.dtype:
            words.append(f"to {self.out_dtype}")
        if self.batch > 1:
            words.append(f"batch {self.batch}")
        words += [flag for flag in ("shared_b", "trans_a", "trans_b", "alpha", "beta", "bias") if getattr(self, flag)]
        words += [f"{name}={getattr(self, name)}" for name in ("scale", "accumulate") if getattr(self, name)]
        return " ".join([*words, self.activation] if self.activation else words)
