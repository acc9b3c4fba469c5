"""Jobs: accepting, describing and cancelling them."""

import hashlib
import logging
import time
import uuid
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, insert, select, tuple_, update

from tiletune.client.errors import Conflict, NotFound
from tiletune.client.wire import Job, JobRequest, JobSummary, Kernel, ListedTrial, Page, State, TaskStatus, Trial
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.service import backlog, budgets, fleet, ranges, reuse
from tiletune.service.database import next_id
from tiletune.service.paging import Paging
from tiletune.service.tables import jobs, kernels, tasks, trials

_TRIAL_PLACES = 1 << 20  # a trial's cursor is its problem's index times this, plus its number
_BY_ID = select(jobs).where(jobs.c.id == bindparam("job"))
_UPDATE = update(jobs).where(jobs.c.id == bindparam("job"))
_TALLY = (
    select(tasks.c.state, func.count().label("tasks"), func.sum(tasks.c.trials).label("trials"))
    .where(tasks.c.id.between(bindparam("first"), bindparam("last")))
    .group_by(tasks.c.state)
)

log = logging.getLogger(__name__)


class JobQuery(Paging):
    state: State | None = Field(default=None, description="Only the jobs in this state.")


def create(
    connection: Connection,
    request: JobRequest,
    target: Target,
    by: str | None = None,
    key: str | None = None,
    needs_device: bool = False,
) -> str:
    job_id, first = uuid.uuid4().hex, next_id(connection, tasks)
    job = {
        "id": job_id,
        "first_task_id": first,
        "problems": len(request.problems),
        "pool": target.pool,
        "target": target.name,
        "target_json": target.model_dump_json(),
        "options_json": request.model_dump_json(exclude={"problems"}),
        "priority": request.priority,
        "submitted_by": by,
        "idempotency_key": key,
        "request_sha256": key and _digest(request),
        "needs_device": needs_device,
        "cancelled": False,
        "state": State.QUEUED,
        **{f"{state}_tasks": len(request.problems) if state == State.QUEUED else 0 for state in State},
        "settled_trials": 0,
        "created_at": time.time(),
    }
    connection.execute(insert(jobs), job)
    keys = reuse.search_keys(request, target)
    results = reuse.results(connection, request, keys, needs_device)
    rows = [
        {
            "id": index,
            "problem_json": entry.problem.model_dump_json(),
            "m_range": entry.m_range and str(entry.m_range),
            "calls": entry.count,
            "weight": budgets.weight(entry, target) if request.budget_s else 0,
            "search_key": None if result else search_key,
            "state": State.SUCCEEDED if result else State.QUEUED,
            "finished_at": job["created_at"] if result else None,
            **(result or reuse.Result())._asdict(),
        }
        for index, (entry, search_key) in enumerate(zip(request.problems, keys, strict=True), first)
        for result in [results.get(search_key)]
    ]
    connection.execute(insert(tasks).values(job_id=job_id, epoch=0, expiries=0, trials=0, failed_trials=0), rows)
    if results:
        settle(connection, find(connection, job_id))
    log.info("job accepted", extra={"job": job_id, "target": target.name, "problems": job["problems"], "by": by})
    return job_id


def submitted_before(connection: Connection, request: JobRequest, key: str | None) -> str | None:
    job = connection.execute(select(jobs).where(jobs.c.idempotency_key == key)).first() if key else None
    if job and job.request_sha256 != _digest(request):
        raise Conflict(f"this Idempotency-Key belongs to job {job.id}, which asked for something else. Use a new key")
    return job.id if job else None


def cancel(connection: Connection, job_id: str) -> None:
    """Running tasks hear of it at their next report, and end with what they have. A finished job stays as it is."""
    if (job := find(connection, job_id)).finished_at is None:
        connection.execute(_UPDATE, {"job": job_id, "cancelled": True})
        queued = update(tasks).where(_tasks_of(job), tasks.c.state == State.QUEUED)
        connection.execute(queued.values(state=State.CANCELLED, finished_at=time.time()))
        settle(connection, find(connection, job_id))


