"""What C must be, by numpy in float64. Large problems are checked without forming their whole product."""

import math
from collections.abc import Callable

import numpy as np

from tiletune.kernels.errors import WrongResult
from tiletune.kernels.problem import Problem
from tiletune.runtime.datasets import NON_ZERO_TERMS, Array, Operands, has_narrow_sums
from tiletune.runtime.numpy_types import float_limits

Closest = tuple[float, float]  # the error that came nearest to its tolerance, and that tolerance
Check = Callable[[Array], Closest]
Selection = slice | Array

_FULL_PRODUCT_FLOPS, _FULL_PRODUCT_ELEMENTS = 1 << 32, 1 << 22
_PIECE_ELEMENTS = 1 << 18  # converted to float64 at a time; small enough to stay in cache
_SAMPLES = 16
# A wrong C survives one projection with a chance of at most 2^-12. The sums stay exact in float64.
_PROJECTIONS, _PROJECTION_RANGE = 3, 1 << 12
_EPILOGUE_ERROR = 2**-21  # a few f32 operations, as a share of their terms
_SIGMOID_ERROR = 2**-10  # the hardware's own tanh, which vendor libraries use, is good to 2^-11
_STEEPEST_ACTIVATION = 1.13


def product(x: Array, y: Array) -> Array:
    """x @ y in float64 for [batch, rows, columns] arrays of any type, in little more memory than the result."""
    batch, (rows, depth), columns = max(len(x), len(y)), x.shape[1:], y.shape[2]
    x, y = np.broadcast_to(x, (batch, rows, depth)), np.broadcast_to(y, (batch, depth, columns))
    longest = max(batch, rows, depth, columns)
    if x.size + y.size <= _PIECE_ELEMENTS:
        return np.asarray(x.astype(np.float64) @ y.astype(np.float64))
    half = longest // 2 if batch == 1 else batch // 2
    if batch > 1:
        return np.concatenate([product(x[:half], y[:half]), product(x[half:], y[half:])])
    if longest == rows:
        return np.concatenate([product(x[:, :half], y), product(x[:, half:], y)], axis=1)
    if longest == columns:
        return np.concatenate([product(x, y[..., :half]), product(x, y[..., half:])], axis=2)
    return product(x[..., :half], y[:, :half]) + product(x[..., half:], y[:, half:])


def activated(activation: str | None, x: Array) -> Array:
    """For gated_silu, that of the gate."""
    if activation in (None, "relu"):
        return np.maximum(x, 0) if activation else x
    argument = math.sqrt(2 / math.pi) * (x + 0.044715 * x**3) if activation == "gelu" else x / 2
    return np.asarray(x * (1 + np.tanh(argument)) / 2)


def exact(problem: Problem, operands: Operands) -> Check:
    """For small integers. Without an activation, a large C is compared by random projections (Freivalds)."""
    if problem.activation or _is_small(problem):
        return _bounded(problem, operands, sum_error=0, is_exact=problem.activation in (None, "relu"))
    terms = _terms(problem, operands)
    vectors = np.random.default_rng().integers(1, _PROJECTION_RANGE, (1, problem.n, _PROJECTIONS), endpoint=True)
    projected = product(terms["a"], product(terms["b"], terms["b_scale"].mT * vectors))
    projected = projected * terms["a_scale"] * operands.alpha + product(terms["bias"], vectors)
    if operands.beta:
        projected += operands.beta * product(terms["c"], vectors)

    def check(c: Array) -> Closest:
        wrong = np.argwhere((product(c, vectors) != projected).any(axis=2))
        if len(wrong):
            raise WrongResult(f"{len(wrong)} rows of C are wrong, the first at {wrong[0].tolist()}")
        return 0, 0

    return check


def within_rounding(problem: Problem, operands: Operands) -> Check:
    """For random values, which must be sparse where the sums are narrow: on dense ones the bound would say nothing."""
    if problem.dtype.is_integer:
        return _bounded(problem, operands, sum_error=0, is_exact=problem.out_dtype.is_integer)
    # Tensor cores truncate, so each of the K additions may lose 2^-23 of a partial sum. A partial sum is at most K,
    # and 4 sqrt(K) is twelve of its standard deviations.
    sum_error = problem.k * 2**-23 * min(problem.k, 4 * math.sqrt(problem.k))
    if has_narrow_sums(problem):  # on average an addition loses half a unit, of a sum within four deviations: 16
        sum_error = 8 * min(problem.k, NON_ZERO_TERMS) * (2**-13 if problem.dtype.is_fp8 else 2**-10)
    return _bounded(problem, operands, sum_error, is_exact=False)


