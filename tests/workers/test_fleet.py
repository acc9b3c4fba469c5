"""Separate `tiletune worker` processes."""

import signal

import psutil
import pytest

from tests.fleet.servers import gone
from tests.services import eventually, run, running_service, started
from tiletune.client.api import Client

pytestmark = pytest.mark.usefixtures("no_gpu")
PROBLEM = {"m": 300, "n": 200, "k": 500, "dtype": "f16"}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "drained"])
def test_a_job_waits_for_a_worker_and_outlives_it(home, how):
    with running_service(home, "--no-workers", TILETUNE_LEASE_S="4") as service, Client(service.url) as client:
        job = client.submit(PROBLEM, trials=12)
        assert (job.state, "no live worker" in job.waiting) == ("queued", True)
        with started("worker", "--server", service.url, TILETUNE_DRAIN_S="0") as worker:
            eventually(lambda: client.job(job.id).tasks[0].trials)
            children = psutil.Process(worker.pid).children(recursive=True)
            worker.send_signal(how)
        assert children
        eventually(lambda: all(map(gone, children)))
        acknowledged = list(client.trials(job.id))
        assert len(acknowledged) < 12

        with started("worker", "--server", service.url):
            assert client.wait(job.id).state == "succeeded"
        trials = list(client.trials(job.id))
        assert trials[: len(acknowledged)] == acknowledged
        assert len({trial.schedule for trial in trials}) == len(trials) == 12


def test_a_worker_that_could_never_hear_the_service_says_so(service):
    result = run("worker", "--server", service.url, TILETUNE_TOKEN=service.token)
    assert result.returncode == 1
    assert "--broker redis://" in result.stderr


def test_a_worker_without_the_token_is_told_where_it_is(service):
    result = run("worker", "--server", service.url)
    assert result.returncode == 1
    assert "TILETUNE_TOKEN" in result.stderr


def test_a_worker_that_cannot_write_fails_its_task_and_a_killed_service_leaves_no_process(home, tmp_path):
    with running_service(home, TILETUNE_CACHE=str(tmp_path / "empty")) as service, Client(service.url) as client:
        (worker,) = (child for child in psutil.Process(service.process.pid).children() if "cuda" in child.cmdline())
        assert client.tune(PROBLEM, trials=1).state == "succeeded"
        for process in worker, *worker.children():
            process.rlimit(psutil.RLIMIT_FSIZE, (0, 0))  # as on a full disk, every write fails
        (task,) = client.tune(PROBLEM | {"dtype": "bf16"}, trials=1).tasks
        assert (task.state, "File too large" in task.message) == ("failed", True), task.message
        family = [worker, *worker.children(recursive=True)]
        service.process.kill()
        eventually(lambda: all(map(gone, family)))
