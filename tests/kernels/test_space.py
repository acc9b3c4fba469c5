"""The legal table, and what the compiler makes of it."""

import dataclasses
import random
import re

import pytest

from tests.conftest import CACHE
from tests.drawing import drawn_problem
from tests.programs import H100, REFERENCE_TARGETS, compiled, pick
from tiletune.kernels.compilers import amdgpu, compile_cached, nvrtc
from tiletune.kernels.errors import CompileError, MissingTool
from tiletune.kernels.families import hopper_registers
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.layout import Layout
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.reduction import miniature
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.runtime.arguments import bind
from tiletune.search.model import ranked

SQUARE = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)


def test_a_layout_xors_its_bits():
    layout = INTRINSICS["mma.m16n8k16.f16"].accumulator
    assert [layout.position(5, element) for element in range(4)] == [(1, 2), (1, 3), (9, 2), (9, 3)]


def test_a_record_must_cover_its_fragment():
    record = INTRINSICS["mma.m16n8k16.f16"]
    with pytest.raises(ValueError, match="does not cover"):
        dataclasses.replace(record, accumulator=Layout(record.accumulator.lane_bits, ((0, 1), (4, 0))))


@pytest.mark.parametrize("target", REFERENCE_TARGETS, ids=lambda target: target.name)
def test_every_problem_has_schedules_that_fit_the_target(target):
    rng = random.Random(0)
    for record in intrinsics_of(target) * 4:
        problem = drawn_problem(rng, record, sizes=(1, 1, 77, 256, 1281, 4093))
        table = legal_schedules(problem, target, record.name)
        assert len(set(table)) == len(table) > 0
        for schedule in rng.choices(table, k=3):
            generate(problem, schedule).plan.check_limits(problem, target)


def test_hopper_offers_every_technique():
    large, skinny = (legal_schedules(p, H100, "wgmma.m64nNk16.bf16") for p in (SQUARE, SQUARE.resized(m=16)))
    assert {s.tile_n for s in large} == set(range(16, 257, 16))
    assert {(s.cluster_m, s.cluster_n) for s in large} == {(1, 1), (2, 1), (1, 2), (2, 2)}
    assert {s.tile_m for s in large} == {64, 128, 192, 256}
    assert {s.stream_k for s in large} == {0, H100.sm_count}
    assert {s.l2_hints for s in skinny} == {s.split_in_cluster for s in skinny} == {False, True}
    assert {s.tile_k for s in skinny} == {64, 128}
    assert {s.pingpong for s in large} == {s.swap for s in skinny} == {False, True}
    assert len({s.band for s in large}) > 1
    assert max(s.split_k for s in skinny) > 1


def test_unaligned_rows_get_both_narrow_loads_and_a_pre_pass():
    choices = {(s.intrinsic[:5], s.a_vector_bytes, s.pack_a) for s in legal_schedules(SQUARE.resized(k=4093), H100)}
    assert choices == {("wgmma", 2, True), ("mma.m", 2, True), ("mma.m", 2, False)}


@pytest.mark.parametrize(
    "factors",
    [
        {"tile_m": 128, "tile_n": 256, "pingpong": False, "cluster_m": 2},
        {"tile_m": 256, "tile_n": 192},
        {"tile_m": 128, "tile_n": 192, "pingpong": True},
        {"tile_m": 128, "tile_n": 256, "stream_k": 132},
        {"tile_m": 192, "tile_n": 192},
        {"tile_m": 192, "tile_n": 128},
    ],
    ids=str,
)
def test_the_largest_hopper_tiles_neither_spill_nor_serialise(factors):
    binary = compile_cached(generate(SQUARE, pick(SQUARE, "wgmma", **factors)).source, "sm_90a", CACHE)
    # setmaxnreg shares out exactly these registers: with fewer at launch, it would wait for ever.
    assert (binary.build.registers, binary.build.spill_bytes) == (128 if factors["tile_m"] == 192 else 168, 0)
    assert "Performance Loss" not in binary.log


@pytest.mark.parametrize("fields", [{"bias": True, "activation": "gelu"}, {"beta": True}], ids=str)
def test_an_epilogues_operands_fit_beside_the_most_sums(fields):
    problem = SQUARE.model_copy(update=fields)
    schedule = pick(problem, "wgmma", tile_m=128, tile_n=192, pingpong=True)
    assert compile_cached(generate(problem, schedule).source, "sm_90a", CACHE).build.spill_bytes == 0


@pytest.mark.parametrize(("family", "split_k", "store"), [("mma", 1, "v2"), ("wgmma", 4, "v4")])
def test_wide_stores_stay_wide(family, split_k, store):
    problem = Problem(m=128, n=256, k=7168, dtype="f16", out_dtype="f32")
    ptx = nvrtc.assembly(generate(problem, pick(problem, family, split_k=split_k, swap=False)).source, "sm_90a")
    assert set(re.findall(r"st\.global\.(\w+)", ptx)) == {"v2", store}


