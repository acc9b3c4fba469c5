"""Leases and the choice of the best, on both databases."""

import pytest

from tests.service.records import BUILD, H100, PROBLEM, SCHEDULES, ended, trial, winner
from tests.service.storing import join, store, submit
from tiletune.client.errors import Busy, Conflict
from tiletune.client.wire import Finding, JobRequest
from tiletune.client.worker_wire import MAX_BINARY_BYTES, Ending, Report, Rival
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.targets import find_target
from tiletune.service import backlog, catalogue, fleet, jobs, leases
from tiletune.service.paging import Paging

EXPIRED = -1


def lease(db, task_id, worker_id, lease_s):
    return leases.terms(db, task_id, leases.grant(db, task_id, worker_id, lease_s), lease_s)


def test_a_job_says_when_no_worker_can_take_it(db):
    job_id = submit(db)
    join(db, "other model", find_target("a100"))
    join(db, "dead", H100, lease_s=EXPIRED)
    assert "no live worker has the target h100" in jobs.describe(db, job_id).waiting
    join(db, "live", H100)
    assert jobs.describe(db, job_id).waiting is None


def test_a_task_goes_to_one_worker_and_to_a_real_device_first(db):
    submit(db)
    for name, device in ("emulator", None), ("a100", find_target("a100")), ("first", H100), ("second", H100):
        join(db, name, device)
    for name in "emulator", "a100", "unknown":
        with pytest.raises(Conflict, match="not for this worker"):
            lease(db, 1, name, 60)
    assert lease(db, 1, "first", 60).problem == PROBLEM
    with pytest.raises(Conflict, match="is running"):
        lease(db, 1, "second", 60)


def test_an_expired_lease_resumes_elsewhere_and_fences_its_holder(db):
    job_id = submit(db)
    join(db, "worker")
    stale = lease(db, 1, "worker", 60)
    leases.expire(db)
    for _ in range(2):  # a report that is sent twice counts once
        leases.accept(db, 1, Report(epoch=stale.epoch, trials=[trial(0), trial(1)]), EXPIRED)
    leases.expire(db)
    fresh = lease(db, 1, "worker", 60)
    assert fresh.earlier_trials == [trial(0), trial(1)]
    with pytest.raises(Conflict):
        leases.accept(db, 1, Report(epoch=stale.epoch, trials=[trial(2)]), 60)
    leases.accept(
        db, 1, Report(epoch=fresh.epoch, trials=[trial(1, outcome="wrong")], ending=Ending(message="why")), 60
    )
    job = jobs.describe(db, job_id)
    assert (job.state, job.tasks[0].trials, job.tasks[0].failed_trials, job.tasks[0].message) == ("failed", 2, 1, "why")


def test_emulated_trials_do_not_count_towards_a_measured_search(db):
    submit(db)
    join(db, "emulator")
    leases.accept(db, 1, Report(epoch=lease(db, 1, "emulator", 60).epoch, trials=[trial(0)]), 60)
    leases.release(db, "emulator")
    join(db, "gpu", H100)
    assert lease(db, 1, "gpu", 60).earlier_trials == []


def test_a_task_that_outlives_three_workers_fails(db):
    job_id = submit(db)
    join(db, "worker")
    for _ in range(3):
        lease(db, 1, "worker", EXPIRED)
        leases.expire(db)
    job = jobs.describe(db, job_id)
    assert (job.state, job.tasks[0].message) == ("failed", "3 workers died or stalled while tuning it")


def test_an_emulated_kernel_never_outranks_a_measured_one(db):
    assert store(db, estimate_us=5)
    assert not store(db, estimate_us=5)
    assert store(db, estimate_us=4)
    assert store(db, time_us=1000)
    assert not store(db, estimate_us=0.001)


def test_a_measured_best_falls_only_in_a_race_against_it(db):
    incumbent = store(db, time_us=100)
    assert not store(db, time_us=50)
    assert not store(db, time_us=50, rival=Rival(kernel_id=incumbent, beaten=False))
    assert store(db, time_us=120, rival=Rival(kernel_id=incumbent, beaten=True))
    assert not store(db, time_us=50, rival=Rival(kernel_id=incumbent, beaten=True))


def test_an_emulated_kernel_cannot_carry_a_time():
    plan = generate(PROBLEM, SCHEDULES[0]).plan
    with pytest.raises(ValueError, match="an emulated kernel has none"):
        Finding(schedule=SCHEDULES[0], evidence="emulated", time_us=1, estimate_us=1, plan=plan, build=BUILD)


def test_warm_starts_are_the_nearest_measured_winners_of_the_same_kind(db):
    store(db, time_us=1, problem=PROBLEM.resized(m=8), row=1)
    store(db, time_us=1, problem=PROBLEM.resized(m=600), row=2)
    store(db, problem=PROBLEM.resized(m=513), row=3)
    store(db, time_us=1, problem=Problem(m=512, n=512, k=512, dtype="bf16"), row=4)
    assert catalogue.warm_starts(db, PROBLEM, H100) == [SCHEDULES[2], SCHEDULES[1]]


