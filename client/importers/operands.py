"""From a library call's operands to a problem's fields, with the swap that column-major libraries need."""

from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tiletune.client.importers.collector import Fields
from tiletune.kernels.dtypes import DType, parse_dtype
from tiletune.kernels.errors import Refusal

_FP8 = (DType.E4M3, DType.E5M2, DType.E4M3FNUZ, DType.E5M2FNUZ)
_FLAG = TypeAdapter(bool)
# A recorded call says everything, so no option adds an epilogue to it.
_PLAIN = {"bias": False, "activation": None, "scale": None, "alpha": False, "beta": False, "accumulate": None}


class Operand(NamedTuple):
    """Strides are in elements; None means packed."""

    dtype: DType
    transposed: bool = False
    row_stride: int | None = None
    batch_stride: int | None = None


def row_major(m: int, n: int, k: int, a: Operand, b: Operand, out: Operand, batch: int = 1, **epilogue: Any) -> Fields:
    if min(m, n, k, batch) < 1:
        raise ValueError("a size is zero or less, so there is nothing to compute")
    if a.dtype != b.dtype and not (a.dtype in _FP8 and b.dtype in _FP8):
        raise ValueError(f"A is {a.dtype} and B is {b.dtype}; only fp8 types can be mixed")
    shared_b = batch > 1 and b.batch_stride == 0
    _check_packed("A", a, m, k, batch)
    _check_packed("B", b, k, n, 1 if shared_b else batch)
    _check_packed("C", out, m, n, batch)
    types = {"dtype": a.dtype, "b_dtype": None if b.dtype == a.dtype else b.dtype, "out_dtype": out.dtype}
    layout = {"trans_a": a.transposed, "trans_b": b.transposed, "shared_b": shared_b}
    return {"m": m, "n": n, "k": k, "batch": batch} | types | layout | _PLAIN | epilogue


def column_major(
    m: int, n: int, k: int, a: Operand, b: Operand, out: Operand, batch: int = 1, **epilogue: Any
) -> Fields:
    """A column-major C = A B has the bytes of the row-major Ct = Bt At: A and B, and m and n, change places."""
    return row_major(n, m, k, b, a, out, batch, **epilogue)


def _check_packed(name: str, operand: Operand, rows: int, columns: int, batch: int) -> None:
    if operand.transposed:
        rows, columns = columns, rows
    for what, count, stride, packed in (
        ("rows", rows, operand.row_stride, columns),
        ("matrices", batch, operand.batch_stride, rows * columns),
    ):
        if count > 1 and stride not in (None, packed):
            fact = f"the {what} of the row-major {name} are {stride} elements apart, not {packed}"
            raise ValueError(f"strided operands are unsupported: {fact}")


def whole(name: str, value: object) -> int:
    try:
        return int(str(value).removesuffix(".0"))
    except ValueError:
        raise Refusal(name, f"must be a whole number, not {str(value)[:40]!r}") from None


def number(name: str, value: object) -> float:
    try:
        return float(str(value).replace(",", "."))
    except ValueError:
        raise Refusal(name, f"must be a number, not {str(value)[:40]!r}") from None


def flag(name: str, value: object) -> bool:
    """BLAS's N and T are among the spellings."""
    try:
        return _FLAG.validate_python(value)
    except ValidationError:
        raise Refusal(name, f"must be true or false, not {str(value)[:40]!r}") from None


def transposed(name: str, value: object) -> bool:
    """For real numbers, the conjugate transpose C is T."""
    letter = str(value).upper().removeprefix("OP_")
    if letter not in ("N", "T", "C"):
        raise Refusal(name, f"must be N or T, not {str(value)[:40]!r}")
    return letter != "N"


def element_type(spelling: object, own_names: dict[str, str] | None = None) -> DType:
    name = str(spelling).lower()
    try:
        return parse_dtype((own_names or {}).get(name, name))
    except ValueError:
        raise ValueError(f"the type {str(spelling)[:40]!r} is unsupported. The types are: {', '.join(DType)}") from None
