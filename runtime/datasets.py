"""The operands that a kernel is checked and timed on. Each array is [batch, rows, columns], as stored."""

import math
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (gives numpy its bfloat16)
import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.dtypes import DType
from tiletune.kernels.problem import Problem, Storage

Array = NDArray[Any]

# Larger operands repeat their values, which is as fast as a copy. The periods are prime, so no stride or wrapped
# offset lands on equal data.
_PERIODS = (1_048_573, 1_048_571)
# bf16 holds integers up to 256. With this many non-zero terms of up to 2 x 2, that is 8.5 standard deviations.
_NON_ZERO_TERMS = 144


class Operands(NamedTuple):
    a: Array
    b: Array


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(dtype.numpy_name)


def small_integers(problem: Problem) -> Operands:
    """Every result is an integer that the output type holds exactly, in whatever order it is summed."""
    rng = np.random.default_rng(1)
    sparse = min(1, _NON_ZERO_TERMS / problem.k)
    # The operand with fewer rows stays dense, so that a single row of A still tests every k.
    densities = (1, sparse) if problem.m <= problem.n else (sparse, 1)
    a, b = (
        rng.choice((-2, -1, 1, 2), count) * (rng.random(count) < density)
        for count, density in zip(_counts(problem), densities, strict=True)
    )
    return _repeated(problem, a, b)


def random_values(problem: Problem) -> Operands:
    """Uniform in [-1, 1]."""
    rng = np.random.default_rng(2)
    return _repeated(problem, *(rng.uniform(-1, 1, count) for count in _counts(problem)))


def cancelling(problem: Problem) -> Operands:
    """Every result is zero, but one product already overflows f16, and a long sum stalls in bf16."""
    half = problem.k // 2
    along_k = np.concatenate([np.full(half, 256), np.zeros(problem.k % 2), np.full(half, -256)])
    a, b = (np.empty(_shape(problem, storage), numpy_dtype(storage.dtype)) for storage in problem.storage[:2])
    a[:] = 256
    b[:] = (along_k if problem.trans_b else along_k[:, None]).astype(b.dtype)
    return Operands(a, b)


def _shape(problem: Problem, storage: Storage) -> tuple[int, int, int]:
    return problem.batch, storage.rows, storage.columns


def _counts(problem: Problem) -> list[int]:
    return [min(period, math.prod(_shape(problem, s))) for s, period in zip(problem.storage, _PERIODS, strict=False)]


def _repeated(problem: Problem, *values: Array) -> Operands:
    pairs = zip(values, problem.storage, strict=False)
    return Operands(*(np.resize(v.astype(numpy_dtype(s.dtype)), _shape(problem, s)) for v, s in pairs))
