"""The emulator and the verifier can fail: each fault planted in a right kernel is caught."""
# ruff: noqa: E501

import dataclasses

import pytest

from tests.programs import edited, pick
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.layout import Layout
from tiletune.kernels.plan import Scalar
from tiletune.kernels.problem import Problem
from tiletune.kernels.reduction import reduced
from tiletune.kernels.space import generate
from tiletune.runtime.device import DeviceFault
from tiletune.runtime.verify import Verifier

PROBLEM = Problem(m=2056, n=2056, k=1032, dtype="f16")
SKINNY = Problem(m=40, n=72, k=1032, dtype="f16", out_dtype="f32")
LONG = SKINNY.resized(k=8200)
ODD = Problem(m=131, n=133, k=201, dtype="f16")
KERNELS = {
    "warp": (PROBLEM, pick(PROBLEM, "mma", tile_m=64, tile_n=64, tile_k=32, warps_m=2, warps_n=2, stages=3)),
    "split": (SKINNY, pick(SKINNY, "mma", tile_m=32, tile_n=32, split_k=3)),
    "hopper": (PROBLEM, pick(PROBLEM, "wgmma", tile_m=128, tile_n=192, cluster_m=2, pingpong=False)),
    "staged": (ODD, pick(ODD, "mma", tile_m=64, tile_n=64, tile_k=32, stages=2, pack_a=False)),
    "packed": (ODD, pick(ODD, "wgmma", tile_m=64, tile_n=64, swap=False)),
    "pingpong": (PROBLEM, pick(PROBLEM, "wgmma", tile_m=64, tile_n=128, pingpong=True)),
    "streamed": (PROBLEM, pick(PROBLEM, "wgmma", tile_m=64, tile_n=96, stream_k=132)),
    "clustered": (LONG, pick(LONG, "wgmma", tile_m=64, tile_n=16, split_k=3, split_in_cluster=True)),
    "deep": (SKINNY, pick(SKINNY, "wgmma", tile_m=64, tile_n=16, tile_k=128, l2_hints=True)),
}
WRONG = "elements are wrong"
FAULTS = {
    "wrong swizzle in the warp loader": ("warp", "write_offset = swizzled(line, byte);", "write_offset = line * LINE_BYTES + byte;", WRONG),
    "wrong swizzle in a descriptor": ("hopper", "SWIZZLE == 128 ? 1 :", "SWIZZLE == 128 ? 2 :", f"race: wgmma reads|{WRONG}"),
    "wrong swizzle in the epilogue": ("hopper", "offset / 128 % (STORE_SWIZZLE", "offset / 256 % (STORE_SWIZZLE", WRONG),
    "wrong descriptor stride": ("hopper", "STRIDE = 8 * SWIZZLE", "STRIDE = 4 * SWIZZLE", WRONG),
    "wrong descriptor leading offset": ("hopper", "K_MAJOR ? 16 : SLAB_BYTES", "K_MAJOR ? 16 : SLAB_BYTES / 2", WRONG),
    "missing block barrier": ("warp", "<STAGES - 2>();\n    sync_block();", "<STAGES - 2>();", f"race|{WRONG}"),
    "missing barrier after a deposit": ("staged", "<STAGES - 2>();\n    sync_block();", "<STAGES - 2>();", WRONG),
    "unmasked K tail in the pre-pass": ("packed", "first_k + i < k ? ", "true ? ", "out-of-bounds read"),
    "unmasked staged store": ("packed", " && column < c.columns - left", "", f"out-of-bounds write|{WRONG}"),
    "missing first cluster barrier": ("hopper", "if (TEAM > 1) sync_cluster_relaxed(); else sync_block();", "sync_block();", "before it is initialised"),
    "missing last cluster barrier": ("hopper", "if (CLUSTER > 1) sync_cluster();\n}", "}", "has exited"),
    "TMA store wait one short": ("hopper", "tma_store_wait<1>();", "tma_store_wait<2>();", "race: stmatrix overwrites"),
    "missing ping-pong order": ("pingpong", "if (PINGPONG && turn > 0) named_barrier_sync(1 + group, 256);", "", f"race|deadlock|{WRONG}"),
    "missing cp.async wait": ("warp", "copy_async_wait<STAGES - 2>();", ";", "race: ldmatrix reads"),
    "cp.async wait one short": ("warp", "copy_async_wait<STAGES - 2>", "copy_async_wait<STAGES - 1>", "race: ldmatrix reads"),
    "missing TMA wait": ("hopper", "mbarrier_wait(ring.full(), ring.parity);", "", f"race|{WRONG}"),
    "missing wgmma wait": ("hopper", "  wgmma_wait<0>();\n", "", "race|without waiting"),
    "missing last store wait": ("hopper", "tma_store_wait<0>();", ";", "exits while its TMA store"),
    "missing proxy fence": ("hopper", "if constexpr (STORE_TMA) fence_async_proxy();", "", "without a fence.proxy.async"),
    "missing wgmma fence": ("hopper", "    wgmma_fence();\n", "", "without a wgmma.fence"),
    "missing grid dependency wait": ("deep", "      wait_for_previous_grid();\n", "", "before griddepcontrol.wait"),
    "missing grid dependency wait before the stores": ("hopper", "wait_for_previous_grid();\n    let_next", "let_next", "before griddepcontrol.wait"),
    "early stage release": ("hopper", "wgmma_wait<1>();\n    if (k_tile > 0) release(in_use);", "if (k_tile > 0) release(in_use);\n    wgmma_wait<1>();", "race: a TMA load overwrites"),
    "release unheard by the partner": ("hopper", "mbarrier_arrive_in_block(empty, team_leader() + lane)", "mbarrier_arrive(empty)", "race"),
    "stage never released": ("hopper", "  release(in_use);\n  collect", "collect", "deadlock"),
    "too few bytes expected": ("hopper", "(ring.full(), STAGE_BYTES)", "(ring.full(), X::BYTES)", "race"),
    "unmasked K tail": ("warp", "greater(0, lesser(bytes_left, COPY_BYTES))", "COPY_BYTES", "out-of-bounds read"),
    "unmasked last rows": ("warp", "line < lines_left ? in_line : 0", "in_line", "out-of-bounds read"),
    "unmasked store": ("warp", "row >= rows - top || ", "", "out-of-bounds write"),
    "misaligned load": ("warp", "next = matrix + first_line * pitch + first_byte;", "next = matrix + first_line * pitch + first_byte + 2;", "misaligned"),
    "stage past shared memory": ("warp", "shared + (STAGES - 1) * STAGE_BYTES", "shared + STAGES * STAGE_BYTES", "out-of-bounds access to shared"),
    "accumulators not cleared": ("hopper", "(k_tile > 0 && !PROMOTE) || step > 0", "true", WRONG),
    "split-K counter not reset": ("split", "count_arrival(counter, splits - 1)", "count_arrival(counter, splits)", "counters were not left at zero"),
    "split-K in arrival order": ("split", "first + slice * WARPS", "first + (slice + split) % splits * WARPS", "different bytes"),
    "stream-K takes a slice for written": ("streamed", "once_per_warp([&] { return clear_count_if(counter, 1); })", "true", f"counters|{WRONG}"),
    "stream-K leaves its counter set": ("streamed", "clear_count_if(counter, 1)", "clear_count_if(counter, 2)", "counters were not left at zero"),
    "stream-K skips a tile": ("streamed", "return streamed_tiles + team +", "return streamed_tiles + 1 + team +", WRONG),
    "stream-K slices overlap": ("streamed", "first_team + work.tile;", "0;", WRONG),
    "slices overwrite a stage in use": ("clustered", "named_barrier_sync(1, WARPS_M * 32);", "", "race: a store overwrites|wgmma reads shared memory that was stored"),
    "slices read before they are written": ("clustered", "    sync_cluster();\n    return adds;", "    return adds;", f"race|deadlock|{WRONG}"),
    "a block leaves with its slice": ("clustered", "if (CLUSTER > 1) sync_cluster();\n}", "}", "has exited is read"),
    "second layer never multiplied": ("deep", "return (layer * LAYER_BYTES + row", "return (row", WRONG),
    "does nothing": ("warp", "  const u32 shared = shared_base();", "  return;\n  const u32 shared = 0;", "is nan"),
}  # fmt: skip


