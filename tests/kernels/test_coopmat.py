"""The Vulkan family, really run on lavapipe under the validation layers."""

import random
import subprocess

import numpy as np
import pytest

from tests.drawing import DRAWS, drawn_padding, drawn_problem
from tests.programs import check, compiled, edited, load, pick
from tests.tools import program
from tiletune.kernels.compilers import shaderc
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.intrinsics import intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.runtime.datasets import Operands
from tiletune.runtime.timing import Stopwatch
from tiletune.runtime.verify import Verifier

SMALL = Problem(m=72, n=40, k=56, dtype="f16")
FOUR_SUBGROUPS = {"tile_m": 16, "tile_n": 16, "tile_k": 16, "warps_m": 2, "warps_n": 2}


def test_the_device_says_what_it_can_do(lavapipe):
    target = lavapipe.target
    assert (target.name, target.lanes, target.shared_bytes) == ("lavapipe", 8, 32768)
    assert sorted(target.intrinsics) == ["coopmat.8x8x8.f16", "coopmat.8x8x8.f16.f16acc", "coopmat.8x8x8.s8"]


@pytest.mark.parametrize("trans_a", [False, True])
@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize("fields", [{"dtype": "f16"}, {"dtype": "s8", "bias": True, "beta": True}], ids=["f16", "s8"])
def test_every_layout(lavapipe, trans_a, trans_b, fields):
    problem = Problem(m=48, n=41, k=88, batch=2, trans_a=trans_a, trans_b=trans_b, **fields)
    check(lavapipe, problem, pick(problem, "coopmat", lavapipe.target, **FOUR_SUBGROUPS))


@pytest.mark.parametrize(
    "fields",
    [
        {"dtype": "f16", "accumulate": "f16", "bias": True, "activation": "gelu", "out_dtype": "bf16"},
        {"dtype": "f16", "activation": "gated_silu", "bias": True, "shared_b": True},
        {"dtype": "s8", "scale": "row_column", "activation": "silu", "alpha": True, "beta": True, "out_dtype": "f32"},
    ],
    ids=["gelu", "gated", "scaled"],
)
def test_epilogues(lavapipe, fields):
    problem = Problem(m=33, n=24, k=48, batch=2, **fields)
    check(lavapipe, problem, pick(problem, "coopmat", lavapipe.target, tile_m=16, tile_n=32, warps_m=1, warps_n=2))


@pytest.mark.parametrize("seed", range(DRAWS // 10))
def test_a_drawn_problem_and_schedule(lavapipe, seed):
    rng = random.Random(seed)
    record = rng.choice(intrinsics_of(lavapipe.target))
    problem = drawn_problem(rng, record, sizes=(1, 3, 7, 9, 17, 33))
    table = [s for s in legal_schedules(problem, lavapipe.target, record.name) if s.accumulators * s.tile_k <= 512]
    check(lavapipe, problem, rng.choice(table), drawn_padding(rng, problem))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("    barrier();\n", ""),
        ("row >= m || ", ""),
        ("clamp((of.k_major ? k : size) - first, 0, PER_CHUNK)", "PER_CHUNK"),
    ],
    ids=["missing barrier", "unmasked store", "unmasked tail"],
)
def test_a_planted_fault_is_caught(lavapipe, old, new):
    problem = SMALL.resized(k=52, n=41)
    faulty = edited(generate(problem, pick(problem, "coopmat", lavapipe.target, **FOUR_SUBGROUPS)), old, new)
    with pytest.raises(WrongResult):
        Verifier(problem, lavapipe, row_padding=4).verify(load(lavapipe, faulty))


def test_sums_that_overflow_f16_are_right_by_default(lavapipe):
    problem = Problem(m=16, n=16, k=4096, dtype="f16")
    b = np.repeat(np.float16([8, -8]), 2048 * 16).reshape(1, 4096, 16)
    kernel = load(lavapipe, generate(problem, pick(problem, "coopmat", lavapipe.target, **FOUR_SUBGROUPS)))
    output = Verifier(problem, lavapipe).run(kernel, Operands({"a": np.full((1, 16, 4096), 8, np.float16), "b": b}))
    assert (output.view(np.float16) == 0).all()


def test_more_tiles_than_one_side_of_a_grid(lavapipe):
    problem = Problem(m=1, n=1, k=1, batch=70001, dtype="f16")
    Verifier(problem, lavapipe).screen(load(lavapipe, generate(problem, legal_schedules(problem, lavapipe.target)[0])))


def test_timestamps_tell_more_work_from_less(lavapipe):
    kernel, times_us = load(lavapipe, generate(SMALL, pick(SMALL, "coopmat", lavapipe.target, **FOUR_SUBGROUPS))), []
    for problem in SMALL, SMALL.resized(batch=200):
        stopwatch = Stopwatch(problem, lavapipe, l2_bytes=1, guess_us=400)
        times_us.append(stopwatch.race([stopwatch.enter(kernel)], 5)[0].time_us)
    assert 0 < times_us[0] < times_us[1]


@pytest.mark.parametrize("dialect", ["coopmat", "coopmat-nv"])
@pytest.mark.parametrize("name", ["16x16x16.f16", "16x8x8.f16.f16acc", "16x16x32.s8"])
def test_a_gpus_shapes_give_valid_spirv_in_both_dialects(lavapipe, tmp_path, dialect, name):
    gpu = lavapipe.target.model_copy(update={"lanes": 32, "shared_bytes": 49152, "intrinsics": (f"{dialect}.{name}",)})
    fields = {"dtype": "s8"} if "s8" in name else {"dtype": "f16", "accumulate": "f16" if "acc" in name else None}
    problem = Problem(m=4096, n=4096, k=4096, bias=True, **fields)
    source = generate(problem, pick(problem, dialect, gpu, tile_m=128, tile_n=128)).source
    (tmp_path / "spv").write_bytes(compiled(source, gpu.architecture).code)
    subprocess.run([program("spirv-val"), "--target-env", "vulkan1.3", tmp_path / "spv"], check=True)
    suffix = "NV" if dialect == "coopmat-nv" else "KHR"
    assert f"OpCooperativeMatrixMulAdd{suffix}" in shaderc.assembly(source, gpu.architecture)
