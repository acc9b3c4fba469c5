"""Each epilogue, in each way that a CUDA or HIP kernel reaches C."""

import numpy as np
import pytest

from tests.programs import check, edited, load, pick, target_of
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.runtime.datasets import Operands
from tiletune.runtime.verify import Verifier

EPILOGUES = {
    "bias relu": {"bias": True, "activation": "relu", "out_dtype": "s32", "alpha": True, "beta": True},
    "gelu": {"scale": "tensor", "bias": True, "activation": "gelu", "out_dtype": "f16"},
    "silu": {"scale": "row_column", "activation": "silu", "alpha": True, "beta": True, "out_dtype": "f32"},
    "gated": {"scale": "row_column", "bias": True, "activation": "gated_silu", "out_dtype": "bf16", "shared_b": True},
}
KERNELS = {
    "wgmma": ("wgmma.m64nNk32.s8", {"tile_m": 128, "tile_n": 96, "swap": False, "cluster_n": 2}),
    "swapped": ("wgmma.m64nNk32.s8", {"tile_m": 128, "tile_n": 32, "swap": True, "split_k": 2}),
    "mma": ("mma.m16n8k32.s8", {"tile_m": 64, "tile_n": 64}),
    "wmma": ("wmma.m16n16k16.s8", {"tile_m": 32, "tile_n": 128, "split_k": 2}),
    "mfma": ("mfma.32x32x16.s8", {"tile_m": 64, "tile_n": 128}),
}


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_an_epilogue(device_for, kernel, epilogue):
    name, factors = KERNELS[kernel]
    device, problem = (
        device_for(INTRINSICS[name]),
        Problem(m=72, n=200, k=528, batch=2, dtype="s8", trans_b=True, **EPILOGUES[epilogue]),
    )
    check(device, problem, pick(problem, name, target_of(device), **factors))


@pytest.mark.parametrize(("n", "swap"), [(200, False), (200, True), (201, False)])
def test_a_gated_b_that_is_stored_by_rows(device, n, swap):
    problem = Problem(m=72, n=n, k=136, dtype="bf16", activation="gated_silu", bias=True)
    check(device, problem, pick(problem, "wgmma", target_of(device), tile_m=128, tile_n=64, swap=swap))


@pytest.mark.parametrize("family", ["wgmma", "mma"])
def test_a_beta_of_zero_does_not_read_c(device, family):
    problem = Problem(m=33, n=65, k=40, dtype="f16", beta=True)
    kernel = load(device, generate(problem, pick(problem, family, target_of(device))))
    ones = {"a": np.ones((1, 33, 40), np.float16), "b": np.ones((1, 40, 65), np.float16)}
    operands = Operands(ones | {"c": np.full((1, 33, 65), np.nan, np.float16)}, beta=0)
    assert (Verifier(problem, device).run(kernel, operands).view(np.float16) == 40).all()


@pytest.mark.parametrize(
    ("epilogue", "old", "new"),
    [
        ("bias relu", "BETA && beta != 0", "BETA"),
        ("bias relu", "bias + b_column * OUT_BYTES", "bias + b_column / 2 * OUT_BYTES"),
        ("gelu", "0.044715f", "0.f"),
        ("silu", "a_scale + u64(m) * 4", "a_scale"),
        ("bias relu", "first_in_line(i, DOWN)", "first_in_line(i, !DOWN)"),
        ("silu", "if constexpr (ALPHA)", "if constexpr (false)"),
        ("gated", "n + part * n_size", "n"),
    ],
)
def test_a_fault_in_the_epilogue_is_caught(emulator, epilogue, old, new):
    fields = EPILOGUES[epilogue] | ({"out_dtype": "f32"} if "beta != 0" in old else {})
    problem = Problem(m=40, n=48, k=64, dtype="s8", trans_b=True, **fields)
    with pytest.raises(WrongResult):
        Verifier(problem, emulator).verify(emulator.load(edited(generate(problem, pick(problem, "mma")), old, new)))