@pytest.mark.parametrize("name", ["a100", "a10", "l4", "h100", "b200", "rtx-5090"])
def test_the_largest_warp_tile_compiles_without_spills(name):
    target = find_target(name)
    schedule = pick(SQUARE, "mma", target, tile_m=128, tile_n=256, tile_k=32, stages=3)
    binary = compile_cached(generate(SQUARE, schedule).source, target.architecture, CACHE)
    assert binary.code.startswith(b"\x7fELF")
    assert binary.build.spill_bytes == 0


@pytest.mark.parametrize("target", REFERENCE_TARGETS, ids=lambda target: target.name)
def test_the_models_first_choice_does_not_spill(target):
    for dtype in {record.dtype for record in intrinsics_of(target)} & {"f16", "s8", "e4m3", "e4m3fnuz"}:
        problem = Problem(m=4096, n=4096, k=4096, dtype=dtype, trans_b=True)
        schedule = ranked(problem, target, legal_schedules(problem, target))[0]
        binary = compiled(generate(problem, schedule).source, target.architecture)
        assert (binary.build.spill_bytes, "Performance Loss" in binary.log) == (0, False), (dtype, schedule)


@pytest.mark.parametrize("dtype", ["bf16", "s8", "e4m3"])
def test_every_share_out_of_registers_is_the_one_that_the_compiler_made(dtype):
    problem, budgets = Problem(m=5000, n=5000, k=4096, dtype=dtype), {}
    for schedule in legal_schedules(problem, H100):
        if schedule.intrinsic.startswith("wgmma"):
            budget = hopper_registers.budget(schedule, promotes=dtype == "e4m3")
            budgets.setdefault((budget, schedule.warps_m), schedule)
    shared = {key: schedule for key, schedule in budgets.items() if key[0].producer}
    assert len(shared) >= 4
    for (budget, _), schedule in shared.items():
        program = generate(problem, schedule)
        assert compiled(program.source, "sm_90a").build.registers == budget.at_launch
        consumers = program.plan.threads - 128
        assert consumers * budget.consumer + 128 * budget.producer == program.plan.threads * budget.at_launch


def test_an_amd_code_object_states_its_resources():
    target = find_target("mi300x")
    program = generate(SQUARE, pick(SQUARE, "mfma", target, tile_m=128, tile_n=128))
    binary = compiled(program.source, target.architecture)
    assert amdgpu.metadata(binary.code)["amdhsa.target"] == "amdgcn-amd-amdhsa--gfx942"
    assert binary.build.static_shared_bytes == program.plan.shared_bytes
    assert 64 < binary.build.registers <= 512
    (kernel,) = amdgpu.metadata(binary.code)["amdhsa.kernels"]
    assert [argument[".size"] for argument in kernel[".args"]] == bind(program.plan, Call.packed(SQUARE), Workspace())[
        0
    ].sizes


def _no_library(name):
    raise OSError(name)


def test_volta_says_what_to_install(monkeypatch):
    monkeypatch.setitem(nvrtc._PACKAGES, 12, ("not-installed", "volta"))
    monkeypatch.setattr(nvrtc.ctypes, "CDLL", _no_library)
    with pytest.raises(MissingTool, match=r"CUDA 13 cannot build for Volta.*pip install not-installed.*`volta` extra"):
        nvrtc._library.__wrapped__(12)


def test_the_cache_is_keyed_by_content_and_can_move(tmp_path, monkeypatch):
    source = 'extern "C" __global__ void matmul() {}'
    first = compile_cached(source, "sm_80", tmp_path / "here")
    assert compile_cached(source, "sm_89", tmp_path / "here").code != first.code
    (tmp_path / "here").rename(tmp_path / "there")
    monkeypatch.delattr(nvrtc, "build")
    assert compile_cached(source, "sm_80", tmp_path / "there") == first


def test_a_failed_compile_gives_its_log_and_caches_nothing(tmp_path):
    with pytest.raises(CompileError, match="no_such_type"):
        compile_cached("no_such_type x;", "sm_80", tmp_path)
    assert not list((tmp_path / "binaries").iterdir())


@pytest.mark.parametrize("target", REFERENCE_TARGETS, ids=lambda target: target.name)
def test_every_schedule_can_take_the_problems_miniature(target):
    rng = random.Random(1)
    for record in intrinsics_of(target) * 2:
        problem = drawn_problem(rng, record, sizes=(1, 77, 256, 1281, 4093))
        problem = problem.resized(k=problem.k + 65536)
        small, table = miniature(problem), legal_schedules(problem, target, record.name)
        assert small.size_bytes < min(problem.size_bytes + 1, 1 << 26)
        for schedule in max(table, key=lambda s: s.split_k * s.tile_k), *rng.choices(table, k=3):
            generate(problem, schedule).plan.check_limits(small, target)
