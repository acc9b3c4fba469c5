"""The legal table, and what the compiler makes of it."""

import dataclasses
import itertools
import random

import pytest

from tests.conftest import CACHE
from tests.programs import H100, pick
from tiletune.kernels import nvrtc
from tiletune.kernels.errors import CompileError
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.layout import Layout
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import KNOWN_TARGETS, find_target

SQUARE = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)


def test_a_layout_xors_its_bits():
    layout = INTRINSICS["mma.m16n8k16.f16"].accumulator
    assert [layout.position(5, element) for element in range(4)] == [(1, 2), (1, 3), (9, 2), (9, 3)]


def test_a_record_must_cover_its_fragment():
    record = INTRINSICS["mma.m16n8k16.f16"]
    with pytest.raises(ValueError, match="does not cover"):
        dataclasses.replace(record, accumulator=Layout(record.accumulator.lane_bits, ((0, 1), (4, 0))))


@pytest.mark.parametrize("target", [t for t in KNOWN_TARGETS if intrinsics_of(t)], ids=lambda target: target.name)
def test_every_shape_has_schedules_that_fit_the_target(target):
    rng = random.Random(0)
    for m, n, k in itertools.product((1, 77, 5000), (1, 1281, 4096), (1, 4093, 4096)):
        problem = Problem(m=m, n=n, k=k, dtype="f16", trans_a=rng.random() < 0.5, trans_b=rng.random() < 0.5)
        table = legal_schedules(problem, target)
        assert len(set(table)) == len(table) > 0
        for schedule in rng.choices(table, k=10):
            generate(problem, schedule).plan.check_limits(problem, target)


def test_hopper_offers_every_technique():
    large, skinny = (legal_schedules(p, H100, "wgmma.m64nNk16.bf16") for p in (SQUARE, SQUARE.resized(m=16)))
    assert {s.tile_n for s in large} == set(range(16, 257, 16))
    assert {(s.cluster_m, s.cluster_n) for s in large} == {(1, 1), (2, 1), (1, 2)}
    assert {s.pingpong for s in large} == {s.swap for s in skinny} == {False, True}
    assert len({s.band for s in large}) > 1
    assert max(s.split_k for s in skinny) > 1


def test_rows_that_tma_cannot_address_are_left_to_the_warp_family():
    assert {s.intrinsic for s in legal_schedules(SQUARE.resized(k=4093), H100)} == {"mma.m16n8k16.bf16"}


@pytest.mark.parametrize(
    "factors",
    [
        {"tile_m": 128, "tile_n": 256, "pingpong": False, "cluster_m": 2},
        {"tile_m": 256, "tile_n": 192},
        {"tile_m": 128, "tile_n": 192, "pingpong": True},
    ],
    ids=str,
)
def test_the_largest_hopper_tiles_neither_spill_nor_serialise(factors):
    binary = nvrtc.compile_cached(generate(SQUARE, pick(SQUARE, "wgmma", **factors)).source, "sm_90a", CACHE)
    # setmaxnreg shares out exactly 168 registers a thread: with fewer at launch, it would wait for ever.
    assert (binary.build.registers, binary.build.spill_bytes) == (168, 0)
    assert "Performance Loss" not in binary.log


@pytest.mark.parametrize("name", ["a100", "a10", "l4", "h100", "b200", "rtx-5090"])
def test_the_largest_warp_tile_compiles_without_spills(name):
    target = find_target(name)
    schedule = pick(SQUARE, "mma", target, tile_m=128, tile_n=256, tile_k=32, stages=3)
    binary = nvrtc.compile_cached(generate(SQUARE, schedule).source, target.architecture, CACHE)
    assert binary.code.startswith(b"\x7fELF")
    assert binary.build.spill_bytes == 0


def test_the_cache_is_keyed_by_content_and_can_move(tmp_path, monkeypatch):
    source = 'extern "C" __global__ void matmul() {}'
    first = nvrtc.compile_cached(source, "sm_80", tmp_path / "here")
    assert nvrtc.compile_cached(source, "sm_89", tmp_path / "here").code != first.code
    (tmp_path / "here").rename(tmp_path / "there")
    monkeypatch.delattr(nvrtc, "compile_cubin")
    assert nvrtc.compile_cached(source, "sm_80", tmp_path / "there") == first


def test_a_failed_compile_gives_its_log_and_caches_nothing(tmp_path):
    with pytest.raises(CompileError, match="no_such_type"):
        nvrtc.compile_cached("no_such_type x;", "sm_80", tmp_path)
    assert not list((tmp_path / "cubins").iterdir())
