"""One wall-clock budget for a whole job, shared among its tasks by calls times duration."""

import json
import time
from typing import Any

from sqlalchemy import Connection, Row, func, select, update

from tiletune.client.wire import State
from tiletune.client.workload import Entry
from tiletune.kernels.roofline import floor_us
from tiletune.kernels.targets import Target
from tiletune.service.tables import jobs, tasks

_EVEN_SHARE = 0.1  # so that a rarely called problem still gets some search
_LAUNCH_US = 2
_HANDOVER_S = 2  # a longer pause between a job's tasks is a wait in the queue, which its budget does not pay for
_EMULATED_RANGE_S = 20  # about what one takes; unlike a timed search, it has no use for more
_LEAST_S = 1e-3


def weight(entry: Entry, target: Target) -> float:
    """Its calls are taken to be spread evenly over its values of M."""
    spans = entry.m_values.spans
    values = sum(last - first + 1 for first, last in spans)
    mean = sum((last - first + 1) * (first + last) for first, last in spans) // (2 * values)
    problem = entry.problem.resized(m=mean)
    return entry.count * (_LAUNCH_US + (floor_us(problem, target) or problem.flops / 1e6))


def allot(connection: Connection, task: Row[Any], job: Row[Any], workers: int, emulated: bool) -> float | None:
    """When a task that starts now must end. What earlier tasks left, or overran, passes to the rest."""
    if not (budget_s := json.loads(job.options_json)["budget_s"]):
        return None
    now = time.time()
    deadline: float = job.deadline or now + budget_s
    if job.deadline and job.idle_since and now - job.idle_since > _HANDOVER_S:
        deadline += now - job.idle_since
    connection.execute(update(jobs).where(jobs.c.id == job.id).values(deadline=deadline))
    others = (tasks.c.job_id == job.id) & (tasks.c.id != task.id)
    running = connection.scalars(select(tasks.c.ends_at).where(tasks.c.state == State.RUNNING, others)).all()
    queued, weights = connection.execute(
        select(func.count(), func.coalesce(func.sum(tasks.c.weight), 0.0)).where(tasks.c.state == State.QUEUED, others)
    ).one()
    if queued < workers - len(running):  # no task waits for this worker
        return deadline
    free_s = max(workers, len(running) + 1) * (deadline - now) - sum(max(0, (end or now) - now) for end in running)
    share = _EVEN_SHARE / (queued + 1) + (1 - _EVEN_SHARE) * task.weight / (task.weight + weights)
    spare_s = free_s - queued * _EMULATED_RANGE_S if emulated and task.m_range else 0
    return float(min(deadline, now + max(share * free_s, spare_s)))


def left_s(task: Row[Any]) -> float | None:
    return max(task.ends_at - time.time(), _LEAST_S) if task.ends_at else None