def settle(connection: Connection, job: Row[Any]) -> None:
    """Follows any change in the state of a job's task."""
    tally = connection.execute(_TALLY, {"first": job.first_task_id, "last": job.first_task_id + job.problems - 1}).all()
    counts = {row.state: row.tasks for row in tally}
    unfinished = counts.keys() & {State.QUEUED, State.RUNNING}
    if job.cancelled:
        state = State.CANCELLED
    elif unfinished:
        state = State.QUEUED if counts.keys() == {State.QUEUED} else State.RUNNING
    else:
        state = State.FAILED if State.FAILED in counts else State.SUCCEEDED
    values = {
        "state": state,
        "finished_at": None if unfinished else time.time(),
        "idle_since": None if State.RUNNING in counts else time.time(),
        "settled_trials": sum(row.trials for row in tally if row.state != State.RUNNING),
        **{f"{each}_tasks": counts.get(each, 0) for each in State},
    }
    connection.execute(_UPDATE, {"job": job.id, **values})


def describe(connection: Connection, job_id: str) -> Job:
    job = find(connection, job_id)
    query = select(tasks, kernels.c.kernel_json).outerjoin(kernels).where(_tasks_of(job)).order_by(tasks.c.id)
    rows = connection.execute(query).mappings().all()
    waiting = None
    if job.queued_tasks and not fleet.takers(fleet.members(connection), job.pool, job.target, job.needs_device):
        waiting = (
            f"no live worker has the target {job.target}. Run `tiletune worker --server URL` on a machine with one"
        )
    tables = ranges.with_kernels(connection, [row["table_id"] for row in rows if row["table_id"]])
    results: list[Kernel] = []
    for row in rows:
        if row["table_id"]:
            results += tables[row["table_id"]][1]
        elif row["kernel_json"]:
            results.append(Kernel.model_validate_json(row["kernel_json"]))
    return Job(
        **job._asdict(),
        queue_position=backlog.position(connection, job),
        waiting=waiting,
        tasks=[
            TaskStatus(
                **row,
                problem=Problem.model_validate_json(row["problem_json"]),
                count=row["calls"],
                reused=row["search_key"] is None,
            )
            for row in rows
        ],
        results=results,
        tables=[table for table, _ in tables.values()],
    )


def find(connection: Connection, job_id: str) -> Row[Any]:
    job = connection.execute(_BY_ID, {"job": job_id}).one_or_none()
    if job is None:
        raise NotFound(f"there is no job {job_id!r:.42}")
    return job


def summaries(connection: Connection, query: JobQuery) -> Page[JobSummary]:
    matching = select(jobs, tasks.c.problem_json, tasks.c.m_range.label("first_m_range")).join(
        tasks, tasks.c.id == jobs.c.first_task_id
    )
    if query.state:
        matching = matching.where(jobs.c.state == query.state)
    rows, after = query.fetch(connection, matching, jobs.c.first_task_id, newest_first=True)
    running = select(tasks.c.job_id, func.sum(tasks.c.trials)).where(tasks.c.state == State.RUNNING)
    unsettled = dict(connection.execute(running.group_by(tasks.c.job_id)).all())
    items = [
        JobSummary(
            **job,
            first_problem=Problem.model_validate_json(job["problem_json"]),
            tasks={state: job[f"{state}_tasks"] for state in State},
            trials=job["settled_trials"] + unsettled.get(job["id"], 0),
        )
        for job in (row._asdict() for row in rows)
    ]
    return Page[JobSummary](items=items, next=after)


def list_trials(connection: Connection, job_id: str, paging: Paging) -> Page[ListedTrial]:
    """By problem, and then in the order in which they were made."""
    job = find(connection, job_id)
    index, number = (0, -1) if paging.after is None else divmod(paging.after, _TRIAL_PLACES)
    query = select(trials.c.task_id, trials.c.trial_json).where(
        tuple_(trials.c.task_id, trials.c.number) > (job.first_task_id + min(index, job.problems), number),
        trials.c.task_id < job.first_task_id + job.problems,
    )
    rows = connection.execute(query.order_by(trials.c.task_id, trials.c.number).limit(paging.limit + 1)).all()
    items = [
        ListedTrial(**Trial.model_validate_json(text).__dict__, problem_index=task_id - job.first_task_id)
        for task_id, text in rows[: paging.limit]
    ]
    after = items[-1].problem_index * _TRIAL_PLACES + items[-1].number if len(rows) > paging.limit else None
    return Page[ListedTrial](items=items, next=after)


def _tasks_of(job: Row[Any]) -> ColumnElement[bool]:
    return tasks.c.id.between(job.first_task_id, job.first_task_id + job.problems - 1)


def _digest(request: JobRequest) -> str:
    return hashlib.sha256(request.model_dump_json(exclude_defaults=True).encode()).hexdigest()