def verify(emulator, name, program=None):
    problem, schedule = KERNELS[name]
    Verifier(reduced(problem, schedule), emulator).verify(emulator.load(program or generate(problem, schedule)))


@pytest.mark.parametrize("name", KERNELS)
def test_the_kernels_pass_untouched(emulator, name):
    verify(emulator, name)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_in_the_source_is_caught(emulator, fault):
    name, old, new, symptom = FAULTS[fault]
    with pytest.raises((WrongResult, DeviceFault), match=symptom):
        verify(emulator, name, edited(generate(*KERNELS[name]), old, new))


@pytest.mark.parametrize(
    ("name", "operand", "swap"),
    [
        ("warp", "a", (6, 7)),
        ("warp", "accumulator", (2, 3)),
        ("warp", "accumulator", (1, 6)),
        ("hopper", "accumulator", (2, 8)),
    ],
)
def test_a_wrong_lane_map_is_caught(emulator, monkeypatch, name, operand, swap):
    """Exchanging two bits leaves a map that still covers its fragment."""
    record = INTRINSICS[KERNELS[name][1].intrinsic]
    layout = getattr(record, operand)
    bits, lanes = [*layout.lane_bits, *layout.element_bits], len(layout.lane_bits)
    bits[swap[0]], bits[swap[1]] = bits[swap[1]], bits[swap[0]]
    wrong = dataclasses.replace(record, **{operand: Layout(tuple(bits[:lanes]), tuple(bits[lanes:]))})
    monkeypatch.setitem(INTRINSICS, record.name, wrong)
    with pytest.raises(WrongResult, match=WRONG):
        verify(emulator, name)


def test_a_plan_that_disagrees_with_the_kernel_is_caught(emulator):
    program = generate(*KERNELS["warp"])
    plan = program.plan.model_copy(update={"arguments": (*program.plan.arguments, Scalar(type="i32", value="0"))})
    with pytest.raises(DeviceFault, match="takes arguments of"):
        verify(emulator, "warp", program.model_copy(update={"plan": plan}))
