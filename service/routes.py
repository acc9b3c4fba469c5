"""Jobs and the fleet. Handlers open their own connections: one held by a dependency can starve the thread pool."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse

from tiletune.client.errors import Unreachable
from tiletune.client.wire import (
    IDEMPOTENCY_KEY,
    IntrinsicEntry,
    Job,
    JobRequest,
    JobSummary,
    ListedTrial,
    Name,
    Page,
    Queue,
    Role,
    SpelledPool,
    Worker,
)
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.targets import find_target
from tiletune.service import backlog, fleet, jobs
from tiletune.service.access import Submitter, needs
from tiletune.service.context import Context, Targets
from tiletune.service.paging import Paging

_POLL_S, _POLL_S_PER_TASK = 0.05, 0.001

router = APIRouter(prefix="/v1", tags=["jobs"])
PageQuery = Annotated[Paging, Query()]
IdempotencyKey = Annotated[
    str | None, Header(pattern=IDEMPOTENCY_KEY, description="Sending the same job with it again returns the first.")
]


@router.post("/jobs", status_code=202, responses={429: {"description": "The queue is full."}})
def submit_job(
    request: JobRequest,
    service: Context,
    targets: Targets,
    holder: Submitter,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queues one task for each problem, or none at all."""
    target = find_target(request.target, request.pool, targets)
    request.check(target)
    with service.database.writing() as connection:
        job_id = jobs.submitted_before(connection, request, idempotency_key)
        if job_id is None:
            backlog.check_room(connection, len(request.problems), service.settings.max_queued)
            needs_device = fleet.has_device(connection, target, service.dispatcher.broker)
            job_id = jobs.create(connection, request, target, holder.name, idempotency_key, needs_device)
        job = jobs.describe(connection, job_id)
    service.dispatcher.nudge(new_job=job_id)
    response.headers["Location"] = f"/v1/jobs/{job_id}"
    return job


@router.get("/jobs")
def list_jobs(query: Annotated[jobs.JobQuery, Query()], service: Context) -> Page[JobSummary]:
    """Newest first."""
    with service.database.reading() as connection:
        return jobs.summaries(connection, query)


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: Context) -> Job:
    with service.database.reading() as connection:
        return jobs.describe(connection, job_id)


@router.delete("/jobs/{job_id}", dependencies=[needs(Role.SUBMIT)])
def cancel_job(job_id: str, service: Context) -> Job:
    """Keeps what was found. A running search first stores its best: `finished_at` is set once it has."""
    with service.database.writing() as connection:
        jobs.cancel(connection, job_id)
    return get_job(job_id, service)


@router.get("/jobs/{job_id}/trials")
def list_trials(job_id: str, paging: PageQuery, service: Context) -> Page[ListedTrial]:
    with service.database.reading() as connection:
        return jobs.list_trials(connection, job_id, paging)


@router.get("/jobs/{job_id}/events", response_class=EventSourceResponse)
async def watch_job(job: Annotated[Job, Depends(get_job)], service: Context) -> AsyncIterator[Job]:
    """The job as server-sent events: now, and at each change until it has finished."""
    yield job
    while not job.finished_at:
        await asyncio.sleep(_POLL_S + _POLL_S_PER_TASK * len(job.tasks))
        with contextlib.suppress(Unreachable):  # the job outlasts a restart of the database
            if (latest := await run_in_threadpool(get_job, job.id, service)) != job:
                job = latest
                yield job


@router.get("/queues")
def list_queues(service: Context) -> Page[Queue]:
    """Every GPU model that has work or a live worker."""
    with service.database.reading() as connection:
        return Page[Queue](items=backlog.queues(connection), next=None)


@router.get("/intrinsics")
def list_intrinsics(
    targets: Targets, target: Name | None = None, pool: SpelledPool | None = None
) -> Page[IntrinsicEntry]:
    records = intrinsics_of(find_target(target, pool, targets)) if target or pool else INTRINSICS.values()
    return Page[IntrinsicEntry](items=[IntrinsicEntry.of(record) for record in records], next=None)


@router.get("/workers")
def list_workers(paging: PageQuery, service: Context) -> Page[Worker]:
    with service.database.reading() as connection:
        workers = fleet.describe(connection)
    end = (paging.after or 0) + paging.limit
    return Page[Worker](items=workers[paging.after : end], next=end if end < len(workers) else None)
