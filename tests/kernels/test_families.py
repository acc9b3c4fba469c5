"""Both families give right answers: on the emulator, and on a GPU where there is one."""

import itertools
import os
import random

import pytest

from tests.programs import kernel_for, load, pick, target_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.reduction import ragged, reduced
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.runtime.verify import Verifier

LAYOUTS = [{"trans_a": a, "trans_b": b} for a, b in itertools.product((False, True), repeat=2)]
DRAWS = int(os.environ.get("DRAWS", 40))


def check(device, problem, schedule):
    kernel = load(device, generate(problem, schedule))
    Verifier(reduced(problem, schedule), device).verify(kernel)
    Verifier(ragged(problem, schedule), device).screen(kernel)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("m", "factors"),
    [
        (4104, {"tile_m": 128, "tile_n": 256, "cluster_m": 2, "pingpong": False}),
        (4104, {"tile_m": 256, "tile_n": 96, "cluster_n": 2}),
        (4104, {"tile_m": 64, "tile_n": 112, "cluster_m": 2, "pingpong": True}),
        (4104, {"tile_m": 128, "tile_n": 48, "pingpong": True}),
        (24, {"tile_m": 64, "tile_n": 32, "swap": True, "split_k": 3, "cluster_m": 2}),
        (200, {"tile_m": 64, "tile_n": 64, "swap": False, "split_k": 3, "pingpong": True}),
    ],
    ids=str,
)
def test_hopper(device, layout, m, factors):
    problem = Problem(m=m, n=1048, k=1032, dtype="bf16" if layout["trans_b"] else "f16", **layout)
    check(device, problem, pick(problem, "wgmma", target_of(device), **factors))


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
@pytest.mark.parametrize(
    ("extra", "factors"),
    [
        (8, {"tile_m": 128, "tile_n": 256, "tile_k": 32, "stages": 3}),
        (4, {"tile_m": 64, "tile_n": 32, "tile_k": 128, "stages": 2}),
        (2, {"tile_m": 16, "tile_n": 64, "tile_k": 64, "stages": 4}),
        (1, {"tile_m": 32, "tile_n": 32, "tile_k": 32, "split_k": 2}),
    ],
    ids=str,
)
def test_warp_at_every_alignment(device, layout, extra, factors):
    problem = Problem(
        m=256 + extra, n=272 + extra, k=1024 + extra, dtype="f16" if layout["trans_b"] else "bf16", **layout
    )
    check(device, problem, pick(problem, "mma", target_of(device), **factors))


@pytest.mark.parametrize("family", ["wgmma", "mma"])
@pytest.mark.parametrize(("n", "out_dtype"), [(136, "f32"), (135, "f32"), (134, "bf16"), (135, "f16")])
def test_direct_stores(device, family, n, out_dtype):
    problem = Problem(m=300, n=n, k=72, batch=3, dtype="f16", out_dtype=out_dtype, trans_b=True)
    Verifier(problem, device).verify(kernel_for(device, problem, family, tile_m=64, tile_n=64))


@pytest.mark.parametrize("family", ["wgmma", "mma"])
@pytest.mark.parametrize("band", [1, 2, 3, 16])
def test_bands_cover_every_tile_once(device, family, band):
    problem = Problem(m=440, n=72, k=16, batch=2, dtype="f16")
    schedule = pick(problem, family, target_of(device), tile_m=64, tile_n=32).model_copy(update={"band": band})
    Verifier(problem, device).screen(load(device, generate(problem, schedule)))


@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_drawn_problem_and_schedule(device, seed):
    rng = random.Random(seed)
    step = rng.choice([1, 8, 8])
    m, n, k = (step * rng.choice([1, 2, 3, 7, 15, 16, 17, 31, 33, 127, 129, 509]) for _ in "mnk")
    types = {"dtype": rng.choice(["f16", "bf16"]), "out_dtype": rng.choice([None, None, "f32"])}
    problem = Problem(m=m, n=n, k=k, batch=rng.choice([1, 1, 3]), **types, **rng.choice(LAYOUTS))
    table = legal_schedules(problem, target_of(device))
    intrinsic = rng.choice(sorted({schedule.intrinsic for schedule in table}))
    check(device, problem, rng.choice([schedule for schedule in table if schedule.intrinsic == intrinsic]))


@pytest.mark.parametrize("family", ["wgmma", "mma"])
def test_views_inside_poisoned_buffers(device, family):
    problem = Problem(m=17, n=24, k=72, batch=2, dtype="f16")
    Verifier(problem, device, row_padding=8).verify(kernel_for(device, problem, family))


def test_wide_loads_stop_at_an_odd_extent(device):
    aligned = Problem(m=64, n=1952, k=128, dtype="f16")
    program = generate(
        aligned.resized(n=1953), pick(aligned, "mma", target_of(device)).model_copy(update={"store": "scalar"})
    )
    # Padding by 7 aligns B's rows; A's are kept aligned by its own K.
    Verifier(aligned.resized(n=1953, k=129), device, row_padding=7).verify(load(device, program))
