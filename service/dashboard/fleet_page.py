"""The fleet: pools, queues, workers, and why each job waits."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection, Row, select

from tiletune.client.wording import counted
from tiletune.kernels.targets import Pool, version_text
from tiletune.service import backlog, fleet
from tiletune.service.context import Context
from tiletune.service.dashboard.pages import ROWS, page_router, render
from tiletune.service.tables import jobs

_WAITING = (
    select(jobs)
    .where(jobs.c.finished_at.is_(None), jobs.c.queued_tasks > 0)
    .order_by(jobs.c.priority.desc(), jobs.c.first_task_id)
    .limit(ROWS)
)

router = page_router()


@router.get("/fleet")
def the_fleet(request: Request, service: Context) -> HTMLResponse:
    with service.database.reading() as connection:
        workers, queues, members = fleet.describe(connection), backlog.queues(connection), fleet.members(connection)
        idle = fleet.idle(connection, members)
        waiting = [(job, *why_waiting(connection, job, members, idle)) for job in connection.execute(_WAITING).all()]
    shown = {"workers": workers, "queues": queues, "waiting": waiting, "most_waiting": ROWS}
    return render(request, "fleet.html", **shown, pools=list(Pool), version_text=version_text)


def why_waiting(
    connection: Connection, job: Row[Any], members: Sequence[fleet.Member], idle: Sequence[fleet.Member]
) -> tuple[int, bool, str]:
    """Of a job with a queued problem: its place in the queue, whether it needs a new worker, and the reason."""
    place = backlog.position(connection, job) or 1
    takers = fleet.takers(members, job.pool, job.target, job.needs_device)
    if not takers:
        emulator = " It was promised a GPU, so no emulator stands in." if job.needs_device else ""
        return place, True, f"No live {job.pool} worker has the target {job.target}.{emulator}"
    if place > 1:
        return place, False, f"{counted(place - 1, 'problem')} of older or more urgent jobs must start first."
    if not set(takers) & set(idle):
        return place, False, f"Every worker that can take it is busy ({len(takers)} in all)."
    return place, False, "A free worker is being woken. If this lasts, check that the broker is up."
