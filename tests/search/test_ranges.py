"""Covering a range of M, against a stand-in GPU whose times the model gets wrong."""

import functools
import itertools
import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiletune.client.workload import MRange
from tiletune.kernels.problem import MAX_SIZE, Problem
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.search.m_grid import Grid
from tiletune.search.model import Model
from tiletune.search.ranges import MAX_KERNELS, PROMISE, Cover

H100 = find_target("h100")
LINEAR = Problem(m=8192, n=14336, k=4096, dtype="bf16", trans_b=True)
SETS = st.lists(st.tuples(st.integers(1, 150), st.integers(0, 30)), min_size=1, max_size=5).map(
    lambda pairs: MRange.of((first, first + length) for first, length in pairs)
)


def members(values):
    return {m for first, last in (values.spans if values else ()) for m in range(first, last + 1)}


@given(SETS, SETS, st.integers(1, 9))
def test_ranges_subtract_and_intersect_as_sets_do(one, other, step):
    assert members(one.without(other)) == members(one) - members(other)
    assert members(one.within(other)) == members(one) & members(other)
    assert members(one.multiples(step)) == {m for m in members(one) if m % step == 0}


@given(SETS, st.booleans())
def test_every_value_has_one_cell_of_its_alignment(values, trans_a):
    grid, everything = Grid(LINEAR.model_copy(update={"trans_a": trans_a}), values.spans), members(values)
    for m in everything:
        cell = grid.cells[grid.index(m)]
        assert cell.first <= m <= cell.m <= cell.last
        assert cell.alignment == (math.gcd(m, 8) if trans_a else 1)
    samples = grid.samples(grid.anchors, random.Random(0))
    assert {*grid.anchors, *samples} <= everything
    assert not set(samples) & set(grid.anchors)
    assert bool(samples) == (set(grid.anchors) != everything)
    assert grid.alignment(grid.anchors[0]) == min(map(grid.alignment, everything))


def test_the_largest_range_has_few_cells():
    assert len(Grid(LINEAR, [(1, MAX_SIZE)]).cells) < 1100


def bias(schedule, m):
    """Clusters are much slower than the model thinks, and everything is slower at a small M."""
    return (1.3 if schedule.cluster > 1 else 1) * (1 + 4 / (m + 3))


@pytest.mark.parametrize("timed", [False, True])
def test_a_few_kernels_keep_the_promise_where_nothing_was_tuned(timed):
    table = functools.cache(lambda m: legal_schedules(LINEAR.resized(m=m), H100))
    grid = Grid(LINEAR, [(1, 8192)])
    cover = Cover(LINEAR, H100, grid, table, timed)

    def costs_us(schedules, m):
        return Model(LINEAR, H100, schedules).estimates_us(m) * [bias(each, m) if timed else 1 for each in schedules]

    def cost_us(schedule, m):
        return costs_us([schedule], m)[0]

    def best(m):
        return [table(m)[row] for row in costs_us(table(m), m).argsort(kind="stable")[:2]]

    def tune(values):
        for m in values:
            cover.observe(m, {each: cost_us(each, m) for each in [*cover.contenders(m)[:3], *best(m)]})

    tune(grid.anchors)
    if timed:
        tune(grid.spread(4))
    else:
        for m in grid.spread(6):
            cover.scout(m)
        tune(itertools.islice(iter(cover.gap, None), 50))
    kernels = cover.choose()
    stretches = cover.assign(kernels)
    assert 3 <= len(kernels) <= MAX_KERNELS
    untuned = {round(8192 ** (0.3 + 0.7 * step / 24)) - 3 for step in range(25)} - set(cover.tuned)
    excess = sorted(cost_us(cover.serving(stretches, m), m) / cost_us(best(m)[0], m) - 1 for m in untuned)
    # With times, the model cannot point to the gaps: the worker's checks find and tune the last few.
    assert excess[-3 if timed else -1] <= PROMISE
    assert not timed or all(kernel.cluster == 1 for kernel in kernels)

    cover.ban(kernels[0])
    assert kernels[0] not in cover.choose()
    assert cover.assign(cover.choose()[:1])


def test_a_kernel_serves_only_the_alignments_that_it_can_load():
    problem = Problem(m=600, n=1024, k=1024, dtype="f16", trans_a=True)
    grid = Grid(problem, [(1, 600)])
    cover = Cover(problem, H100, grid, lambda m: legal_schedules(problem.resized(m=m), H100), timed=False)
    cover.observe(512, cover.favourites(512))
    assert cover.choose() == []
    for m in grid.anchors:
        cover.observe(m, cover.favourites(m))
    stretches = cover.assign(cover.choose())
    widths = {m: cover.serving(stretches, m).a_vector_bytes for m in range(1, 601)}
    assert all(2 * m % width == 0 for m, width in widths.items())
    assert (widths[512], widths[511]) == (16, 2)
