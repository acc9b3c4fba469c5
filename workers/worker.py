"""A worker: it announces itself, and Celery hands it the ids of tasks to lease and tune."""

import contextlib
import logging
import socket
import tempfile
import threading
import uuid
from pathlib import Path

from celery import Celery

from tiletune.client.api import Client
from tiletune.client.connection import Connection
from tiletune.client.errors import Conflict, NotFound, Unreachable
from tiletune.client.queues import TASK_NAME, broker_identity, celery_settings, queue_name
from tiletune.client.settings import Settings
from tiletune.client.worker_wire import Claim, Ending, Lease, Presence, Welcome
from tiletune.kernels.errors import TiletuneError
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.reporter import Reporter
from tiletune.workers.sandbox import Sandbox
from tiletune.workers.stations import Post, check_tools, gpu_lock
from tiletune.workers.tuning import Equipment, Tuning

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, server: str, settings: Settings, post: Post) -> None:
        check_tools(post)
        station = post.station
        token = settings.home_token()
        self._id = uuid.uuid4().hex
        self._connection, self._client = Connection(server, token), Client(server, token)
        self._equipment = Equipment(settings, station, CompilePool(settings.cache), Sandbox())
        self._presence = Presence(
            host=socket.gethostname(),
            pool=post.pool,
            device=station.target if station else None,
            broker=broker_identity(settings.broker),
        )
        self._stop = threading.Event()

    def stop(self) -> None:
        self._stop.set()

    def run(self) -> None:
        """Until `stop`. A task in hand goes back in the queue, with its reported trials."""
        lease_s = self._announce().lease_s
        with tempfile.TemporaryDirectory(prefix="tiletune-worker-") as scratch:
            consumer = threading.Thread(target=self._consume, args=(Path(scratch),), name="celery", daemon=True)
            consumer.start()
            try:
                while not self._stop.wait(lease_s / 5):
                    if not consumer.is_alive():
                        raise TiletuneError("Celery stopped consuming from the broker")
                    with contextlib.suppress(Unreachable):
                        self._announce()
            finally:
                self._stop.set()
                with contextlib.suppress(TiletuneError):  # its lease will expire instead
                    self._connection.read("DELETE", f"/v1/workers/{self._id}")
                self._equipment.compilers.stop()
                self._equipment.sandbox.stop()

    def _announce(self) -> Welcome:
        return self._connection.ask(Welcome, "PUT", f"/v1/workers/{self._id}", self._presence)

    def _consume(self, scratch: Path) -> None:
        celery = Celery()
        celery.conf.update(celery_settings(self._equipment.settings.broker, scratch))

        def tune(task_id: int) -> None:
            self._take(task_id)

        celery.task(tune, name=TASK_NAME)
        device = self._presence.device
        # The solo pool takes the next message as soon as a task ends. The heartbeats that it lacks go to the API.
        celery.WorkController(
            pool_cls="solo",
            concurrency=1,
            queues=[queue_name(self._presence.pool, device.name if device else None)],
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
        ).start()

    def _take(self, task_id: int) -> None:
        try:
            lease = self._connection.ask(Lease, "POST", f"/v1/tasks/{task_id}/lease", Claim(worker_id=self._id))
        except (Conflict, NotFound, Unreachable):  # a stale message; or the service will publish it again
            return
        log.info("tuning %s for %s", lease.problem, lease.target.name)
        reporter = Reporter(self._connection, lease)
        try:
            ending = self._tune(lease, reporter)
        except Exception as error:
            if not isinstance(error, TiletuneError) and not self._stop.is_set():
                log.exception("task %d failed", task_id)
            ending = Ending(message=str(error) if isinstance(error, TiletuneError) else repr(error))
        if not self._stop.is_set():
            try:
                reporter.finish(ending)
            except Conflict as error:
                log.warning("the result was not accepted: %s", error)

    def _tune(self, lease: Lease, reporter: Reporter) -> Ending:
        station = self._equipment.station
        incumbent = self._client.program(lease.incumbent) if station and lease.incumbent else None
        with gpu_lock(station) if station else contextlib.nullcontext():
            return Tuning(lease, self._equipment, reporter, incumbent).run()
