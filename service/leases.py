"""Lending a task to one worker at a time, and taking its reports."""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, select, update

from tiletune.client.errors import Conflict, NotFound
from tiletune.client.wire import Evidence, State, Trial
from tiletune.client.worker_wire import Ending, Lease, Receipt, Report
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.service import catalogue, fleet, jobs
from tiletune.service.database import upsert
from tiletune.service.tables import tasks, trials

_MAX_EXPIRIES = 3


def grant(connection: Connection, task_id: int, worker_id: str, lease_s: float) -> Lease:
    task, job = _find(connection, task_id)
    worker = next((w for w in fleet.takers(fleet.workers(connection), job.pool, job.target) if w.id == worker_id), None)
    if task.state != State.QUEUED or worker is None:
        raise Conflict(f"task {task_id} is {task.state}" + ("" if worker else ", and not for this worker"))
    emulated = worker.device is None
    if task.emulated != emulated:  # timings and emulated runs cannot continue each other
        connection.execute(delete(trials).where(trials.c.task_id == task_id))
    lease_until = time.time() + lease_s
    _update(
        connection,
        task,
        state=State.RUNNING,
        epoch=task.epoch + 1,
        worker_id=worker_id,
        emulated=emulated,
        lease_until=lease_until,
    )

    problem, target = Problem.model_validate_json(task.problem_json), Target.model_validate_json(job.target_json)
    earlier = connection.scalars(
        select(trials.c.trial_json).where(trials.c.task_id == task_id).order_by(trials.c.number)
    )
    incumbent = catalogue.best_of(connection, problem, target)
    return Lease(
        task_id=task_id,
        epoch=task.epoch + 1,
        lease_s=lease_s,
        problem=problem,
        target=worker.device or target,
        intrinsic=job.intrinsic,
        schedule=job.schedule,
        trials=job.trials,
        budget_s=job.problem_budget_s,
        sampler=job.sampler,
        earlier_trials=[Trial.model_validate_json(text) for text in earlier],
        warm_starts=catalogue.warm_starts(connection, problem, target),
        incumbent=incumbent if incumbent and incumbent.evidence == Evidence.MEASURED else None,
    )


def accept(connection: Connection, task_id: int, report: Report, lease_s: float) -> Receipt:
    task, job = _find(connection, task_id)
    if task.state != State.RUNNING or task.epoch != report.epoch:
        raise Conflict(f"lease {report.epoch} on task {task_id} has ended")
    rows = [
        {
            "task_id": task_id,
            "number": t.number,
            "outcome": t.outcome,
            "time_us": t.time_us,
            "trial_json": t.model_dump_json(),
        }
        for t in report.trials
    ]
    upsert(connection, trials, rows, key=("task_id", "number"))
    _update(connection, task, lease_until=time.time() + lease_s, planned_trials=report.planned_trials)
    if report.ending:
        _finish(connection, task, job, report.ending)
    return Receipt(cancelled=job.cancelled)


def expire(connection: Connection) -> None:
    _take_back(connection, tasks.c.lease_until < time.time(), expired=True)


def release(connection: Connection, worker_id: str) -> None:
    _take_back(connection, tasks.c.worker_id == worker_id, expired=False)


def _take_back(connection: Connection, which: ColumnElement[bool], expired: bool) -> None:
    for task in connection.execute(select(tasks).where(tasks.c.state == State.RUNNING, which)).all():
        job, expiries = jobs.find(connection, task.job_id), task.expiries + expired
        if job.cancelled:
            _finish(connection, task, job, Ending())
        elif expiries >= _MAX_EXPIRIES:
            _finish(connection, task, job, Ending(message=f"{expiries} workers died or stalled while tuning it"))
        else:
            _update(connection, task, state=State.QUEUED, expiries=expiries)


def _finish(connection: Connection, task: Row[Any], job: Row[Any], ending: Ending) -> None:
    state, kernel_id = State.FAILED, None
    if ending.winner:
        problem, target = Problem.model_validate_json(task.problem_json), Target.model_validate_json(job.target_json)
        own, best = catalogue.store(connection, problem, target, ending.winner)
        state, kernel_id = State.SUCCEEDED, (own if job.intrinsic or job.schedule else best).id
    state = State.CANCELLED if job.cancelled else state
    _update(connection, task, state=state, kernel_id=kernel_id, message=ending.message, finished_at=time.time())


def _find(connection: Connection, task_id: int) -> tuple[Row[Any], Row[Any]]:
    task = connection.execute(select(tasks).where(tasks.c.id == task_id)).one_or_none()
    if task is None:
        raise NotFound(f"there is no task {task_id}")
    return task, jobs.find(connection, task.job_id)


def _update(connection: Connection, task: Row[Any], **values: object) -> None:
    connection.execute(update(tasks).where(tasks.c.id == task.id).values(**values))
