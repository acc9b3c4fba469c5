"""The list of jobs, one job as it runs, and one trial."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, NamedTuple

from fastapi import Path, Query, Request
from fastapi.responses import HTMLResponse
from sqlalchemy import Connection, Row, case, func, select

from tiletune.client.errors import NotFound
from tiletune.client.wire import MAX_TRIALS, Outcome, State, Trial
from tiletune.client.workload import Entry
from tiletune.kernels.formula import cdiv
from tiletune.kernels.problem import Problem
from tiletune.kernels.space import generate
from tiletune.kernels.targets import Pool, Target
from tiletune.service import catalogue, fleet, jobs
from tiletune.service.context import Context
from tiletune.service.dashboard import against_m, charts, importances, listings
from tiletune.service.dashboard.fleet_page import why_waiting
from tiletune.service.dashboard.pages import ROWS, PageNumber, Pager, page_router, render
from tiletune.service.dashboard.rows import KernelRow, kernel_rows
from tiletune.service.tables import tasks, trials

_PROBLEM_ROWS = 12
Place = Annotated[int, Path(ge=1, le=1 << 20)]  # pages count problems and trials from 1

router = page_router()


class Search(NamedTuple):
    """One of a job's problems."""

    number: int
    entry: Entry
    task: Row[Any]
    kernel: KernelRow | None

    def problem_at(self, m: int | None) -> Problem:
        return self.entry.problem.resized(m=m) if m else self.entry.problem


@router.get("/jobs")
def all_jobs(
    request: Request,
    service: Context,
    state: State | None = None,
    after: Annotated[int | None, Query(ge=0, lt=1 << 63)] = None,
) -> HTMLResponse:
    with service.database.reading() as connection:
        page = jobs.summaries(connection, jobs.JobQuery(state=state, after=after, limit=ROWS))
    return render(request, "jobs.html", page=page, state=state, after=after, states=list(State), entry=Entry)


@router.get("/jobs/{job_id}")
def one_job(
    job_id: str,
    request: Request,
    service: Context,
    problem: Annotated[int | None, Query(ge=1)] = None,
    m: int | None = None,
    outcome: Outcome | None = None,
    page: PageNumber = 1,
) -> HTMLResponse:
    """It shows the search of `problem`: by default the one that is running. A range has one search for each `m`."""
    with service.database.reading() as connection:
        job = jobs.find(connection, job_id)
        number = problem or _running(connection, job) or 1
        problems = Pager(cdiv(number, _PROBLEM_ROWS), job.problems, _PROBLEM_ROWS)
        searches = _searches(connection, job, problems.start + 1, problems.stop)
        (chosen,) = _searches(connection, job, number, number)
        tried = _trials(connection, chosen)
        timed_at = sorted({trial.m for trial in tried if trial.m and trial.time_us})
        m = m if m in timed_at else _foremost_m(chosen, tried)
        members = fleet.members(connection)
        progress = {
            "done": _done(connection, job),
            "outcomes": _outcomes(connection, job),
            "waiting": job.queued_tasks and why_waiting(connection, job, members, fleet.idle(connection, members)),
            "chart": charts.search([t for t in tried if t.m == m], _vendor_line(connection, job, chosen, m)),
            "ranged": chosen.task.table_id and against_m.of_table(connection, chosen.task.table_id),
        }
    listed = [trial for trial in tried if outcome in (None, trial.outcome)]
    pager = Pager(page, len(listed))
    return render(
        request,
        "job.html",
        **progress,
        job=job,
        m=m,
        timed_at=timed_at,
        budget_left_s=job.deadline and max(0, job.deadline - time.time()),
        options=json.loads(job.options_json),
        library=Pool(job.pool).vendor_library,
        created_at=datetime.fromtimestamp(job.created_at, UTC),
        problems=problems,
        searches=searches,
        chosen=chosen,
        kinds=Counter(trial.outcome for trial in tried),
        outcome=outcome,
        trials=listed[pager.start : pager.stop],
        pager=pager,
    )


@router.get("/jobs/{job_id}/problems/{problem}/importances")
def factor_importances(
    job_id: str, problem: Place, request: Request, service: Context, m: int | None = None
) -> HTMLResponse:
    """Part of the job's page."""
    with service.database.reading() as connection:
        (search,) = _searches(connection, jobs.find(connection, job_id), problem, problem)
        tried = [trial for trial in _trials(connection, search) if trial.m == m]
    return render(request, "importances.html", factors=importances.importances(tried), needed=importances.MIN_TRIALS)


