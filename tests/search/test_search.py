import math
import statistics

import numpy as np
import pytest

from tests.programs import H100, pick
from tiletune.kernels.problem import Problem
from tiletune.kernels.support import legal_schedules
from tiletune.search.model import Model, estimate_us, ranked
from tiletune.search.study import Search

SQUARE = Problem(m=4096, n=4096, k=4096, dtype="bf16", trans_b=True)
TINY = Problem(m=1, n=1, k=1, dtype="f16")


def searching(problem, **options):
    return Search(problem, H100, legal_schedules(problem, H100), **options)


def invented_time_us(problem, schedule):
    """A device on which the model is wrong about clusters and ping-pong."""
    return (
        estimate_us(problem, H100, schedule) * (1.4 if schedule.cluster > 1 else 1) * (0.7 if schedule.pingpong else 1)
    )


def best_after(search, problem, trials):
    times_us = []
    for _ in range(trials):
        schedule = search.ask().schedule
        times_us.append(invented_time_us(problem, schedule))
        search.tell(schedule, times_us[-1])
    return min(times_us)


def test_the_model_opens_a_large_problem_with_a_large_wgmma_tile():
    schedule = searching(SQUARE).ask().schedule
    assert schedule.intrinsic.startswith("wgmma")
    assert schedule.tile_m * schedule.tile_n >= 128 * 256


def test_the_model_splits_k_when_there_are_few_tiles():
    problem = SQUARE.resized(m=16, n=256, k=7168)
    schedule = searching(problem).ask().schedule
    assert schedule.split_k >= 4


def test_the_model_gives_one_estimate_however_it_is_asked():
    problem, values = SQUARE.resized(m=200, k=4093), [1, 200, 777]
    table = legal_schedules(problem, H100)[::97]
    together = Model(problem, H100, table).estimates_us([[m] for m in values])
    apart = [[estimate_us(problem.resized(m=m), H100, schedule) for schedule in table] for m in values]
    np.testing.assert_allclose(together, apart)


def test_the_model_evens_out_a_nearly_empty_last_wave():
    problem = SQUARE.resized(m=128 * 17, n=256 * 8, k=16384)
    assert ranked(problem, H100, legal_schedules(problem, H100, factors={"tile_m": 128, "tile_n": 256}))[0].stream_k


@pytest.mark.parametrize("problem", [SQUARE, SQUARE.resized(m=1)], ids=str)
def test_no_estimate_is_under_the_roofline(problem):
    floor_us = max(problem.flops / 990e6, problem.size_bytes / 3350e3)
    assert searching(problem).best_estimate_us > floor_us


@pytest.mark.parametrize("sampler", ["model", "tpe", "random"])
def test_every_legal_row_is_proposed_once(sampler):
    table = legal_schedules(TINY, H100)[:20]
    search = Search(TINY, H100, table, sampler)
    proposed = []
    while batch := [proposal.schedule for _ in range(3) if (proposal := search.ask())]:
        for schedule in batch:
            search.tell(schedule, None if schedule.stages == 2 else 1.0)
        proposed += batch
    assert sorted(proposed, key=table.index) == table


def test_optuna_records_the_factors_as_parameters():
    search = searching(SQUARE)
    schedule = search.ask().schedule
    search.tell(schedule, 123.0)
    assert (search.study.best_params, search.study.best_value) == (schedule.model_dump(), 123.0)


def test_the_surrogate_overcomes_a_biased_model():
    table = legal_schedules(SQUARE, H100)
    optimum_us = min(invented_time_us(SQUARE, schedule) for schedule in table)
    by_model_alone = ranked(SQUARE, H100, table)[:24]
    assert min(invented_time_us(SQUARE, schedule) for schedule in by_model_alone) > 1.1 * optimum_us
    found_us = best_after(searching(SQUARE), SQUARE, 24)
    assert found_us < 1.02 * optimum_us
    assert found_us < statistics.median(
        best_after(searching(SQUARE, sampler="random", seed=s), SQUARE, 24) for s in range(3)
    )


def test_warm_starts_come_early_and_illegal_ones_are_dropped():
    warm = pick(SQUARE, "mma", tile_m=16)
    search = searching(SQUARE, warm_starts=[warm.model_copy(update={"stages": 99}), warm])
    assert [search.ask().schedule for _ in range(2)][1] == warm


def test_replayed_trials_continue_the_same_search():
    first, resumed = searching(SQUARE), searching(SQUARE)
    for number in range(6):
        schedule = first.ask().schedule
        time_us = None if number == 2 else invented_time_us(SQUARE, schedule)
        first.tell(schedule, time_us)
        resumed.replay(schedule, time_us)
    assert resumed.ask() == first.ask()
    assert math.isclose(resumed.study.best_value, first.study.best_value)
