"""Faults in the middle of a job, on real PostgreSQL and Redis."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from celery import Celery

from tests.fleet.rig import HELD_AT, LEASE_S, TRIALS, Rig
from tests.fleet.scripted_worker import DEADLY_M, OVERSIZED_M
from tests.fleet.servers import free_port
from tests.services import eventually, run
from tiletune.client.errors import Unreachable
from tiletune.client.queues import TASK_NAME, celery_settings, queue_name
from tiletune.kernels.targets import Pool


@pytest.fixture(scope="module")
def rig(tmp_path_factory, postgres, redis):
    settings = {"TILETUNE_DATABASE": postgres.new_database(), "TILETUNE_BROKER": redis.url}
    with Rig(tmp_path_factory.mktemp("fleet"), **settings) as rig:
        yield rig


def resumed(epochs):
    """The acknowledged trials are still the first worker's, and another made the rest."""
    return max(epochs[:HELD_AT]) < min(epochs[HELD_AT:])


def events_of(rig, job_id):
    return [event for event in rig.api.events() if event.get("job") == job_id]


def test_a_job_spreads_over_the_workers(rig):
    rig.staff(2)
    job_id = rig.hold_a_job(8, 9, 10)
    eventually(lambda: [task.state for task in rig.client.job(job_id).tasks] == ["running", "running", "queued"])
    workers = [worker for worker in rig.client.workers() if worker.live]
    assert [(worker.job_id, bool(worker.compiler), bool(worker.version)) for worker in workers] == [
        (job_id, True, True)
    ] * 2
    rig.finish(job_id)


def test_a_wake_up_that_is_delivered_twice_does_nothing(rig, redis, tmp_path):
    rig.staff(2)
    job_id = rig.hold_a_job()
    task_id = events_of(rig, job_id)[-1]["task"]

    def refusals():
        lines = httpx.get(f"{rig.api.url}/metrics").text.splitlines()
        return sum(float(line.split()[-1]) for line in lines if "_count" in line and '/lease",status="409"' in line)

    before = refusals()
    with Celery(set_as_current=False) as celery:
        celery.conf.update(celery_settings(redis.url, tmp_path))
        for _ in range(2):
            celery.send_task(TASK_NAME, (task_id,), queue=queue_name(Pool.CUDA, None))
    eventually(lambda: refusals() >= before + 2)
    assert rig.finish(job_id) == [1] * TRIALS


def test_a_higher_priority_goes_first_and_a_cancelled_job_never_runs(rig):
    rig.staff(1)
    held = rig.hold_a_job()
    low, cancelled, high = rig.submit(), rig.submit(priority=9), rig.submit(priority=1)
    rig.client.cancel(cancelled)
    for job_id in held, high, low:
        rig.finish(job_id)
    started = [event["job"] for event in rig.api.events() if event["event"] == "task running"]
    assert started[-3:] == [held, high, low]


def test_a_result_that_the_service_refuses_fails_its_task_with_the_reason(rig):
    rig.staff(1)
    rig.allow()
    job = rig.client.wait(rig.submit(OVERSIZED_M))
    assert (job.state, "refused the result" in job.tasks[0].message) == ("failed", True)


def test_a_killed_workers_task_resumes_elsewhere(rig):
    (worker,) = rig.staff(1)
    job_id = rig.hold_a_job()
    worker.kill()
    rig.add_worker()
    assert resumed(rig.finish(job_id))


def test_a_worker_frozen_past_its_lease_is_refused(rig):
    (frozen,) = rig.staff(1)
    job_id = rig.hold_a_job()
    frozen.send_signal(signal.SIGSTOP)
    rig.add_worker()
    eventually(lambda: [event["event"] for event in events_of(rig, job_id)].count("task running") > 1)
    rig.allow()
    frozen.send_signal(signal.SIGCONT)
    assert resumed(rig.finish(job_id))
    eventually(lambda: "the result was not accepted" in frozen.log.read_text())


def test_sigterm_finishes_the_task_in_hand_and_takes_no_other(rig):
    (worker,) = rig.staff(1)
    job_id = rig.hold_a_job(8, 9)
    worker.terminate()
    eventually(lambda: any(worker.draining for worker in rig.client.workers()))
    rig.allow()
    assert worker.wait(60) == 0
    assert [task.state for task in rig.client.job(job_id).tasks] == ["succeeded", "queued"]
    assert not any(worker.live for worker in rig.client.workers())
    rig.add_worker()
    rig.finish(job_id)


def test_a_killed_api_loses_nothing_and_its_watchers_carry_on(rig):
    rig.staff(1)
    job_id = rig.hold_a_job()
    watch = rig.client.watch(job_id)
    next(watch)
    rig.api.kill()
    rig.allow()
    with ThreadPoolExecutor(1) as threads:
        seen = threads.submit(list, watch)
        time.sleep(LEASE_S)
        rig.api.start()
        assert seen.result()[-1].state == "succeeded"
    assert rig.finish(job_id) == [1] * TRIALS


def test_killed_redis_loses_no_job(rig, redis):
    (worker,) = rig.staff(1)
    running = rig.hold_a_job()
    redis.kill()
    queued = rig.submit()
    rig.finish(running)
    eventually(lambda: any(event["event"] == "cannot dispatch tasks" for event in rig.api.events()))
    redis.start()
    rig.finish(queued)
    assert worker.poll() is None
    assert redis.password not in rig.api.log.read_text() + worker.log.read_text()


def test_killed_postgresql_loses_nothing_and_costs_no_lease(rig, postgres):
    rig.staff(1)
    job_id = rig.hold_a_job()
    postgres.kill()
    with pytest.raises(Unreachable, match="the database cannot be used"):
        rig.submit()
    time.sleep(LEASE_S + 1)
    assert httpx.get(f"{rig.api.url}/healthz").status_code == 503
    postgres.start()
    assert rig.client.job(job_id).tasks[0].trials == HELD_AT
    assert rig.finish(job_id) == [1] * TRIALS


def test_a_task_that_kills_three_workers_fails(rig):
    rig.staff(3)
    job = rig.client.wait(rig.submit(DEADLY_M))
    assert (job.state, job.tasks[0].message) == ("failed", "3 workers died or stalled while tuning it")
    assert rig.running() == []


def test_a_worker_that_cannot_reach_redis_says_so(rig):
    result = run("worker", "--server", rig.api.url, "--broker", f"redis://:secret@127.0.0.1:{free_port()}")
    assert (result.returncode, "cannot use the broker" in result.stderr, "secret" in result.stderr) == (1, True, False)


def test_a_disk_that_takes_no_more_refuses_jobs_and_loses_nothing(tmp_path):
    """On SQLite and the filesystem broker. A file size limit of 0 stands in for the full disk: every write fails."""
    with Rig(tmp_path) as rig:
        rig.staff(1)
        job_id = rig.hold_a_job()
        api = psutil.Process(rig.api.process.pid)
        limits = api.rlimit(psutil.RLIMIT_FSIZE)
        api.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
        with pytest.raises(Unreachable, match="the database cannot be used"):
            rig.submit()
        rig.allow()
        time.sleep(LEASE_S + 1)
        assert rig.client.job(job_id).tasks[0].trials == HELD_AT
        api.rlimit(psutil.RLIMIT_FSIZE, limits)
        assert rig.finish(job_id) == [1] * TRIALS
        assert [job.id for job in rig.client.jobs()] == [job_id]
