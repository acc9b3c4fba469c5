"""The CUDA and HIP families give right answers: on the emulator, and on a GPU where there is one."""

import itertools
import random

import ml_dtypes
import numpy as np
import pytest

from tests.drawing import DRAWS, drawn_padding, drawn_problem
from tests.programs import check, kernel_for, load, pick, target_of
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.runtime.datasets import Operands
from tiletune.runtime.emulator import device as emulator_device
from tiletune.runtime.verify import Verifier

LAYOUTS = [{"trans_a": a, "trans_b": b} for a, b in itertools.product((False, True), repeat=2)]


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
        (4104, {"tile_m": 192, "tile_n": 192, "cluster_m": 2, "cluster_n": 2}),
        (4104, {"tile_m": 128, "tile_n": 256, "cluster_m": 2, "stream_k": 132}),
        (4104, {"tile_m": 64, "tile_n": 96, "pingpong": True, "stream_k": 132}),
        (200, {"tile_m": 128, "tile_n": 256, "cluster_n": 2, "split_k": 2, "split_in_cluster": True}),
        (24, {"tile_m": 64, "tile_n": 32, "tile_k": 128, "split_k": 4, "split_in_cluster": True, "l2_hints": True}),
    ],
    ids=str,
)
def test_hopper(device, layout, m, factors):
    problem = Problem(m=m, n=1048, k=1032, dtype="bf16" if layout["trans_b"] else "f16", **layout)
    check(device, problem, pick(problem, "wgmma", target_of(device), **factors))


@pytest.mark.parametrize("dtype", ["bf16", "s8", "e4m3", "tf32"])
def test_the_narrowest_wgmma_and_the_widest_cluster(device, dtype):
    problem = Problem(m=5, n=200, k=4112, dtype=dtype, trans_b=True, bias=True)
    check(device, problem, pick(problem, "wgmma", target_of(device), tile_n=8, split_k=8, split_in_cluster=True))


@pytest.mark.parametrize("blocks", [2, 5, 7, 12])
def test_stream_k_takes_any_count_of_tiles(device, blocks, monkeypatch):
    """From one tile cut many times, through a whole wave, to cut tiles followed by whole ones."""
    monkeypatch.setattr(emulator_device, "_RESIDENT_CLUSTERS", 132)
    tuned = Problem(m=4104, n=1048, k=1032, dtype="f16", out_dtype="f32")
    schedule = pick(tuned, "wgmma", target_of(device), tile_m=64, tile_n=96, stream_k=target_of(device).sm_count)
    kernel = load(device, generate(tuned, schedule.varied(stream_k=blocks)))
    for tiles, k in itertools.product((1, 3, 5, 7, 12, 17, 26), (8, 200, 1032)):
        Verifier(tuned.resized(m=64 * tiles - 3, n=72, k=k), device).screen(kernel)


