"""The public API. Handlers open their own connections: one held by a dependency can starve the thread pool."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, Header, Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.sse import EventSourceResponse

from tiletune.client.wire import (
    IntrinsicEntry,
    Job,
    JobRequest,
    Kernel,
    ListedTrial,
    Name,
    Page,
    Sha256,
    SpelledPool,
    Worker,
)
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import find_target, matching_targets
from tiletune.service import catalogue, fleet, jobs
from tiletune.service.context import Context
from tiletune.service.paging import Paging

_POLL_S, _POLL_S_PER_TASK = 0.05, 0.001

router = APIRouter(prefix="/v1")
PageQuery = Annotated[Paging, Query()]


class BestQuery(Problem):
    target: Name | None = None
    pool: SpelledPool | None = None
    allow_emulated: bool = False

    @property
    def problem(self) -> Problem:
        return Problem.model_construct(**{name: getattr(self, name) for name in Problem.model_fields})


@router.post("/jobs", status_code=202)
def submit_job(request: JobRequest, service: Context, response: Response) -> Job:
    """Queues one task for each problem, or none at all."""
    with service.database.writing() as connection:
        target = find_target(request.target, request.pool, fleet.targets(connection, service.local_targets))
        request.check(target)
        job = jobs.describe(connection, jobs.create(connection, request, target))
    service.dispatcher.nudge(new_job=job.id)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@router.get("/jobs/{job_id}")
def get_job(job_id: str, service: Context) -> Job:
    with service.database.reading() as connection:
        return jobs.describe(connection, job_id)


@router.delete("/jobs/{job_id}")
def cancel_job(job_id: str, service: Context) -> Job:
    """Keeps what was found. A running search first stores its best: `finished_at` is set once it has."""
    with service.database.writing() as connection:
        jobs.cancel(connection, job_id)
        return jobs.describe(connection, job_id)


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
        if (latest := await run_in_threadpool(get_job, job.id, service)) != job:
            job = latest
            yield job


@router.get("/kernels/best", response_model=Kernel)
def best_kernel(
    query: Annotated[BestQuery, Query()], service: Context, if_none_match: Annotated[str, Header()] = ""
) -> Response:
    """An emulated kernel is served only with `allow_emulated`."""
    with service.database.reading() as connection:
        targets = matching_targets(query.target, query.pool, fleet.targets(connection, service.local_targets))
        wanted = targets if query.target else targets[:1]
        body = catalogue.find_best(connection, query.problem, wanted, query.allow_emulated).encode()
    headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()[:32]}"', "Cache-Control": "no-cache"}
    if headers["ETag"] in if_none_match:
        return Response(status_code=304, headers=headers)
    return Response(body, media_type="application/json", headers=headers)


@router.get("/kernels")
def list_kernels(paging: PageQuery, service: Context) -> Page[Kernel]:
    """The best kernel of every problem and target, newest first."""
    with service.database.reading() as connection:
        return catalogue.list_best(connection, paging)


@router.get("/artifacts/{sha256}", response_class=Response)
def get_artifact(sha256: Sha256, service: Context) -> Response:
    """A kernel's binary or source."""
    with service.database.reading() as connection:
        content = catalogue.artifact(connection, sha256)
    headers = {"ETag": f'"{sha256}"', "Cache-Control": "private, max-age=31536000, immutable"}
    return Response(content, media_type="application/octet-stream", headers=headers)


@router.get("/intrinsics")
def list_intrinsics(service: Context, target: Name | None = None) -> Page[IntrinsicEntry]:
    records = list(INTRINSICS.values())
    if target:
        with service.database.reading() as connection:
            records = intrinsics_of(find_target(target, None, fleet.targets(connection, service.local_targets)))
    return Page[IntrinsicEntry](items=[IntrinsicEntry.of(record) for record in records], next=None)


@router.get("/workers")
def list_workers(paging: PageQuery, service: Context) -> Page[Worker]:
    with service.database.reading() as connection:
        workers = fleet.workers(connection)
    end = (paging.after or 0) + paging.limit
    return Page[Worker](items=workers[paging.after : end], next=end if end < len(workers) else None)
