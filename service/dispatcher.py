"""Wakes idle workers for queued tasks, and takes back the leases of dead ones."""

import logging
import tempfile
import threading
import time
from pathlib import Path

from celery import Celery
from sqlalchemy import select

from tiletune.client.queues import TASK_NAME, broker_folder, celery_settings
from tiletune.client.settings import Settings
from tiletune.client.wire import State
from tiletune.service import fleet, leases
from tiletune.service.database import Database
from tiletune.service.tables import jobs, tasks

_SWEEP_S = 1
_REPUBLISH_S = 5  # a message that led to no lease by then is presumed lost

log = logging.getLogger(__name__)


class Dispatcher:
    """Publishes only as many tasks as there are idle workers, so the broker never holds a backlog to lose.

    With `own_jobs_only`, it leaves alone the jobs of other services that share the database.
    """

    def __init__(self, database: Database, settings: Settings, own_jobs_only: bool) -> None:
        self._database, self._settings = database, settings
        self._own_jobs: set[str] | None = set() if own_jobs_only else None
        self._published_at: dict[tuple[int, int], float] = {}  # by task and epoch
        self._nudged, self._stopping = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="dispatcher", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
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
        # Workers could not renew their leases while the service was down, so they get one lease's time to return.
        next_sweep = time.monotonic() + self._settings.lease_s
        with tempfile.TemporaryDirectory(dir=folder) as scratch, Celery(set_as_current=False) as celery:
            celery.conf.update(celery_settings(self._settings.broker, Path(scratch)))
            while not self._stopping:
                self._nudged.clear()
                try:
                    if time.monotonic() >= next_sweep:
                        next_sweep = time.monotonic() + _SWEEP_S
                        self._sweep()
                    for task_id, queue in self._due():
                        celery.send_task(TASK_NAME, (task_id,), queue=queue, retry=False)
                    if folder:
                        for message in Path(scratch).glob("*.msg"):
                            message.rename(folder / message.name)
                except Exception as error:  # the broker or the disk may come back, and the tasks are still queued
                    log.warning("cannot dispatch tasks: %r", error)
                self._nudged.wait(_SWEEP_S)

    def _sweep(self) -> None:
        with self._database.writing() as connection:
            leases.expire(connection)
            fleet.forget_long_dead(connection)

    def _due(self) -> list[tuple[int, str]]:
        now = time.monotonic()
        self._published_at = {key: at for key, at in self._published_at.items() if now - at < _REPUBLISH_S}
        queued = select(tasks.c.id, tasks.c.epoch).join(jobs).where(tasks.c.state == State.QUEUED)
        if self._own_jobs is not None:
            queued = queued.where(jobs.c.id.in_(self._own_jobs))
        due = []
        with self._database.reading() as connection:
            workers = fleet.workers(connection)
            wanted = connection.execute(queued.with_only_columns(jobs.c.pool, jobs.c.target).distinct()).all()
            for pool, target in wanted:
                idle = [worker for worker in fleet.takers(workers, pool, target) if not worker.busy]
                oldest = (
                    queued.where(jobs.c.pool == pool, jobs.c.target == target).order_by(tasks.c.id).limit(len(idle))
                )
                for task_id, epoch in connection.execute(oldest):
                    if self._published_at.setdefault((task_id, epoch), now) == now:
                        due.append((task_id, fleet.queue_of(idle[0])))
        return due