def test_two_workers_never_share_a_gpu(db):
    submit(db, PROBLEM, PROBLEM)
    for name, uuid in ("first", "gpu 0"), ("second", "gpu 0"), ("third", "gpu 1"):
        join(db, name, H100, device_uuid=uuid)
    lease(db, 1, "first", 60)
    assert [member.id for member in fleet.idle(db, fleet.members(db))] == ["third"]
    with pytest.raises(Conflict, match="this worker's GPU"):
        lease(db, 2, "second", 60)
    lease(db, 2, "third", 60)


def test_a_draining_worker_and_another_pools_emulator_get_no_task(db):
    job_id = submit(db)
    join(db, "draining", draining=True)
    join(db, "rocm", pool="rocm")
    assert jobs.describe(db, job_id).waiting
    for name in "draining", "rocm":
        with pytest.raises(Conflict, match="not for this worker"):
            lease(db, 1, name, 60)


def test_a_lost_reply_can_be_asked_for_again(db):
    job_id = submit(db)
    join(db, "worker")
    lost, again = lease(db, 1, "worker", 60), lease(db, 1, "worker", 60)
    for _ in range(2):
        leases.accept(db, 1, ended(again.epoch, winner()), 60)
    with pytest.raises(Conflict):
        leases.accept(db, 1, ended(lost.epoch, winner()), 60)
    assert [kernel.id for kernel in jobs.describe(db, job_id).results] == [1]
    assert catalogue.texts_of(db, [2]) == []


def test_priority_orders_the_queue_and_then_age(db):
    old, urgent, new = submit(db, PROBLEM, PROBLEM), submit(db, priority=5), submit(db)
    elsewhere = jobs.create(db, JobRequest(problems=[PROBLEM], priority=1), find_target("a100"))
    assert [jobs.describe(db, job).queue_position for job in (urgent, old, new, elsewhere)] == [1, 2, 4, 1]
    assert [task for task, _ in backlog.next_up(db, "cuda", ["h100", "a100"], 4)] == [3, 5, 1, 2]
    join(db, "worker", H100)
    lease(db, 3, "worker", 60)
    jobs.cancel(db, old)
    assert [jobs.describe(db, job).queue_position for job in (urgent, old, new)] == [None, None, 1]
    depths = [(queue.target, queue.queued, queue.running, queue.workers) for queue in backlog.queues(db)]
    assert depths == [("a100", 1, 0, 0), ("h100", 1, 1, 1)]
    backlog.check_room(db, 1, max_queued=3)
    with pytest.raises(Busy):
        backlog.check_room(db, 2, max_queued=3)


def test_summaries_and_trials_page_across_jobs_and_problems(db):
    first, second = submit(db, PROBLEM, PROBLEM.resized(m=8)), submit(db)
    join(db, "worker")
    for task_id in 3, 2, 1:
        leases.accept(
            db, task_id, Report(epoch=lease(db, task_id, "worker", 60).epoch, trials=[trial(0), trial(1)]), 60
        )
    leases.accept(db, 1, ended(1, winner()), 60)
    newest = jobs.summaries(db, jobs.JobQuery(limit=1))
    (older,) = jobs.summaries(db, jobs.JobQuery(after=newest.next)).items
    assert (newest.items[0].id, older.id, older.first_problem, older.trials) == (second, first, PROBLEM, 4)
    assert {state: count for state, count in older.tasks.items() if count} == {"running": 1, "succeeded": 1}
    assert jobs.summaries(db, jobs.JobQuery(state="queued")).items == []

    start = jobs.list_trials(db, first, Paging(limit=3))
    rest = jobs.list_trials(db, first, Paging(after=start.next))
    assert [(t.problem_index, t.number) for t in start.items + rest.items] == [(0, 0), (0, 1), (1, 0), (1, 1)]


@pytest.mark.parametrize(
    ("report", "field"),
    [
        (lambda: ended(1, winner()).model_copy(update={"digests": None}), "digests"),
        (lambda: ended(1, winner()).model_copy(update={"ending": Ending(winner=winner(binary=b"other"))}), "digests"),
        (lambda: ended(1, winner(binary=bytes(MAX_BINARY_BYTES + 1))), "ending.winner.binary"),
        (lambda: ended(1, winner(time_us=1)), "ending.winner.finding.evidence"),
    ],
)
def test_a_damaged_huge_or_mislabelled_upload_is_refused(db, report, field):
    submit(db)
    join(db, "emulator")
    lease(db, 1, "emulator", 60)
    with pytest.raises(Refusal) as refusal:
        leases.accept(db, 1, report(), 60)
    assert (refusal.value.field, catalogue.best_of(db, PROBLEM, H100)) == (field, None)


def test_no_emulator_stands_in_for_a_gpu_that_has_gone(db):
    job_id = submit(db)
    join(db, "gpu", H100)
    assert (fleet.has_device(db, H100, ""), fleet.has_device(db, H100, "another broker")) == (True, False)
    leases.accept(db, 1, Report(epoch=lease(db, 1, "gpu", 60).epoch, trials=[trial(0, time_us=5)]), EXPIRED)
    fleet.remove(db, "gpu")
    leases.expire(db)
    join(db, "emulator")
    with pytest.raises(Conflict, match="not for this worker"):
        lease(db, 1, "emulator", 60)
    assert (backlog.next_up(db, "cuda", ["h100"], 1, emulated=True), bool(jobs.describe(db, job_id).waiting)) == (
        [],
        True,
    )
    join(db, "another gpu", H100)
    assert lease(db, 1, "another gpu", 60).earlier_trials == [trial(0, time_us=5)]
