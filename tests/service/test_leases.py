"""Leases and the choice of the best, on a real database."""

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tests.programs import H100
from tiletune.client.errors import Conflict
from tiletune.client.wire import Finding, JobRequest, Trial
from tiletune.client.worker_wire import Ending, Presence, Report, Rival, Winner
from tiletune.kernels.binary import Build
from tiletune.kernels.errors import TiletuneError
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.service import catalogue, fleet, jobs, leases, tables
from tiletune.service.database import Database

PROBLEM = Problem(m=512, n=512, k=512, dtype="f16")
SCHEDULES = legal_schedules(PROBLEM, H100)
BUILD = Build(architecture="sm_90a", compiler="test", min_driver=13000, registers=1, spill_bytes=0)
EXPIRED = -1


@pytest.fixture
def db(home):
    database = Database(home / "tiletune.db")
    with database.writing() as connection:
        yield connection


def join(db, name, device=None, lease_s=60):
    fleet.register(db, name, Presence(host="here", pool="cuda", device=device, broker=""), lease_s)


def submit(db):
    return jobs.create(db, JobRequest(problems=[PROBLEM]), H100)


def trial(number, **fields):
    return Trial(number=number, schedule=SCHEDULES[number], estimate_us=1, **{"outcome": "passed"} | fields)


def store(db, time_us=None, estimate_us=1, rival=None, problem=PROBLEM, row=0):
    evidence, plan = "measured" if time_us else "emulated", generate(PROBLEM, SCHEDULES[row]).plan
    finding = Finding(
        schedule=SCHEDULES[row], evidence=evidence, time_us=time_us, estimate_us=estimate_us, plan=plan, build=BUILD
    )
    own, best = catalogue.store(
        db, problem, H100, Winner(finding=finding, binary=b"binary", source="source", rival=rival)
    )
    assert catalogue.best_of(db, problem, H100) == best
    return own.id if own == best else None


def test_the_migrations_build_the_schema(db):
    assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []
    assert db.exec_driver_sql("PRAGMA foreign_keys").scalar() == 1


def test_a_database_from_a_newer_version_is_refused(home):
    with Database(home / "tiletune.db").writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(TiletuneError, match="newer tiletune"):
        Database(home / "tiletune.db")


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
            leases.grant(db, 1, name, 60)
    assert leases.grant(db, 1, "first", 60).problem == PROBLEM
    with pytest.raises(Conflict, match="is running"):
        leases.grant(db, 1, "second", 60)


def test_an_expired_lease_resumes_elsewhere_and_fences_its_holder(db):
    job_id = submit(db)
    join(db, "worker")
    stale = leases.grant(db, 1, "worker", 60)
    leases.expire(db)
    for _ in range(2):  # a report that is sent twice counts once
        leases.accept(db, 1, Report(epoch=stale.epoch, trials=[trial(0), trial(1)]), EXPIRED)
    leases.expire(db)
    fresh = leases.grant(db, 1, "worker", 60)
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
    leases.accept(db, 1, Report(epoch=leases.grant(db, 1, "emulator", 60).epoch, trials=[trial(0)]), 60)
    leases.release(db, "emulator")
    join(db, "gpu", H100)
    assert leases.grant(db, 1, "gpu", 60).earlier_trials == []


def test_a_task_that_outlives_three_workers_fails(db):
    job_id = submit(db)
    join(db, "worker")
    for _ in range(3):
        leases.grant(db, 1, "worker", EXPIRED)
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
