"""One task's loop, with real compilers and sandboxes. Times come from the stand-in clock."""

import hashlib
import itertools
from datetime import UTC, datetime

import pytest

from tests import tools as installed
from tests.programs import H100, edited
from tests.runtime.stand_in import STATION, VENDOR_TIMES_US, with_time
from tiletune.client.settings import Settings
from tiletune.client.wire import Kernel
from tiletune.client.worker_wire import Lease
from tiletune.kernels.errors import TiletuneError
from tiletune.kernels.plan import Program
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.targets import find_target
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.sandbox import Sandbox
from tiletune.workers.tuning import Equipment, Tuning

PROBLEM = Problem(m=72, n=40, k=56, dtype="f16")
FIRST_LINE = "  const u32 shared = shared_base();"


def starting_with(code):
    return lambda program: edited(program, FIRST_LINE, code + FIRST_LINE)


def too_big(program):
    return program.model_copy(update={"plan": program.plan.model_copy(update={"shared_bytes": 1 << 20})})


SABOTAGE = {
    "compile_failed": starting_with("no_such_function();"),
    "faulted": starting_with("write_global(0, 0);"),
    "crashed": starting_with("*(volatile int*)8 = 0;"),
    "hung": starting_with("for (volatile int forever = 1; forever;) {}"),
    "wrong": starting_with("if (k > 0) return;"),
    "over_limits": too_big,
    "spills": starting_with("volatile int scratch[64]; scratch[k % 64] = m; if (scratch[n % 64] < 0) return;"),
    # Right on the tuned problem, which has one matrix, so only the full verification sees it.
    "wrong in a batch": starting_with("if (batch > 1) return;"),
    "wrong at the real size": starting_with("if (m == 72) return;"),
}


class Log:
    def __init__(self, stop_after=None):
        self.trials, self.stop_after, self.planned = {}, stop_after, None

    def plan(self, trials):
        self.planned = trials

    def record(self, trial):
        self.trials[trial.number] = trial

    def should_stop(self):
        return len(self.trials) == self.stop_after


@pytest.fixture(scope="module")
def tools():
    compilers, sandbox = CompilePool(Settings().cache), Sandbox()
    yield compilers, sandbox
    compilers.stop()
    sandbox.stop()


@pytest.fixture
def tune(tools, monkeypatch, pytestconfig):
    monkeypatch.setenv("PYTHONPATH", str(pytestconfig.rootpath))  # the sandbox imports the stand-in

    def tune(times_us=None, sabotage=(), log=None, incumbent=None, station=STATION, **lease):
        """The n-th schedule that is proposed gets the n-th time and the n-th sabotage."""
        order, log = {}, log or Log()

        def rigged(problem, schedule):
            index, program = order.setdefault(schedule, len(order)), generate(problem, schedule)
            if index < len(sabotage) and sabotage[index]:
                program = SABOTAGE[sabotage[index]](program)
            return with_time(program, times_us[index % len(times_us)]) if times_us else program

        equipment = Equipment(Settings(trial_timeout_s=10), station if times_us else None, *tools, rigged)
        fixed = {"task_id": 1, "epoch": 1, "lease_s": 15, "problem": PROBLEM, "target": H100}
        lease = Lease(**fixed | {"intrinsic": "mma.m16n8k16.f16"} | lease, incumbent=incumbent and incumbent[0])
        return Tuning(lease, equipment, log, incumbent and incumbent[1]).run(), list(log.trials.values())

    return tune


def as_incumbent(winner):
    names = {"problem": PROBLEM, "pool": "cuda", "target": "h100", "intrinsic": winner.finding.schedule.intrinsic}
    hashes = dict.fromkeys(("binary_sha256", "source_sha256"), "0" * 64)
    kernel = Kernel(**dict(winner.finding), **names, **hashes, id=7, created_at=datetime.now(UTC))
    return kernel, Program(plan=kernel.plan, source=winner.source, binary=winner.binary)


def test_an_emulated_winner_has_a_cubin_and_no_time(tune):
    ending, trials = tune()
    finding = ending.winner.finding
    assert (finding.evidence, finding.time_us, finding.vendor_time_us) == ("emulated", None, None)
    assert finding.estimate_us == min(trial.estimate_us for trial in trials)
    assert [trial.time_us for trial in trials] == [None] * 3
    assert ending.winner.binary.startswith(b"\x7fELF")


def test_a_bad_candidate_costs_only_itself(tune):
    sabotage = ["wrong", "compile_failed", "faulted", None, "hung", "crashed", "over_limits", None]
    ending, trials = tune([1, 1, 1, 300, 1, 1, 1, 200], sabotage, trials=len(sabotage))
    outcomes = ["wrong", "compile_failed", "faulted", "passed", "hung", "faulted", "over_limits", "passed"]
    assert [trial.outcome for trial in trials] == outcomes
    reasons = ["is nan", "no_such_function", "out-of-bounds write", None, "no answer", "SIGSEGV", "shared memory", None]
    for trial, reason in zip(trials, reasons, strict=True):
        assert (reason in trial.reason and trial.time_us is None) if reason else trial.reason is None
    assert (ending.winner.finding.schedule, ending.winner.finding.time_us) == (trials[-1].schedule, 200)


