"""Dispatch tables, resubmission and budgets, on both databases."""

import pytest
from sqlalchemy import update

from tests.service.records import H100, PROBLEM, covered, covering, ended, trial, winner
from tests.service.storing import join, store, submit
from tests.service.test_leases import lease
from tiletune.client.catalogue_wire import CoverageQuery, WithdrawalRequest
from tiletune.client.errors import NotFound
from tiletune.client.wire import JobRequest, Kernel, served_by
from tiletune.client.worker_wire import Report
from tiletune.client.workload import shape_key
from tiletune.kernels.errors import Refusal
from tiletune.service import backlog, catalogue, coverage, fleet, jobs, leases, ranges, tables, withdrawing


def ranged(m, **fields):
    return dict(PROBLEM) | {"m": m} | fields


def next_task(db):
    return backlog.next_up(db, "cuda", ["h100"], 1)[0][0]


def tune(db, problem, result, worker="gpu", trials_made=2, **options):
    job_id, task_id = submit(db, problem, **options), next_task(db)
    epoch = lease(db, task_id, worker, 60).epoch
    leases.accept(db, task_id, Report(epoch=epoch, trials=[trial(number) for number in range(trials_made)]), 60)
    leases.accept(db, task_id, (covered if hasattr(result, "table") else ended)(epoch, result), 60)
    return jobs.describe(db, job_id)


def look_up(db, m):
    problem = PROBLEM.resized(m=m)
    own = catalogue.bests_of(db, [problem.key]).get(problem.key, [])
    bests = ranges.merged(own, ranges.of_shape(db, shape_key(problem)), problem, [H100])
    return Kernel.model_validate_json(catalogue.choose(bests, problem, [H100], allow_emulated=False))


def pinned(db, m, **fields):
    (spans,) = coverage.cover(db, CoverageQuery(problems=[ranged(m, **fields)]), [H100]).spans
    return {kernel_id: str(values) for kernel_id, values in served_by(spans).items()}


def test_a_table_serves_every_m_and_lends_no_time(db):
    join(db, "gpu", H100)
    job = tune(db, ranged("2..100"), covering("2..16", "17..100"))
    assert [kernel.problem.m for kernel in job.results] == [16, 100]
    assert (job.tasks[0].kernel_id, job.tables) == (2, [ranges.find(db, 1)])
    facts = [(k.id, k.problem.m, k.time_us, k.tuned_m) for k in (look_up(db, m) for m in (16, 17, 50))]
    assert facts == [(1, 16, 16, None), (2, 17, 17, 100), (2, 50, None, 100)]
    assert look_up(db, 50).estimate_us != job.results[1].estimate_us
    for m in 1, 101:
        with pytest.raises(NotFound, match="not tuned"):
            look_up(db, m)
    assert [len(ranges.listed(db, ranges.TableQuery(target="sm_90", n=n), [H100]).items) for n in (512, 8)] == [1, 0]


def test_lookups_and_coverage_agree_on_which_table_wins(db):
    join(db, "gpu", H100)
    tune(db, ranged("1..100"), covering("1..50", "51..100"))
    tune(db, ranged("40..200"), covering("40..200", name="newer"))
    tune(db, ranged("1..300"), covering("1..300", complete=False))
    own = store(db, PROBLEM.resized(m=7), time_us=1)
    expected = {own: "7", 1: "1..6,8..39", 3: "40..200", 4: "201..300"}
    assert pinned(db, "1..300") == expected
    assert [look_up(db, m).id for m in (7, 8, 50, 201)] == [own, 1, 3, 4]
    with pytest.raises(NotFound, match=r"no kernel for h100 at M = 301\.\.400"):
        pinned(db, "1..400")

    withdrawing.withdraw(db, 3, WithdrawalRequest(reason="wrong"), "me")
    assert (look_up(db, 60).id, pinned(db, "60,150")) == (2, {2: "60", 4: "150"})
    submit(db, ranged("40..200"))
    terms = lease(db, next_task(db), "gpu", 60)
    assert (len(terms.withdrawn), terms.earlier_trials, len(terms.standing)) == (1, [], 3)


def test_a_withdrawn_binary_does_not_come_back_from_an_older_table(db):
    join(db, "gpu", H100)
    tune(db, ranged("1..100"), covering("1..100"))
    tune(db, ranged("1..200"), covering("1..200"))
    withdrawing.withdraw(db, 2, WithdrawalRequest(reason="wrong"), "me")
    with pytest.raises(NotFound):
        look_up(db, 50)


def test_aligned_values_go_to_the_aligned_kernel(db):
    join(db, "gpu", H100)
    tune(db, ranged("1..20", trans_a=True), covering("8..16", "1..20", multiples=[8, 1]))
    assert pinned(db, "7..17", trans_a=True) == {1: "8,16", 2: "7,9..15,17"}