def all_zero(c: Array) -> Closest:
    bits = np.bitwise_or.reduce(c.view(f"u{c.itemsize}"), axis=None)
    if bits if c.dtype == np.int32 else bits << 1:  # the shift drops the sign of -0
        raise WrongResult("sums that cancel are not zero: the accumulator is narrower than 32 bits, or C was read")
    return 0, 0


def _terms(problem: Problem, operands: Operands) -> dict[str, Array]:
    """Every term of the epilogue, neutral where the problem has none, and shaped as in the formula."""
    arrays, width = operands.arrays, problem.n * problem.b_parts

    def spread(name: str, neutral: int, *shape: int) -> Array:
        array = arrays.get(name, np.full((1, 1, 1), neutral, np.float64))
        return np.broadcast_to(array, (len(array), *shape))

    return {
        "a": arrays["a"].mT if problem.trans_a else arrays["a"],
        "b": arrays["b"].mT if problem.trans_b else arrays["b"],
        "c": spread("c", 0, problem.m, width),
        "bias": spread("bias", 0, 1, width),
        "a_scale": spread("a_scale", 1, 1, problem.m).mT,
        "b_scale": spread("b_scale", 1, 1, width),
    }


def _bounded(problem: Problem, operands: Operands, sum_error: float, is_exact: bool) -> Check:
    """A large C is compared on sampled rows and columns, the edges among them."""
    terms, everything = _terms(problem, operands), slice(0, problem.n)
    views: list[tuple[Selection, Selection]] = [(slice(None), everything)]
    if not _is_small(problem):
        views = [(_sample(problem.m), everything), (slice(None), _sample(problem.n))]

    def affine(rows: Selection, columns: Selection, part: int) -> tuple[Array, Array]:
        """The values before the activation, and how far off they may be."""
        b, c, bias, b_scale = (
            terms[name][..., part * problem.n :][..., columns] for name in ("b", "c", "bias", "b_scale")
        )
        factor = operands.alpha * terms["a_scale"][:, rows].astype(np.float64) * b_scale
        scaled, bias = factor * product(terms["a"][:, rows], b), bias.astype(np.float64)
        old = operands.beta * c[:, rows].astype(np.float64) if operands.beta else 0
        return scaled + bias + old, abs(factor) * sum_error + _EPILOGUE_ERROR * (abs(scaled) + abs(bias) + abs(old))

    def expect(rows: Selection, columns: Selection) -> tuple[Array, Array | float]:
        x, error = affine(rows, columns, 0)
        values = activated(problem.activation, x)
        if is_exact:
            return values, 0
        if problem.activation not in (None, "relu"):
            error = _STEEPEST_ACTIVATION * error + _SIGMOID_ERROR * abs(x)
        if problem.b_parts > 1:
            up, up_error = affine(rows, columns, 1)
            values, error = values * up, error * (abs(up) + up_error) + abs(values) * up_error
        # Rounding to the output type adds half a unit. A driver may flush what is too small to be normal.
        limits = float_limits(problem.out_dtype.numpy_name)
        return values, error + float(limits.eps) / 2 * (abs(values) + error) + float(limits.tiny)

    expected = [expect(*view) for view in views]

    def check(c: Array) -> Closest:
        found = (
            _compare(c[:, rows, columns], *bounds) for (rows, columns), bounds in zip(views, expected, strict=True)
        )
        return max(found, key=lambda closest: closest[0] and closest[0] / closest[1])

    return check


def _is_small(problem: Problem) -> bool:
    return problem.flops <= _FULL_PRODUCT_FLOPS and problem.batch * problem.m * problem.n <= _FULL_PRODUCT_ELEMENTS


def _sample(size: int) -> Array:
    return np.unique([0, size - 1, *np.random.default_rng(3).integers(size, size=_SAMPLES)])


def _compare(c: Array, expected: Array, tolerance: Array | float) -> Closest:
    found = c.astype(np.float64)
    if c.dtype == np.float16:  # a result may rightly overflow it
        found, expected = (np.clip(values, -65520, 65520) for values in (found, expected))
    errors = np.abs(found - expected)
    wrong = ~(errors <= tolerance)  # NaN is wrong
    if wrong.any():
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        raise WrongResult(
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"{[int(i) for i in first]} is {found[first]:g}, not {expected[first]:g}"
        )
    if not isinstance(tolerance, np.ndarray):
        return float(errors.max()), tolerance
    closest = (errors / tolerance).argmax()
    return float(errors.flat[closest]), float(tolerance.flat[closest])