def test_an_amd_kernel_that_spills_is_dropped_and_another_is_tried(tune):
    installed.program("clang-22")
    ending, trials = tune(sabotage=["spills"], trials=1, target=find_target("mi300x"), intrinsic=None)
    assert [trial.outcome for trial in trials] == ["over_limits", "passed"]
    assert "spills" in trials[0].reason
    assert ending.winner.finding.build.spill_bytes == 0


def test_a_withdrawn_binary_is_passed_over(tune):
    binary = tune()[0].winner.binary
    ending, trials = tune(withdrawn=[hashlib.sha256(binary).hexdigest()])
    assert (trials[0].outcome, trials[0].reason) == ("over_limits", "its binary was withdrawn")
    assert ending.winner.binary != binary


def test_a_kernel_that_is_wrong_only_at_the_real_size_is_timed_but_does_not_win(tune):
    ending, trials = tune([300, 100], [None, "wrong at the real size"], trials=2)
    assert (trials[1].outcome, ending.winner.finding.time_us) == ("wrong", 300)
    assert "72x40x56" in trials[1].reason


def test_with_no_good_candidate_the_task_says_why(tune):
    ending, _ = tune(sabotage=["wrong"] * 3)
    assert ending.winner is None
    assert "none of 3 candidates passed" in ending.message


def test_the_fastest_does_not_win_unless_it_passes_the_full_verification(tune):
    ending, trials = tune([300, 100, 200], [None, "wrong in a batch"], trials=3)
    assert (trials[1].outcome, trials[1].time_us) == ("wrong", None)
    assert ending.winner.finding.time_us == 200


@pytest.mark.parametrize(("time_us", "vendor_wins"), [(100, False), (120, True)])
def test_the_baseline_is_the_vendors_fastest_right_kernel(tune, time_us, vendor_wins):
    finding = tune([time_us], trials=1)[0].winner.finding
    assert (finding.evidence, finding.vendor_time_us, finding.vendor_rank) == ("measured", VENDOR_TIMES_US[1], 1)
    assert finding.vendor_wins == vendor_wins


@pytest.mark.parametrize(("time_us", "beaten"), [(105, False), (99.5, False), (95, True)])
def test_the_incumbent_is_raced_and_keeps_a_tie(tune, time_us, beaten):
    incumbent = as_incumbent(tune([100], trials=1)[0].winner)
    rival = tune([time_us], incumbent=incumbent, trials=1)[0].winner.rival
    assert (rival.kernel_id, rival.beaten) == (7, beaten)


def test_an_incumbent_that_is_wrong_loses_its_place(tune):
    kernel, program = as_incumbent(tune([100], trials=1)[0].winner)
    ending, _ = tune([500], incumbent=(kernel, SABOTAGE["wrong"](program)), trials=1)
    assert ending.winner.rival.beaten
    assert "loses its place" in ending.message


def test_a_budget_ends_the_search_and_keeps_its_best(tune, monkeypatch):
    ticks, log = itertools.count(), Log()
    monkeypatch.setattr("tiletune.workers.tuning.time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    ending, trials = tune([300, 200], log=log, budget_s=20)
    assert log.planned is None
    assert 2 <= len(trials) < 10
    assert next(ticks) <= 22
    assert ending.winner.finding.time_us == 200


def test_a_budget_too_small_for_anything_still_gives_one_kernel(tune):
    ending, trials = tune(budget_s=1e-9)
    assert ending.winner
    assert len(trials) == 1


def test_a_cancelled_task_keeps_its_best(tune):
    ending, trials = tune([300, 200, 100], log=Log(stop_after=2))
    assert (len(trials), ending.winner.finding.time_us) == (2, 200)


def test_a_resumed_task_repeats_no_trial(tune):
    _, earlier = tune([100], trials=2)
    ending, later = tune([100], trials=3, earlier_trials=earlier)
    assert [trial.number for trial in later] == [2]
    assert later[0].schedule not in [trial.schedule for trial in earlier]
    assert ending.winner


def test_a_task_resumed_after_its_last_trial_still_verifies_and_races(tune):
    ending, later = tune([100], trials=2, earlier_trials=tune([100], trials=2)[1])
    assert later == []
    assert ending.winner.finding.vendor_time_us


def test_a_device_that_will_not_open_ends_the_task(tune):
    with pytest.raises(TiletuneError, match="could not be prepared"):
        tune([100], station=STATION.model_copy(update={"opener": "os:no_such_device"}))
