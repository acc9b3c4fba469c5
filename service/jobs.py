"""Jobs: accepting, describing and cancelling them."""

import time
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, case, func, insert, select, update

from tiletune.client.errors import NotFound
from tiletune.client.wire import Job, JobRequest, Kernel, ListedTrial, Outcome, Page, State, TaskStatus, Trial
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.service import fleet
from tiletune.service.paging import Paging
from tiletune.service.tables import jobs, kernels, tasks, trials


def create(connection: Connection, request: JobRequest, target: Target) -> str:
    job_id = uuid.uuid4().hex
    connection.execute(
        insert(jobs).values(
            id=job_id,
            pool=target.pool,
            target=target.name,
            target_json=target.model_dump_json(),
            intrinsic=request.intrinsic,
            schedule=request.schedule,
            trials=request.trials,
            problem_budget_s=request.budget_s and request.budget_s / len(request.problems),
            sampler=request.sampler,
            cancelled=False,
            created_at=time.time(),
        )
    )
    connection.execute(
        insert(tasks).values(job_id=job_id, state=State.QUEUED, epoch=0, expiries=0),
        [
            {"position": index, "problem_json": problem.model_dump_json()}
            for index, problem in enumerate(request.problems)
        ],
    )
    return job_id


def cancel(connection: Connection, job_id: str) -> None:
    """Running tasks hear of it at their next report, and end with what they have. A finished job stays as it is."""
    unfinished = select(tasks.c.id).where(tasks.c.job_id == job_id, tasks.c.finished_at.is_(None))
    connection.execute(update(jobs).where(jobs.c.id == job_id, unfinished.exists()).values(cancelled=True))
    queued = update(tasks).where(tasks.c.job_id == job_id, tasks.c.state == State.QUEUED)
    connection.execute(queued.values(state=State.CANCELLED, finished_at=time.time()))


def describe(connection: Connection, job_id: str) -> Job:
    job = find(connection, job_id)
    rows = connection.execute(
        select(
            tasks,
            kernels.c.kernel_json,
            func.count(trials.c.id).label("trials"),
            func.count(case((trials.c.outcome != Outcome.PASSED, 1))).label("failed_trials"),
            func.min(trials.c.time_us).label("best_time_us"),
        )
        .select_from(tasks.outerjoin(kernels).outerjoin(trials))
        .where(tasks.c.job_id == job_id)
        .group_by(tasks.c.id, kernels.c.id)
        .order_by(tasks.c.position)
    ).all()
    ends = [row.finished_at for row in rows]
    waiting = None
    if any(row.state == State.QUEUED for row in rows) and not fleet.takers(
        fleet.workers(connection), job.pool, job.target
    ):
        waiting = (
            f"no live worker has the target {job.target}. Run `tiletune worker --server URL` on a machine with one"
        )
    return Job(
        id=job.id,
        state=State.CANCELLED if job.cancelled else _state([row.state for row in rows]),
        pool=job.pool,
        target=job.target,
        waiting=waiting,
        tasks=[TaskStatus(**row._asdict(), problem=Problem.model_validate_json(row.problem_json)) for row in rows],
        results=[Kernel.model_validate_json(row.kernel_json) for row in rows if row.kernel_json],
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        finished_at=datetime.fromtimestamp(max(ends), UTC) if all(ends) else None,
    )


def find(connection: Connection, job_id: str) -> Row[Any]:
    job = connection.execute(select(jobs).where(jobs.c.id == job_id)).one_or_none()
    if job is None:
        raise NotFound(f"there is no job {job_id!r:.42}")
    return job


def recent(connection: Connection, count: int) -> list[Job]:
    ids = connection.scalars(select(jobs.c.id).order_by(jobs.c.created_at.desc()).limit(count)).all()
    return [describe(connection, job_id) for job_id in ids]


def list_trials(connection: Connection, job_id: str, paging: Paging) -> Page[ListedTrial]:
    find(connection, job_id)
    query = select(trials.c.id, trials.c.trial_json, tasks.c.position).join(tasks).where(tasks.c.job_id == job_id)
    rows, after = paging.fetch(connection, query, trials.c.id)
    items = [ListedTrial(**dict(Trial.model_validate_json(row.trial_json)), problem_index=row.position) for row in rows]
    return Page[ListedTrial](items=items, next=after)


def _state(task_states: Sequence[str]) -> State:
    states = set(task_states)
    if states == {State.QUEUED}:
        return State.QUEUED
    if states & {State.QUEUED, State.RUNNING}:
        return State.RUNNING
    return State.FAILED if State.FAILED in states else State.SUCCEEDED
