"""The queued tasks: how many there are, and whose turn it is. A higher priority goes first, and then an older job."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select

from tiletune.client.errors import Busy
from tiletune.client.wire import Queue, State
from tiletune.service import fleet
from tiletune.service.tables import jobs, tasks

_UNFINISHED = jobs.c.finished_at.is_(None)
_QUEUED = select(func.coalesce(func.sum(jobs.c.queued_tasks), 0)).where(_UNFINISHED)
_DEPTHS = (
    select(jobs.c.pool, jobs.c.target, func.sum(jobs.c.queued_tasks), func.sum(jobs.c.running_tasks))
    .where(_UNFINISHED)
    .group_by(jobs.c.pool, jobs.c.target)
)
# Under a budget the lightest go first: what they overrun, the heaviest can spare.
_NEXT_OF_JOB = (
    select(tasks.c.id, tasks.c.epoch)
    .where(tasks.c.state == State.QUEUED, tasks.c.job_id == bindparam("job"))
    .order_by(tasks.c.weight, tasks.c.id)
    .limit(bindparam("count"))
)


def check_room(connection: Connection, problems: int, max_queued: int) -> None:
    queued = connection.scalar(_QUEUED) or 0
    if queued + problems > max_queued:
        raise Busy(
            f"{queued} problems are queued, and {problems} more would pass the limit of {max_queued}. "
            "Try again later, cancel a job, or raise TILETUNE_MAX_QUEUED"
        )


def position(connection: Connection, job: Row[Any]) -> int | None:
    if not job.queued_tasks:
        return None
    older = (jobs.c.priority == job.priority) & (jobs.c.first_task_id < job.first_task_id)
    ahead = _QUEUED.where(
        jobs.c.pool == job.pool, jobs.c.target == job.target, (jobs.c.priority > job.priority) | older
    )
    return int(connection.scalar(ahead) or 0) + 1


def depths(connection: Connection) -> dict[tuple[str, str], tuple[int, int]]:
    """Queued and running tasks, by pool and target."""
    return {(pool, target): (queued, running) for pool, target, queued, running in connection.execute(_DEPTHS)}


def queues(connection: Connection) -> list[Queue]:
    """Of every model that has work or a live worker."""
    members = fleet.members(connection)
    counts = {(member.pool, member.target): (0, 0) for member in members if member.target} | depths(connection)
    return [
        Queue(
            pool=pool,
            target=target,
            queued=queued,
            running=running,
            workers=len(takers),
            emulated=bool(takers) and takers[0].target is None,
        )
        for (pool, target), (queued, running) in sorted(counts.items())
        for takers in [fleet.takers(members, pool, target)]
    ]


def next_up(
    connection: Connection,
    pool: str,
    targets: Collection[str],
    count: int,
    emulated: bool = False,
    among: Collection[str] | None = None,
) -> list[tuple[int, int]]:
    """The id and epoch of the first `count` tasks for these targets. `among` names the only jobs to consider."""
    waiting = select(jobs.c.id).where(
        _UNFINISHED, jobs.c.queued_tasks > 0, jobs.c.pool == pool, jobs.c.target.in_(targets)
    )
    if emulated:
        waiting = waiting.where(~jobs.c.needs_device)
    if among is not None:
        waiting = waiting.where(jobs.c.id.in_(among))
    found: list[tuple[int, int]] = []
    for job_id in connection.scalars(waiting.order_by(jobs.c.priority.desc(), jobs.c.first_task_id).limit(count)).all():
        if len(found) < count:
            rows = connection.execute(_NEXT_OF_JOB, {"job": job_id, "count": count - len(found)})
            found += [(task_id, epoch) for task_id, epoch in rows]
    return found