@pytest.mark.parametrize(
    ("result", "field"),
    [
        (lambda: covered(1, covering("1..50", "52..100")), "ending.covering.table.spans"),
        (lambda: covered(1, covering("1..100", timed=False)), "ending.covering.table.points"),
        (lambda: covered(1, covering("1..100")).model_copy(update={"covering_digests": []}), "digests"),
        (lambda: ended(1, winner(time_us=1)), "ending"),
    ],
)
def test_a_table_with_a_hole_or_the_wrong_evidence_is_refused(db, result, field):
    join(db, "gpu", H100)
    submit(db, ranged("1..100"))
    lease(db, 1, "gpu", 60)
    with pytest.raises(Refusal) as refusal:
        leases.accept(db, 1, result(), 60)
    assert refusal.value.field == field


def test_resubmitting_is_instant_unless_more_search_is_asked_for(db):
    join(db, "gpu", H100)
    single = tune(db, PROBLEM, winner(time_us=5), trials=4)
    table = tune(db, ranged("1..9"), covering("1..4", "5..9"))
    for options in {}, {"trials": 4}, {"trials": 3, "budget_s": 5}:
        job = jobs.describe(db, submit(db, PROBLEM, ranged("1..9", count=7), **options))
        assert (job.state, job.results, job.tables) == ("succeeded", single.results + table.results, table.tables)
        assert (bool(job.finished_at), [task.reused for task in job.tasks]) == (True, [True, True])
    for options, inherited in (
        ({"trials": 5}, 2),
        ({"budget_s": 5}, 2),
        ({"sampler": "tpe"}, 0),
        ({"schedule": "band=8"}, 0),
    ):
        job_id = submit(db, PROBLEM, **options)
        assert lease(db, next_task(db), "gpu", 60).earlier_trials == [trial(number) for number in range(inherited)]
        assert jobs.describe(db, job_id).tasks[0].trials == inherited


def test_an_emulated_result_never_satisfies_a_job_that_a_gpu_can_take(db):
    join(db, "emulator")
    tune(db, PROBLEM, winner(), "emulator")
    assert jobs.describe(db, submit(db)).state == "succeeded"
    join(db, "gpu", H100)
    job_id = jobs.create(db, JobRequest(problems=[PROBLEM]), H100, needs_device=fleet.has_device(db, H100, ""))
    assert jobs.describe(db, job_id).state == "queued"
    assert lease(db, next_task(db), "gpu", 60).earlier_trials == []


@pytest.fixture
def clock(monkeypatch):
    clock = type("Clock", (), {"now": 1e9, "time": classmethod(lambda cls: cls.now)})
    for module in "budgets", "jobs":
        monkeypatch.setattr(f"tiletune.service.{module}.time", clock)
    return clock


def test_a_budget_is_spent_by_calls_times_duration(db, clock):
    join(db, "gpu", H100)
    large = {"m": 8192, "n": 8192, "k": 8192, "dtype": "f16"}
    submit(
        db, large | {"count": 6}, large | {"k": 4096, "count": 2}, large | {"m": "1..16383", "count": 3}, budget_s=100
    )
    order, shares_s = [], []
    for wait_s, overrun_s in (0, 0), (0, 5), (500, 0):
        clock.now += wait_s  # behind another job
        order.append(next_task(db))
        terms = lease(db, order[-1], "gpu", 60)
        shares_s.append(terms.budget_s)
        clock.now += terms.budget_s + overrun_s
        leases.accept(db, order[-1], Report(epoch=terms.epoch, ending={"message": "none"}), 60)
    assert order == [2, 3, 1]
    assert shares_s[:2] == pytest.approx([100 * (0.1 / 3 + 0.9 / 10), (100 - shares_s[0]) * (0.05 + 0.9 / 3)], rel=0.01)
    assert sum(shares_s) + 5 == pytest.approx(100)


def test_an_emulated_range_may_use_what_the_heavier_ones_cannot(db, clock):
    join(db, "emulator")
    submit(db, ranged("1..9"), ranged("1..99", count=10**6), budget_s=100)
    assert lease(db, 1, "emulator", 60).budget_s == pytest.approx(80)


def test_two_workers_each_have_the_whole_budget_to_share_out(db, clock):
    for name in "ab":
        join(db, name, H100, device_uuid=name)
    submit(db, *(PROBLEM.resized(k=512) for _ in range(4)), budget_s=100)
    assert [lease(db, task_id, name, 60).budget_s for task_id, name in enumerate("ab", 1)] == pytest.approx([50, 50])
    clock.now += 50
    db.execute(update(tables.tasks).where(tables.tasks.c.id <= 2).values(state="failed"))
    assert [lease(db, task_id, name, 60).budget_s for task_id, name in enumerate("ab", 3)] == pytest.approx([50, 50])
