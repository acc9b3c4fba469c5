"""Wakes idle workers for queued tasks, and takes back the leases of dead ones."""

import logging
import tempfile
import threading
import time
from collections import Counter, defaultdict
from pathlib import Path

from celery import Celery

from tiletune.client.queues import TASK_NAME, broker_folder, broker_identity, celery_settings, queue_name
from tiletune.client.settings import Settings
from tiletune.kernels.targets import Pool
from tiletune.service import backlog, fleet, leases
from tiletune.service.database import Database

_SWEEP_S = 1
_PAUSE_S = 0.02  # between rounds, so that a large fleet's nudges are taken together
_REPUBLISH_S = 5  # a message that led to no lease by then is presumed lost

log = logging.getLogger(__name__)


class Dispatcher:
    """Publishes only as many tasks as there are idle workers, so the broker never holds a backlog to lose or reorder.

    Every API process runs one: a task that is published twice is still leased once.
    With `own_jobs_only`, it leaves alone the jobs of other services that share the database.
    """

    def __init__(self, database: Database, settings: Settings, own_jobs_only: bool) -> None:
        self._database, self._settings = database, settings
        self.broker = broker_identity(settings.broker)
        self.counts = Counter({"expired_leases": 0, "wake_ups": 0, "dispatch_failures": 0})
        self._own_jobs: set[str] | None = set() if own_jobs_only else None
        self._published_at: dict[tuple[int, int], float] = {}  # by task and epoch
        self._nudged, self._stopping = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self.nudge()
        self._thread.join()

    def nudge(self, new_job: str | None = None) -> None:
        if new_job and self._own_jobs is not None:
            self._own_jobs = self._own_jobs | {new_job}
        self._nudged.set()

    def _run(self) -> None:
        folder = broker_folder(self._settings.broker)
        if folder:
            folder.mkdir(parents=True, exist_ok=True)
        started_at = swept_at = time.monotonic()
        last_failure = None
        with tempfile.TemporaryDirectory(dir=folder) as scratch, Celery(set_as_current=False) as celery:
            celery.conf.update(celery_settings(self._settings.broker, Path(scratch)))
            while not self._stopping.wait(_PAUSE_S):
                self._nudged.clear()
                try:
                    # While the service or its database was down no lease could be renewed, so workers get time to.
                    now, back_at = time.monotonic(), max(started_at, self._database.failed_at)
                    if now - swept_at >= _SWEEP_S and now - back_at >= self._settings.lease_s:
                        swept_at = now
                        self._sweep()
                    self._publish(celery, Path(scratch), folder)
                    last_failure = None
                except Exception as error:  # the broker or the disk may come back, and the tasks are still queued
                    self.counts["dispatch_failures"] += 1
                    if repr(error) != last_failure:
                        log.warning("cannot dispatch tasks", extra={"reason": (last_failure := repr(error))})
                if not self._stopping.is_set():
                    self._nudged.wait(_SWEEP_S)

    def _sweep(self) -> None:
        with self._database.writing() as connection:
            self.counts["expired_leases"] += leases.expire(connection)
            fleet.forget_long_dead(connection)

    def _publish(self, celery: Celery, scratch: Path, folder: Path | None) -> None:
        now = time.monotonic()
        patience_s = min(_REPUBLISH_S, self._settings.lease_s)
        self._published_at = {task: at for task, at in self._published_at.items() if now - at < patience_s}
        for task, queue in self._due():
            if task not in self._published_at:
                for unfinished in scratch.glob("*.msg"):  # what a full disk left of a message
                    unfinished.unlink()
                celery.send_task(TASK_NAME, (task[0],), queue=queue, retry=False)
                if folder:
                    for message in scratch.glob("*.msg"):
                        message.rename(folder / message.name)
                self._published_at[task] = now
                self.counts["wake_ups"] += 1

    def _due(self) -> list[tuple[tuple[int, int], str]]:
        with self._database.reading() as connection:
            members = fleet.members(connection, self.broker)
            idle = Counter((member.pool, member.target) for member in fleet.idle(connection, members))
            # A pool's emulators serve several targets, whose tasks then share one order.
            served: dict[tuple[str, str | None], list[str]] = defaultdict(list)
            for (pool, target), (queued, _) in backlog.depths(connection).items() if idle else ():
                if queued and (takers := fleet.takers(members, pool, target)):
                    served[pool, takers[0].target].append(target)
            return [
                (task, queue_name(Pool(pool), model))
                for (pool, model), targets in served.items()
                if idle[pool, model]
                for task in backlog.next_up(connection, pool, targets, idle[pool, model], model is None, self._own_jobs)
            ]
