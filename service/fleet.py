"""Which workers are alive, and which of them a target's tasks go to."""

import functools
import logging
import time
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from tiletune.client.wire import State, Worker
from tiletune.client.worker_wire import Presence
from tiletune.kernels.targets import KNOWN_TARGETS, Target
from tiletune.service import tables
from tiletune.service.database import upsert
from tiletune.service.tables import tasks, workers

_FORGET_AFTER_S = 3600
_LIVE = workers.c.live_until > bindparam("now")
_AVAILABLE = select(workers.c.id, workers.c.pool, workers.c.target, workers.c.device_uuid, workers.c.broker).where(
    _LIVE, ~workers.c.draining
)
_AT_WORK = select(tasks.c.worker_id, tasks.c.device_uuid, tasks.c.job_id).where(tasks.c.state == State.RUNNING)
_HEARTBEAT = update(workers).where(workers.c.id == bindparam("worker"), workers.c.presence_json == bindparam("same"))
_LIVE_MODELS = select(workers.c.pool, workers.c.target).where(_LIVE).distinct()
_MODELS = select(tables.targets).order_by(tables.targets.c.pool, tables.targets.c.name)
_parse_target = functools.lru_cache(256)(Target.model_validate_json)

log = logging.getLogger(__name__)


class Member(NamedTuple):
    """A worker that is live and not draining."""

    id: str
    pool: str
    target: str | None  # None: an emulator
    device_uuid: str | None
    broker: str


def register(connection: Connection, worker_id: str, presence: Presence, version: str, lease_s: float) -> bool:
    """Also the heartbeat. Returns whether the worker is new, or has changed."""
    text, live_until = presence.model_dump_json(), time.time() + lease_s
    if connection.execute(_HEARTBEAT, {"worker": worker_id, "same": text, "live_until": live_until}).rowcount:
        return False
    device = presence.device
    row = presence.model_dump(include={"pool", "device_uuid", "broker", "draining"})
    row |= {"id": worker_id, "target": device and device.name, "version": version, "presence_json": text}
    upsert(connection, workers, [row | {"live_until": live_until}])
    if device:
        model = {"pool": device.pool, "name": device.name, "target_json": device.model_dump_json()}
        upsert(connection, tables.targets, [model])
    facts = {"worker": worker_id, "host": presence.host, "pool": presence.pool, "target": row["target"]}
    log.info("worker draining" if presence.draining else "worker joined", extra=facts)
    return True


def remove(connection: Connection, worker_id: str) -> None:
    connection.execute(delete(workers).where(workers.c.id == worker_id))
    log.info("worker left", extra={"worker": worker_id})


def forget_long_dead(connection: Connection) -> None:
    connection.execute(delete(workers).where(workers.c.live_until < time.time() - _FORGET_AFTER_S))


def describe(connection: Connection) -> list[Worker]:
    jobs, now = {row.worker_id: row.job_id for row in connection.execute(_AT_WORK)}, time.time()
    return [
        Worker(
            id=row.id,
            version=row.version,
            live=row.live_until > now,
            busy=row.id in jobs,
            job_id=jobs.get(row.id),
            **dict(Presence.model_validate_json(row.presence_json)),
        )
        for row in connection.execute(select(workers).order_by(workers.c.id))
    ]


def device_of(connection: Connection, worker_id: str) -> Target | None:
    text = connection.scalar(select(workers.c.presence_json).where(workers.c.id == worker_id))
    return Presence.model_validate_json(text).device if text else None


def targets(connection: Connection, local: Sequence[Target]) -> list[Target]:
    """Every model that has a name, in the order in which an architecture should choose among them."""
    in_use = {tuple(row) for row in connection.execute(_LIVE_MODELS, {"now": time.time()})}
    seen = [_parse_target(row.target_json) for row in connection.execute(_MODELS)]
    return [*(target for target in seen if (target.pool, target.name) in in_use), *local, *KNOWN_TARGETS, *seen]


def has_device(connection: Connection, target: Target, broker: str) -> bool:
    """Whether a worker of this model is live, draining or not."""
    query = select(workers.c.id).where(
        _LIVE, workers.c.pool == target.pool, workers.c.target == target.name, workers.c.broker == broker
    )
    return connection.scalar(query.limit(1), {"now": time.time()}) is not None


def members(connection: Connection, broker: str | None = None) -> list[Member]:
    """With `broker`, those that listen to it. Several `tiletune tune` share a database, and each has its own."""
    rows = connection.execute(_AVAILABLE, {"now": time.time()}).all()
    return [member for member in map(Member._make, rows) if broker in (None, member.broker)]


def idle(connection: Connection, fleet: Sequence[Member]) -> list[Member]:
    """A worker is busy too while another has its GPU, whatever their pools or containers."""
    taken = {name for worker_id, uuid, _ in connection.execute(_AT_WORK).all() for name in (worker_id, uuid) if name}
    return [member for member in fleet if member.id not in taken and member.device_uuid not in taken]


def takers(fleet: Sequence[Member], pool: str, target: str, needs_device: bool = False) -> list[Member]:
    """The workers that may take a target's task: its devices, and only failing those the pool's emulators."""
    for name in [target] if needs_device else [target, None]:
        if found := [member for member in fleet if member.target == name and member.pool == pool]:
            return found
    return []