@router.get("/jobs/{job_id}/problems/{problem}/trials/{number}")
def one_trial(job_id: str, problem: Place, number: Place, request: Request, service: Context) -> HTMLResponse:
    with service.database.reading() as connection:
        job = jobs.find(connection, job_id)
        (search,) = _searches(connection, job, problem, problem)
        found = _trials(connection, search, number - 1, number - 1)
    if not found:
        raise NotFound(f"{search.entry} has no trial {number} in this job")
    tried_at = search.problem_at(found[0].m)
    code = listings.highlighted(generate(tried_at, found[0].schedule).source, listings.language_of(Pool(job.pool)))
    return render(request, "trial.html", job=job, search=search, problem=tried_at, trial=found[0], code=code)


def _searches(connection: Connection, job: Row[Any], first: int, last: int) -> list[Search]:
    if last > job.problems:
        raise NotFound(f"this job has no problem {last}: it has {job.problems}")
    before = job.first_task_id - 1
    rows = connection.execute(
        select(tasks).where(tasks.c.id.between(before + first, before + last)).order_by(tasks.c.id)
    ).all()
    kernels = {
        kernel.id: kernel for kernel in kernel_rows(connection, [row.kernel_id for row in rows if row.kernel_id])
    }
    return [
        Search(
            row.id - before,
            Entry(problem=Problem.model_validate_json(row.problem_json), m_range=row.m_range),
            row,
            kernels.get(row.kernel_id),
        )
        for row in rows
    ]


def _trials(connection: Connection, search: Search, first: int = 0, last: int = MAX_TRIALS) -> Sequence[Trial]:
    query = select(trials.c.trial_json).where(trials.c.task_id == search.task.id, trials.c.number.between(first, last))
    return [Trial.model_validate_json(text) for text in connection.scalars(query.order_by(trials.c.number))]


def _foremost_m(search: Search, tried: Sequence[Trial]) -> int | None:
    """Of a range: the M that is being timed, or once it has ended, the one with the most trials."""
    values = [trial.m for trial in tried if trial.m and trial.time_us]
    if not values:
        return None
    return Counter(values).most_common(1)[0][0] if search.task.finished_at else values[-1]


def _running(connection: Connection, job: Row[Any]) -> int | None:
    task_id = connection.scalar(
        select(func.min(tasks.c.id)).where(tasks.c.state == State.RUNNING, tasks.c.job_id == job.id)
    )
    return int(task_id - job.first_task_id + 1) if task_id else None


def _done(connection: Connection, job: Row[Any]) -> float:
    """From 0 to 1. A search that only its budget ends counts once it has ended."""
    share = case((tasks.c.planned_trials > 0, tasks.c.trials / tasks.c.planned_trials), else_=0)
    running = connection.scalar(select(func.sum(share)).where(tasks.c.state == State.RUNNING, tasks.c.job_id == job.id))
    return float(job.problems - job.queued_tasks - job.running_tasks + (running or 0)) / int(job.problems)


def _outcomes(connection: Connection, job: Row[Any]) -> dict[str, int]:
    """It reads only the trials of the tasks that had a failure."""
    own = tasks.c.id.between(job.first_task_id, job.first_task_id + job.problems - 1)
    passed = connection.scalar(select(func.sum(tasks.c.trials - tasks.c.failed_trials)).where(own))
    failed = select(trials.c.outcome, func.count()).where(
        trials.c.task_id.in_(select(tasks.c.id).where(own, tasks.c.failed_trials > 0)),
        trials.c.outcome != Outcome.PASSED,
    )
    kinds = dict(connection.execute(failed.group_by(trials.c.outcome).order_by(trials.c.outcome)).all())
    return kinds | {Outcome.PASSED: passed or 0}


def _vendor_line(connection: Connection, job: Row[Any], search: Search, m: int | None) -> tuple[str, float] | None:
    """The library is raced as a search ends. Until then, its time beside the stored best stands in."""
    own = None if search.entry.m_range else search.kernel
    rival = own or catalogue.best_of(connection, search.problem_at(m), Target.model_validate_json(job.target_json))
    if not (rival and rival.vendor_time_us):
        return None
    earlier = rival.created_at.timestamp() < job.created_at
    return f"{rival.pool.vendor_library}{' in an earlier job' * earlier}", rival.vendor_time_us
