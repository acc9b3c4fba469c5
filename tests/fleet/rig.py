"""An API process and scripted workers, any of which a test may kill."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import httpx

from tests.fleet.servers import Server, free_port
from tests.service.records import PROBLEM
from tests.services import TILETUNE, eventually
from tiletune.client.api import Client

ROOT = Path(__file__).parents[2]
LEASE_S, TRIALS, HELD_AT = 3, 6, 3
_UNTUNED_K = itertools.count(PROBLEM.k)  # a problem that was tuned before would be answered at once


class Api(Server):
    def __init__(self, environment, log):
        self.port, self.environment, self.log = free_port(), environment, log
        self.url = f"http://127.0.0.1:{self.port}"

    def spawn(self):
        command = [*TILETUNE, "serve", "--no-workers", "--port", str(self.port), "--log-format", "json"]
        with self.log.open("a") as log:
            return subprocess.Popen(command, env=self.environment, stdout=subprocess.DEVNULL, stderr=log)

    def answers(self):
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/healthz").is_success
        return False

    def events(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


class Rig:
    def __init__(self, folder, **settings):
        self.folder, self.gate, self.workers = folder, folder / "gate", []
        self.environment = os.environ | settings
        self.environment |= {"TILETUNE_HOME": str(folder), "TILETUNE_LEASE_S": str(LEASE_S), "GATE": str(self.gate)}
        self.environment |= {"PYTHONPATH": str(ROOT), "CUDA_VISIBLE_DEVICES": ""}
        self.api = Api(self.environment, folder / "api.log")
        self.client = Client(self.api.url)

    def __enter__(self):
        self.api.start()
        return self

    def __exit__(self, *exception):
        for worker in self.workers:
            worker.kill()
            worker.wait()
        self.client.close()
        self.api.kill()

    def add_worker(self, **settings):
        log = self.folder / f"worker-{len(self.workers)}.log"
        command = [sys.executable, "-P", "-m", "tests.fleet.scripted_worker", "worker", "--server", self.api.url]
        with log.open("w") as stderr:
            worker = subprocess.Popen(
                command, env=self.environment | settings, stdout=subprocess.DEVNULL, stderr=stderr
            )
        worker.log = log
        self.workers.append(worker)
        return worker

    def running(self):
        return [worker for worker in self.workers if worker.poll() is None]

    def staff(self, count):
        """Leaves exactly this many workers, all of them idle."""
        for worker in self.running()[count:]:
            worker.terminate()
            worker.wait()
        while len(self.running()) < count:
            self.add_worker()
        eventually(lambda: [worker.busy for worker in self.client.workers() if worker.live] == [False] * count)
        return self.running()

    def allow(self, trials=TRIALS):
        self.gate.write_text(str(trials))

    def submit(self, *sizes, **options):
        return self.client.submit(
            *(PROBLEM.resized(m=m, k=next(_UNTUNED_K)) for m in sizes or [8]), trials=TRIALS, **options
        ).id

    def hold_a_job(self, *sizes):
        """Returns once its first problem is half done, and stays so until `allow`."""
        self.allow(HELD_AT)
        job_id = self.submit(*sizes)
        eventually(lambda: self.client.job(job_id).tasks[0].trials == HELD_AT)
        return job_id

    def finish(self, job_id):
        """Checks that the job succeeds with every trial once. Returns the epoch that made each."""
        self.allow()
        job, trials = self.client.wait(job_id), list(self.client.trials(job_id))
        assert (job.state, len(job.results)) == ("succeeded", len(job.tasks))
        assert [trial.number for trial in trials] == list(range(TRIALS)) * len(job.tasks)
        return [int(trial.estimate_us) for trial in trials]
