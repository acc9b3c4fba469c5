"""A worker: it announces itself, and Celery hands it the ids of tasks to lease and tune."""

import contextlib
import logging
import math
import queue
import socket
import tempfile
import threading
import time
import uuid
from importlib import metadata
from pathlib import Path

from celery import Celery
from kombu.exceptions import OperationalError

from tiletune.client.api import Client
from tiletune.client.connection import Connection
from tiletune.client.errors import Conflict, Unreachable
from tiletune.client.queues import TASK_NAME, broker_identity, celery_settings, queue_name
from tiletune.client.settings import Settings
from tiletune.client.worker_wire import VERSION_HEADER, Claim, Ending, Lease, Presence, Welcome
from tiletune.kernels.errors import TiletuneError
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.equipment import Equipment
from tiletune.workers.range_tuning import RangeTuning
from tiletune.workers.reporter import Reporter, patiently
from tiletune.workers.sandbox import Sandbox
from tiletune.workers.stations import Post, check_tools, gpu_lock
from tiletune.workers.tuning import Tuning

_FAREWELL_S = 3  # after that it leaves anyway, and its lease expires

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, server: str, settings: Settings, post: Post) -> None:
        station, compiler = post.station, check_tools(post)
        token = settings.token_for(server)
        self._id = uuid.uuid4().hex
        self._connection = Connection(server, token, {VERSION_HEADER: metadata.version("tiletune")})
        self._client = Client(server, token)
        self._equipment = Equipment(settings, station, CompilePool(settings.cache), Sandbox())
        self._presence = Presence(
            host=socket.gethostname(),
            pool=post.pool,
            device=station.target if station else None,
            device_uuid=station.uuid if station else None,
            driver=station.driver if station else None,
            compiler=compiler,
            broker=broker_identity(settings.broker),
        )
        self._leave_at = math.inf  # on the monotonic clock
        self._changes = queue.SimpleQueue[None]()  # unlike an Event, it is safe in a signal handler
        self._busy = threading.Lock()
        self._reporter: Reporter | None = None

    def stop(self) -> None:
        """Leaves now. The task in hand goes back in the queue, with its trials."""
        self._leave_at = -math.inf
        self._changes.put(None)

    def drain(self) -> None:
        """Takes no other task, and leaves once this one has ended, or after `drain_s`. A second call leaves now."""
        self._leave_at = -math.inf if self._draining else time.monotonic() + self._equipment.settings.drain_s
        self._changes.put(None)

    @property
    def _draining(self) -> bool:
        return self._leave_at < math.inf

    def run(self) -> None:
        """Until `stop` or `drain`."""
        with tempfile.TemporaryDirectory(prefix="tiletune-worker-") as scratch:
            celery = self._connect(Path(scratch))
            lease_s = self._announce().lease_s
            consumer = threading.Thread(target=self._consume, args=(celery,), name="celery", daemon=True)
            consumer.start()
            try:
                while True:
                    with contextlib.suppress(queue.Empty):
                        self._changes.get(timeout=max(0, min(lease_s / 5, self._leave_at - time.monotonic())))
                    if time.monotonic() >= self._leave_at or (self._draining and self._busy.acquire(blocking=False)):
                        break
                    if not consumer.is_alive():
                        raise TiletuneError("Celery stopped consuming from the broker")
                    with contextlib.suppress(Unreachable):
                        lease_s = self._announce().lease_s
            finally:
                self.stop()
                farewell = threading.Thread(target=self._hand_back, name="farewell", daemon=True)
                farewell.start()
                farewell.join(_FAREWELL_S)
                self._equipment.stop()

    def _hand_back(self) -> None:
        if reporter := self._reporter:
            reporter.abandon()
        with contextlib.suppress(TiletuneError):
            self._connection.read("DELETE", f"/v1/workers/{self._id}")

    def _announce(self) -> Welcome:
        presence = self._presence.model_copy(update={"draining": self._draining})
        return self._connection.ask(Welcome, "PUT", f"/v1/workers/{self._id}", presence)

    def _connect(self, scratch: Path) -> Celery:
        """A worker that could never be woken says so now, rather than looking idle."""
        celery = Celery()
        celery.conf.update(celery_settings(self._equipment.settings.broker, scratch))
        with celery.connection_for_read() as broker:
            try:
                broker.ensure_connection(max_retries=0)
            except OperationalError as error:
                raise TiletuneError(f"cannot use the broker {broker.as_uri()}: {error}") from None
        return celery

    def _consume(self, celery: Celery) -> None:
        def tune(task_id: int) -> None:
            with self._busy:
                if not self._draining:
                    self._take(task_id)
            if self._draining:
                self._changes.put(None)
                threading.Event().wait()  # returning would fetch a message that is meant for a worker that stays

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
        claim = Claim(worker_id=self._id)
        try:
            lease = patiently(lambda: self._connection.ask(Lease, "POST", f"/v1/tasks/{task_id}/lease", claim))
        except TiletuneError:  # a stale or repeated message; a refused worker hears why at its next heartbeat
            return
        facts = {"task": task_id, "problem": str(lease.problem), "target": lease.target.name}
        log.info("tuning", extra=facts)
        self._reporter = reporter = Reporter(self._connection, lease)
        try:
            ending = self._tune(lease, reporter)
        except Exception as error:
            if not isinstance(error, TiletuneError) and time.monotonic() < self._leave_at:
                log.exception("tuning failed", extra=facts)
            ending = Ending(message=str(error) if isinstance(error, TiletuneError) else repr(error))
        if time.monotonic() < self._leave_at:
            try:
                reporter.finish(ending)
                log.info("tuned" if ending.winners else "found no kernel", extra=facts | {"reason": ending.message})
            except TiletuneError as error:
                level = logging.WARNING if isinstance(error, Conflict) else logging.ERROR
                log.log(level, "the result was not accepted", extra=facts | {"reason": str(error)})
            self._reporter = None

    def _tune(self, lease: Lease, reporter: Reporter) -> Ending:
        station, rival = self._equipment.station, lease.incumbent
        incumbent = patiently(lambda: self._client.program(rival)) if station and rival else None
        with gpu_lock(station) if station else contextlib.nullcontext():
            if lease.m_range:
                return RangeTuning(lease, self._equipment, reporter).run()
            return Tuning(lease, self._equipment, reporter, incumbent).run()
