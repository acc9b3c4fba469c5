"""A hit and a miss both compute what the verifier's reference says, in numpy and in PyTorch."""

import numpy as np
import pytest
import torch

import tiletune
from tests.client.tuned import tuned
from tiletune.kernels.problem import Problem
from tiletune.runtime import datasets, reference

SIZES = {"m": 19, "n": 24, "k": 64}
PROBLEMS = {
    "bias": {"dtype": "bf16", "trans_b": True, "bias": True},
    "relu": {"dtype": "f16", "trans_a": True, "bias": True, "activation": "relu"},
    "gelu": {"dtype": "f16", "out_dtype": "f32", "bias": True, "activation": "gelu"},
    "stock gelu": {"dtype": "f32", "activation": "gelu"},
    "silu": {"dtype": "bf16", "activation": "silu", "alpha": True, "beta": True},
    "gated": {"dtype": "bf16", "trans_b": True, "bias": True, "activation": "gated_silu", "alpha": True},
    "scaled": {"dtype": "e4m3", "b_dtype": "e5m2", "trans_b": True, "scale": "tensor"},
    "batch": {"dtype": "s8", "out_dtype": "bf16", "batch": 3, "trans_b": True, "scale": "row_column", "bias": True},
    "shared": {"dtype": "e4m3", "batch": 3, "shared_b": True, "trans_b": True, "scale": "row_column"},
    "integers": {"dtype": "s8", "alpha": True, "beta": True, "bias": True},
    "s4": {"dtype": "s4", "trans_b": True},
}


def to_torch(array):
    return torch.from_numpy(array.view(f"u{array.itemsize}")).view(getattr(torch, array.dtype.name))


def call_and_check(kernels, problem, convert):
    operands = datasets.small_integers(problem)
    arrays = {name: array.copy() for name, array in operands.arrays.items()}
    if problem.dtype == "s4":
        arrays |= {name: datasets.stored_bytes(arrays[name]) for name in "ab"}
    arrays = {name: convert(array) for name, array in arrays.items()}
    a, b = (arrays.pop(name).mT if getattr(problem, f"trans_{name}") else arrays.pop(name) for name in "ab")
    old = arrays.pop("c", None)
    options = {"alpha": operands.alpha if problem.alpha else 1, "activation": problem.activation}
    options |= {"out": old, "beta": operands.beta} if problem.beta else {"out_dtype": problem.out_dtype}
    y = kernels.matmul(a, b[0] if problem.shared_b else b, **arrays, **options)
    assert str(y.dtype).removeprefix("torch.") == problem.out_dtype.array_name
    y = y.double().numpy() if isinstance(y, torch.Tensor) else y
    reference.exact(problem, operands)(y.astype(problem.out_dtype.array_name))


@pytest.mark.parametrize("convert", [np.asarray, to_torch], ids=["numpy", "torch"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_miss_applies_the_epilogue(name, convert):
    kernels = tiletune.Kernels([])
    call_and_check(kernels, Problem(**SIZES, **PROBLEMS[name]), convert)
    assert kernels.misses == 1


@pytest.mark.parametrize("name", ["silu", "gated", "batch", "shared"])
def test_a_hit_applies_the_epilogue(name):
    problem = Problem(**SIZES, **PROBLEMS[name])
    kernels = tiletune.Kernels([tuned(problem)], strict=True)
    for convert in np.asarray, to_torch:
        call_and_check(kernels, problem, convert)
    assert kernels.hits == 2


def test_a_miss_scales_before_it_rounds():
    a = torch.full((2, 64), 64, dtype=torch.float16)
    assert tiletune.Kernels([]).matmul(a, a.T, alpha=1 / 64).tolist() == [[4096] * 2] * 2


def test_an_s32_miss_is_exact_beyond_f32():
    a = np.full((1, 2049), 127, np.int8)
    assert tiletune.Kernels([]).matmul(a, a.T).item() == 2049 * 127 * 127
