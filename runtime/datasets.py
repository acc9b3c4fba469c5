"""The operands that a kernel is checked and timed on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.dtypes import DType
from tiletune.kernels.problem import Problem, Storage
from tiletune.runtime import numpy_types

Array = NDArray[Any]

# Larger operands repeat their values, which is as fast as a copy. The periods are prime, so no stride or wrapped
# offset lands on equal data.
_PERIODS = {"a": 1_048_573, "b": 1_048_571}
_OTHER_PERIOD = 1_048_559
# bf16 holds integers up to 256. With this many non-zero terms of up to 2 x 2, that is 8.5 standard deviations.
NON_ZERO_TERMS = 144
_PROMOTION_PERIOD = 128


@dataclass(frozen=True, eq=False)
class Operands:
    """Each array is [batch, rows, columns] as stored, under its name in `Problem.storage`. `c` is the old C."""

    arrays: dict[str, Array]
    alpha: float = 1
    beta: float = 0


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return numpy_types.named(dtype.numpy_name)


def stored_bytes(array: Array) -> NDArray[np.uint8]:
    """As it lies in device memory. Of two s4 values, the first takes the low half of the byte."""
    codes: Array = array.view(np.uint8)
    return np.asarray(codes[..., ::2] & 15 | codes[..., 1::2] << 4, np.uint8) if array.dtype.name == "int4" else codes


def has_narrow_sums(problem: Problem) -> bool:
    """Whether tensor cores may keep far fewer than 24 bits of a running sum."""
    return problem.dtype.is_fp8 or problem.accumulate == "f16"


def small_integers(problem: Problem) -> Operands:
    """Before its activation, every result is an integer that the output type holds, in whatever order it is summed."""
    rng = np.random.default_rng(1)
    values = {
        name: rng.choice((-2, -1, 1, 2), count) * (rng.random(count) < _density(problem, name))
        if name in _PERIODS
        else rng.choice((-1, 1) if name.endswith("scale") else range(-8, 9), count)
        for name, count in _counts(problem).items()
    }
    return _repeated(problem, values, alpha=-1, beta=2)


def random_values(problem: Problem, sparse: bool = False) -> Operands:
    """Floats are uniform in [-1, 1] and integers over their whole type. Scales bring an integer product near 1."""
    rng, whole = np.random.default_rng(2), problem.out_dtype.is_integer
    largest = 1 << problem.dtype.bits - 1 if problem.dtype.is_integer else 1

    def drawn(name: str, count: int) -> Array:
        if name.endswith("scale"):
            return rng.uniform(0.5, 1.5, count) / largest
        if name not in _PERIODS:
            return rng.uniform(-1, 1, count) * (1000 if whole else 1)
        values: Array = rng.integers(-largest, largest, count) if largest > 1 else rng.uniform(-1, 1, count)
        if problem.dtype == DType.TF32:  # libraries round the 13 bits that tensor cores drop, so there are none
            values = (values.astype(np.float32).view(np.uint32) & 0xFFFFE000).view(np.float32)
        return values * (rng.random(count) < _density(problem, name)) if sparse else values

    values = {name: drawn(name, count) for name, count in _counts(problem).items()}
    return _repeated(problem, values, alpha=3 if whole else 0.75, beta=-2 if whole else -0.5)


def cancelling(problem: Problem) -> Operands:
    """Every result is zero, unless the accumulator is narrower than was asked. Beta is zero and there is no old C."""
    half, along_k = problem.k // 2, np.zeros(problem.k)
    a = (1 << problem.dtype.bits - 1) - 1 if problem.dtype.is_integer else 16 if has_narrow_sums(problem) else 256
    if not has_narrow_sums(problem):  # one product already overflows f16, and a long sum stalls in bf16
        along_k[:half], along_k[problem.k - half :] = a, -a
    elif problem.k >= 4 * _PROMOTION_PERIOD and not problem.accumulate:  # beside 2^15, fp8 tensor cores drop a 1
        along_k[: 4 * _PROMOTION_PERIOD] = np.repeat([16, -1 / 16, -16, 1 / 16], _PROMOTION_PERIOD)
    fills = {"a": a, "b": along_k if problem.trans_b else along_k[:, None], "bias": 0, "a_scale": 1, "b_scale": 1}
    return Operands(
        {
            name: np.full(_shape(storage), np.asarray(fills[name]).astype(numpy_dtype(storage.dtype)))
            for name, storage in problem.storage.items()
            if name != "c"
        }
    )


def _density(problem: Problem, name: str) -> float:
    """The operand with fewer rows stays dense, so that a single row of A still tests every k."""
    return min(1, NON_ZERO_TERMS / problem.k) if (name == "b") == (problem.m <= problem.n) else 1


def _shape(storage: Storage) -> tuple[int, int, int]:
    return storage.batch, storage.rows, storage.columns


def _counts(problem: Problem) -> dict[str, int]:
    return {
        name: min(_PERIODS.get(name, _OTHER_PERIOD), math.prod(_shape(storage)))
        for name, storage in problem.storage.items()
        if name != "c" or problem.beta
    }


def _repeated(problem: Problem, values: dict[str, Array], alpha: float, beta: float) -> Operands:
    arrays = {
        name: np.resize(values[name].astype(numpy_dtype(storage.dtype)), _shape(storage))
        for name, storage in problem.storage.items()
        if name in values
    }
    return Operands(arrays, alpha if problem.alpha else 1, beta if problem.beta else 0)
