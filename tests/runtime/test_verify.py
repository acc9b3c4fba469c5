import ctypes

import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.runtime.numpy_kernel import NumpyKernel
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.problem import Problem
from tiletune.runtime import datasets, reference
from tiletune.runtime.verify import Verifier

SMALL = Problem(m=33, n=65, k=40, batch=2, dtype="f16", trans_a=True)
# Too large for a full reference: it is checked by projections and samples.
LARGE = Problem(m=2100, n=2100, k=256, dtype="bf16", trans_b=True)


@pytest.mark.parametrize(
    "problem", [SMALL, LARGE, SMALL.resized(m=1, n=1, k=1), SMALL.resized(m=2, n=3, k=2**20)], ids=str
)
def test_a_right_kernel_passes(emulator, problem):
    Verifier(problem, emulator).verify(NumpyKernel(problem))


@pytest.mark.parametrize("problem", [SMALL, LARGE], ids=str)
def test_one_wrong_element_is_found_even_after_a_right_kernel(emulator, problem):
    def spoil(c, call):
        c[-1, 17, 41] += 1

    verifier = Verifier(problem, emulator)
    verifier.screen(NumpyKernel(problem))
    with pytest.raises(WrongResult, match=r"small integers.*17"):
        verifier.screen(NumpyKernel(problem, afterwards=spoil))


def test_a_kernel_that_does_nothing_is_rejected_after_a_right_one(emulator):
    verifier, idle = Verifier(SMALL, emulator), NumpyKernel(SMALL)
    verifier.verify(NumpyKernel(SMALL))
    idle.launch = lambda call, workspace: None
    with pytest.raises(WrongResult, match="is nan"):
        verifier.screen(idle)


@pytest.mark.parametrize("problem", [SMALL, LARGE], ids=str)
def test_lost_input_precision_shows_on_random_values(emulator, problem):
    def coarse(a, b):
        return np.round(a * 16) / 16 @ b

    with pytest.raises(WrongResult, match="random values"):
        Verifier(problem, emulator).verify(NumpyKernel(problem, coarse))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_narrow_accumulator_shows_on_cancelling_sums(emulator):
    def overflowing(a, b):
        half = a.shape[2] // 2
        first = a[..., :half] @ b[:, :half]
        return np.where(np.abs(first) > 65504, np.inf, first) + a[..., half:] @ b[:, half:]

    with pytest.raises(WrongResult, match="narrower than 32 bits"):
        Verifier(SMALL, emulator).verify(NumpyKernel(SMALL, overflowing))


@pytest.mark.parametrize(
    ("where", "symptom"),
    [
        (lambda call: call.c.address - 1, "beside C"),
        (lambda call: call.c.address + call.batch * call.c.batch_pitch, "beside C"),
        (lambda call: call.a.address - 100, "beside A"),
        (lambda call: call.c.address + call.c.row_bytes, "between the rows"),
    ],
)
def test_a_stray_write_is_found(emulator, where, symptom):
    kernel = NumpyKernel(SMALL, afterwards=lambda c, call: ctypes.memset(where(call), 0, 1))
    with pytest.raises(WrongResult, match=symptom):
        Verifier(SMALL, emulator, row_padding=3).screen(kernel)


@pytest.mark.parametrize("k", [1, 144, 145, 4096, 100_000])
def test_integer_results_are_varied_and_exact_in_bf16(k):
    results = reference.product(*datasets.small_integers(Problem(m=64, n=64, k=k, dtype="bf16")).arrays.values())
    assert 4 <= np.abs(results).max() <= 256


@pytest.mark.parametrize("activation", [None, "gelu", "gated_silu"])
def test_a_large_epilogue_is_checked_against_pytorchs(activation):
    gated = activation == "gated_silu"
    fields = {"bias": True, "alpha": True, "beta": not gated, "scale": "row_column", "activation": activation}
    problem = Problem(m=1100, n=2000, k=64, batch=2, shared_b=True, dtype="s8", out_dtype="f32", **fields)
    for dataset, checker in (
        (datasets.small_integers, reference.exact),
        (datasets.random_values, reference.within_rounding),
    ):
        operands = dataset(problem)
        x = {name: torch.from_numpy(array).float() for name, array in operands.arrays.items()}
        c = (
            operands.alpha * x["a_scale"].mT * x["b_scale"] * (x["a"] @ x["b"])
            + x["bias"]
            + operands.beta * x.get("c", 0)
        )
        if activation:
            c = functional.silu(c[..., :2000]) * c[..., 2000:] if gated else functional.gelu(c, approximate="tanh")
        check = checker(problem, operands)
        check(c.numpy())
        c[1, -1, 77] += 1 + abs(c[1, -1, 77])
        with pytest.raises(WrongResult):
            check(c.numpy())


def test_the_piecewise_product_equals_numpys():
    rng = np.random.default_rng(0)
    x, y = rng.integers(-9, 9, (3, 700, 901), np.int8), rng.integers(-9, 9, (3, 901, 530), np.int8)
    assert np.array_equal(reference.product(x, y), x.astype(float) @ y.astype(float))
