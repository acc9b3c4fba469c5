"""A range's task, with real compilers and sandboxes. Times come from the stand-in clock."""

import hashlib
import itertools

import pytest

from tests.programs import H100
from tests.runtime.stand_in import STATION, VENDOR_TIMES_US, with_time
from tests.workers.test_tuning import Log, starting_with, tools  # noqa: F401
from tiletune.client.settings import Settings
from tiletune.client.wire import Span, served_by
from tiletune.client.worker_wire import Lease, Standing
from tiletune.client.workload import Entry
from tiletune.kernels.space import generate
from tiletune.service import ranges
from tiletune.workers.equipment import Equipment
from tiletune.workers.range_tuning import RangeTuning

# Six schedules or so at each M, which keeps the compiling short.
FACTORS = {"intrinsic": "mma.m16n8k16.f16", "tile_n": 32, "tile_k": 32, "stages": 2, "split_k": 1}


@pytest.fixture
def tune(tools, monkeypatch, pytestconfig):  # noqa: F811
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))

    def tune(m, time_us=None, edit=lambda schedule, program: program, log=None, trans_a=False, **lease):
        def rigged(problem, schedule):
            program = edit(schedule, generate(problem, schedule))
            return with_time(program, time_us(schedule)) if time_us else program

        entry, log = Entry.from_flat({"m": m, "n": 40, "k": 56, "dtype": "f16", "trans_a": trans_a}), log or Log()
        equipment = Equipment(Settings(trial_timeout_s=10), STATION if time_us else None, *tools, rigged)
        fixed = {"task_id": 1, "epoch": 1, "lease_s": 15, "target": H100, "schedule": FACTORS}
        lease = Lease(**fixed, problem=entry.problem, m_range=entry.m_range, **lease)
        ending = RangeTuning(lease, equipment, log).run()
        if ending.covering:
            ranges.check(entry, ending.covering, emulated=not time_us)
        return ending, list(log.trials.values())

    return tune


def test_times_choose_the_kernels_and_untuned_values_check_them(tune):
    ending, trials = tune("20..70", lambda schedule: 100 if schedule.tile_m == 32 else 200, trials=6)
    (winner,), table = ending.covering.winners, ending.covering.table
    finding = winner.finding
    assert (finding.schedule.tile_m, finding.time_us, finding.vendor_time_us) == (32, 100, VENDOR_TIMES_US[1])
    assert {20, 70} <= {check.problem.m for check in finding.checks}
    assert len(table.checks) >= 3
    assert {(point.time_us, point.excess) for point in table.points} == {(100, 0)}
    assert (table.complete, ending.message) == (True, None)

    again, later = tune("20..70", lambda schedule: 100, trials=6, earlier_trials=trials, budget_s=1e-9)
    assert again.covering
    assert not {(trial.m, trial.schedule) for trial in later} & {(trial.m, trial.schedule) for trial in trials}

    standing = [Standing(span=Span(m="20..70", kernel_id=1), schedule=finding.schedule)]
    hasty, _ = tune("20..70", lambda s: 100 if s == finding.schedule else 200, standing=standing, budget_s=1e-9)
    assert hasty.covering.winners[0].finding.schedule == finding.schedule


def test_a_kernel_that_is_wrong_at_one_end_of_its_span_is_replaced(tune):
    first = tune("3..30")[0].covering.winners[0].finding.schedule
    spoil = starting_with("if (m == 3) return;")
    ending, trials = tune("3..30", edit=lambda schedule, program: spoil(program) if schedule == first else program)
    assert [(trial.schedule, trial.m) for trial in trials if trial.outcome == "wrong"] == [(first, 3)]
    assert first not in [winner.finding.schedule for winner in ending.covering.winners]


def test_a_withdrawn_binary_is_not_used_and_a_range_with_no_kernel_says_why(tune):
    binary = tune("3..30")[0].covering.winners[0].binary
    ending, _ = tune("3..30", withdrawn=[hashlib.sha256(binary).hexdigest()])
    assert binary not in [winner.binary for winner in ending.covering.winners]
    ending, _ = tune("3..12", edit=lambda schedule, program: starting_with("if (k > 0) return;")(program))
    assert (ending.covering, "no kernel can take every M" in ending.message) == (None, True)


def test_with_trans_a_each_m_gets_a_kernel_that_can_load_it(tune):
    covering = tune("6..26", trans_a=True)[0].covering
    for index, values in served_by(covering.table.spans).items():
        width = covering.winners[index].finding.schedule.a_vector_bytes
        assert all(2 * m % width == 0 for m in range(6, 27) if m in values)
    assert len({winner.finding.schedule.a_vector_bytes for winner in covering.winners}) > 1
    assert all(point.time_us is None for point in covering.table.points)


def test_a_budget_or_a_cancellation_ends_it_with_every_m_covered(tune, monkeypatch):
    ending, trials = tune("1..4096", log=Log(stop_after=0))
    assert (len(ending.covering.winners), len(trials), ending.covering.table.complete) == (1, 1, False)

    ticks = itertools.count()
    clock = type("Clock", (), {"monotonic": lambda: next(ticks)})
    monkeypatch.setattr("tiletune.workers.range_tuning.time", clock)
    ending, _ = tune("1..4096", budget_s=60)
    assert 54 <= next(ticks) <= 66
    assert "cut short" in ending.message