@pytest.mark.parametrize("activation", [None, "gated_silu"])
@pytest.mark.parametrize("factors", [{"split_k": 3, "split_in_cluster": True}, {"stream_k": 132}], ids=str)
@pytest.mark.parametrize("swap", [False, True])
def test_slices_are_added_piece_by_piece_before_the_epilogue(device, activation, factors, swap):
    problem = Problem(m=200, n=2200 // (2 if activation else 1) + 4, k=1032, dtype="f16", bias=True, trans_b=True)
    problem = problem.model_copy(update={"activation": activation})
    check(device, problem, pick(problem, "wgmma", target_of(device), tile_m=128, tile_n=128, swap=swap, **factors))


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


@pytest.mark.parametrize("tile_n", [48, 256])
@pytest.mark.parametrize("dtype", ["s8", "tf32"])
def test_tma_stores_32_bit_results(device, dtype, tile_n):
    problem = Problem(m=300, n=532, k=208, batch=2, dtype=dtype, trans_b=True, bias=True, beta=True)
    check(device, problem, pick(problem, "wgmma", target_of(device), tile_m=128, tile_n=tile_n, store="tma"))


@pytest.mark.parametrize("family", ["wgmma", "mma"])
@pytest.mark.parametrize("band", [1, 2, 3, 16])
def test_bands_cover_every_tile_once(device, family, band):
    problem = Problem(m=440, n=72, k=16, batch=2, dtype="f16")
    schedule = pick(problem, family, target_of(device), tile_m=64, tile_n=32).model_copy(update={"band": band})
    Verifier(problem, device).screen(load(device, generate(problem, schedule)))


@pytest.mark.parametrize("seed", range(DRAWS))
def test_a_drawn_problem_and_schedule(device_for, seed):
    rng = random.Random(seed)
    stem = rng.choice(["wgmma", "wgmma", "mma", "mma", "wmma.m", "mfma", "wmma.rdna"])
    record = rng.choice([record for name, record in INTRINSICS.items() if name.startswith(stem)])
    device, problem = device_for(record), drawn_problem(rng, record)
    check(
        device,
        problem,
        rng.choice(legal_schedules(problem, target_of(device), record.name)),
        drawn_padding(rng, problem),
    )


@pytest.mark.parametrize("seed", range(DRAWS // 2))
def test_a_drawn_problem_whose_k_is_shared_out(device_for, seed):
    rng, rows = random.Random(seed), []
    record = rng.choice([record for record in INTRINSICS.values() if record.family == "hopper"])
    device, factor = device_for(record), rng.choice(["stream_k", "split_in_cluster"])
    while not rows:
        problem = drawn_problem(rng, record, sizes=(3, 65, 129, 257, 509, 1031, 2053))
        rows = [row for row in legal_schedules(problem, target_of(device), record.name) if getattr(row, factor)]
    check(device, problem, rng.choice(rows), drawn_padding(rng, problem))


@pytest.mark.parametrize(
    ("fields", "factors"),
    [
        ({"m": 978, "n": 1281, "k": 1281, "batch": 64}, {"pack_a": True, "pack_b": True, "store": "staged"}),
        ({"m": 4096, "n": 50257, "k": 768, "trans_b": True}, {"pack_a": False, "pack_b": False, "store": "staged"}),
        ({"m": 35, "n": 8457, "k": 4096, "batch": 2, "shared_b": True}, {"pack_b": True, "swap": True}),
    ],
    ids=["batched", "vocabulary", "shared"],
)
def test_hopper_takes_rows_that_tma_cannot_address(device, fields, factors):
    problem = Problem(dtype="f16", **fields)
    check(device, problem, pick(problem, "wgmma", target_of(device), tile_n=48, **factors))


@pytest.mark.parametrize("name", ["wgmma.m64nNk32.e5m2", "mma.m16n8k32.e5m2"])
def test_fp8_is_right_at_a_long_k(device_for, name):
    device, problem = device_for(INTRINSICS[name]), Problem(m=16, n=16, k=8192, dtype="e5m2", trans_b=True)
    operands = Operands(
        {name: np.full((1, 16, 8192), x, ml_dtypes.float8_e5m2) for name, x in (("a", 1 / 32), ("b", 3))}
    )
    assert (
        Verifier(problem, device).run(kernel_for(device, problem, name), operands).view(ml_dtypes.bfloat16) == 768
    ).all()


def test_fast_fp8_does_not_pass_for_promoted_fp8(emulator):
    problem = Problem(m=16, n=16, k=1024, dtype="e4m3", trans_b=True)
    fast = problem.model_copy(update={"accumulate": "fast"})
    Verifier(fast, emulator).verify(kernel := kernel_for(emulator, fast, "wgmma"))
    with pytest.raises(WrongResult, match="narrower than 32 bits"):
        Verifier(problem, emulator).verify(kernel)


@pytest.mark.parametrize("family", ["wgmma", "mma"])
def test_views_inside_poisoned_buffers(device, family):
    problem = Problem(m=17, n=24, k=72, batch=2, dtype="f16")
    Verifier(problem, device, row_padding=8).verify(kernel_for(device, problem, family))


@pytest.mark.parametrize("name", ["mma.m16n8k16.f16", "mma.m16n8k8.f16", "mfma.16x16x16.f16"])
def test_wide_loads_stop_at_an_odd_extent(device_for, name):
    device, aligned = device_for(INTRINSICS[name]), Problem(m=64, n=1952, k=128, dtype="f16")
    schedule = pick(aligned, name, target_of(device)).model_copy(update={"store": "scalar"})
    # Padding by 7 aligns B's rows; A's are kept aligned by its own K.
    odd = aligned.resized(n=1953, k=129)
    Verifier(odd, device, row_padding=7).verify(load(device, generate(odd, schedule)))
