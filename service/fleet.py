"""Which workers are alive, and which of them a target's tasks go to."""

import time
from collections.abc import Sequence

from sqlalchemy import Connection, delete, select

from tiletune.client.queues import queue_name
from tiletune.client.wire import State, Worker
from tiletune.client.worker_wire import Presence
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target
from tiletune.service import tables
from tiletune.service.database import upsert

_FORGET_AFTER_S = 3600


def register(connection: Connection, worker_id: str, presence: Presence, lease_s: float) -> bool:
    """Also the heartbeat. Returns whether the worker is new."""
    known = connection.scalar(select(tables.workers.c.id).where(tables.workers.c.id == worker_id))
    row = {"id": worker_id, "presence_json": presence.model_dump_json(), "live_until": time.time() + lease_s}
    upsert(connection, tables.workers, [row])
    if not known and (device := presence.device):
        model = {"pool": device.pool, "name": device.name, "target_json": device.model_dump_json()}
        upsert(connection, tables.targets, [model])
    return not known


def remove(connection: Connection, worker_id: str) -> None:
    connection.execute(delete(tables.workers).where(tables.workers.c.id == worker_id))


def forget_long_dead(connection: Connection) -> None:
    connection.execute(delete(tables.workers).where(tables.workers.c.live_until < time.time() - _FORGET_AFTER_S))


def workers(connection: Connection) -> list[Worker]:
    busy = set(connection.scalars(select(tables.tasks.c.worker_id).where(tables.tasks.c.state == State.RUNNING)))
    now = time.time()
    return [
        Worker(id=row.id, live=row.live_until > now, busy=row.id in busy, **dict(presence))
        for row in connection.execute(select(tables.workers).order_by(tables.workers.c.id))
        for presence in [Presence.model_validate_json(row.presence_json)]
    ]


def targets(connection: Connection, local: Sequence[Target]) -> list[Target]:
    """Every model that has a name, in the order in which an architecture should choose among them."""
    live = [worker.device for worker in workers(connection) if worker.live and worker.device]
    seen = [Target.model_validate_json(text) for text in connection.scalars(select(tables.targets.c.target_json))]
    return [*live, *local, *KNOWN_TARGETS, *seen]


def queue_of(worker: Worker) -> str:
    return queue_name(worker.pool, worker.device.name if worker.device else None)


def takers(fleet: Sequence[Worker], pool: str, target: str) -> list[Worker]:
    """The live workers that may take a target's task: its devices, and only failing those the emulators."""
    for name in target, None:
        if found := [worker for worker in fleet if worker.live and queue_of(worker) == queue_name(Pool(pool), name)]:
            return found
    return []
