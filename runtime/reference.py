"""What C must be, by numpy in float64. Large problems are checked without forming their whole product."""

import math
from collections.abc import Callable

import ml_dtypes
import numpy as np

from tiletune.kernels.errors import WrongResult
from tiletune.kernels.problem import Problem
from tiletune.runtime.datasets import Array, Operands, numpy_dtype

Check = Callable[[Array], None]

_FULL_PRODUCT_FLOPS, _FULL_PRODUCT_ELEMENTS = 1 << 32, 1 << 22
_PIECE_ELEMENTS = 1 << 18  # converted to float64 at a time; small enough to stay in cache
_SAMPLES = 16
# A wrong C survives one projection with a chance of at most 2^-12. The sums stay exact in float64.
_PROJECTIONS, _PROJECTION_RANGE = 3, 1 << 12


def product(x: Array, y: Array) -> Array:
    """x @ y in float64 for [batch, rows, columns] arrays of any type, in little more memory than the result."""
    (batch, rows, depth), columns = x.shape, y.shape[2]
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


def exact(problem: Problem, operands: Operands) -> Check:
    """Every element must equal the product. A large one is compared by random projections (Freivalds)."""
    a, b = _logical(problem, operands)
    if _is_small(problem):
        expected = product(a, b)
        return lambda c: _compare(c, expected, 0)
    shape = problem.batch, problem.n, _PROJECTIONS
    vectors = np.random.default_rng().integers(1, _PROJECTION_RANGE, shape, np.int16, endpoint=True)
    projected = product(a, product(b, vectors))

    def check(c: Array) -> None:
        wrong = np.argwhere((product(c, vectors) != projected).any(axis=2))
        if len(wrong):
            raise WrongResult(f"{len(wrong)} rows of C are wrong, the first at {wrong[0].tolist()}")

    return check


def within_rounding(problem: Problem, operands: Operands) -> Check:
    """For values in [-1, 1]. A large product is compared on sampled rows and columns, the edges among them."""
    a, b = _logical(problem, operands)
    everything = slice(None)
    views: list[tuple[slice | Array, slice | Array]] = [(everything, everything)]
    if not _is_small(problem):
        views = [(_sample(problem.m), everything), (everything, _sample(problem.n))]
    expected = [product(a[:, rows], b[..., columns]) for rows, columns in views]

    # Tensor cores truncate, so each of the K additions may lose 2^-23 of a partial sum. A partial sum is at most K,
    # and 4 sqrt(K) is twelve of its standard deviations. Rounding to the output type then adds half a unit.
    summing = problem.k * 2**-23 * min(problem.k, 4 * math.sqrt(problem.k))
    rounding = float(ml_dtypes.finfo(numpy_dtype(problem.out_dtype)).eps) / 2  # type: ignore[no-untyped-call]

    def check(c: Array) -> None:
        for (rows, columns), values in zip(views, expected, strict=True):
            _compare(c[:, rows, columns], values, summing + rounding * (np.abs(values) + summing))

    return check


def all_zero(c: Array) -> None:
    if (c.view(f"u{c.itemsize}") << 1).any():  # the shift drops the sign of -0
        raise WrongResult("sums that cancel are not zero: the accumulator is narrower than 32 bits")


def _logical(problem: Problem, operands: Operands) -> Operands:
    a, b = operands
    return Operands(a.mT if problem.trans_a else a, b.mT if problem.trans_b else b)


def _is_small(problem: Problem) -> bool:
    return problem.flops <= _FULL_PRODUCT_FLOPS and problem.batch * problem.m * problem.n <= _FULL_PRODUCT_ELEMENTS


def _sample(size: int) -> Array:
    return np.unique([0, size - 1, *np.random.default_rng(3).integers(size, size=_SAMPLES)])


def _compare(c: Array, expected: Array, tolerance: Array | float) -> None:
    found = c.astype(np.float64)
    wrong = ~(np.abs(found - expected) <= tolerance)  # NaN is wrong
    if wrong.any():
        first = np.unravel_index(wrong.argmax(), wrong.shape)
        raise WrongResult(
            f"{wrong.sum()} of {wrong.size} elements are wrong; "
            f"{[int(i) for i in first]} is {found[first]:g}, not {expected[first]:g}"
        )
