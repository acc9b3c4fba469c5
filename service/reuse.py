"""Resubmission: a tuned problem is answered at once, and more search continues from the stored trials."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, and_, insert, literal, select

from tiletune.client.wire import Evidence, JobRequest, State
from tiletune.kernels.targets import Target
from tiletune.service.tables import best, kernels, tasks, trials

_OF_TABLE = kernels.alias()
_STANDS = and_(
    kernels.c.withdrawal_id.is_(None),
    ~select(_OF_TABLE.c.id).where(_OF_TABLE.c.table_id == tasks.c.table_id, _OF_TABLE.c.withdrawal_id > 0).exists(),
)
_RESULTS = tasks.join(kernels, tasks.c.kernel_id == kernels.c.id)
_SAME_TITLE = and_(*(best.c[name] == kernels.c[name] for name in ("problem_key", "pool", "target")))


class Result(NamedTuple):
    kernel_id: int | None = None
    table_id: int | None = None
    message: str | None = None


def search_keys(request: JobRequest, target: Target) -> list[str]:
    """For each problem, all that decides what is searched, and how."""
    pins = (request.intrinsic or "").strip().lower(), request.schedule or {}
    options = json.dumps([target.pool, target.name, *pins, request.sampler], sort_keys=True)
    texts = (f"{entry.problem.key} {entry.m_range or ''} {options}" for entry in request.problems)
    return [hashlib.sha256(text.encode()).hexdigest()[:32] for text in texts]


def results(connection: Connection, request: JobRequest, keys: Sequence[str], needs_device: bool) -> dict[str, Result]:
    """Of the problems that need no more search, by search key."""
    if request.budget_s and not request.trials:
        return {}
    columns = (
        tasks.c.search_key,
        tasks.c.depth,
        tasks.c.kernel_id,
        tasks.c.table_id,
        tasks.c.message,
        kernels.c.evidence,
    )
    query = select(*columns, best.c.kernel_id.label("best_id")).select_from(_RESULTS.outerjoin(best, _SAME_TITLE))
    query = query.where(tasks.c.search_key.in_(keys), tasks.c.state == State.SUCCEEDED, _STANDS)
    if needs_device:
        query = query.where(~tasks.c.emulated)
    rows = sorted(connection.execute(query.order_by(tasks.c.id)), key=lambda row: row.evidence == Evidence.MEASURED)
    content = {row.search_key for row in rows if row.depth >= (request.trials or 0)}
    pinned = request.intrinsic or request.schedule
    return {
        row.search_key: Result(
            row.kernel_id if pinned or row.table_id else row.best_id or row.kernel_id,
            row.table_id,
            row.message if row.table_id else None,
        )
        for row in rows
        if row.search_key in content
    }


def inherit_trials(connection: Connection, task: Row[Any], emulated: bool) -> bool:
    """Starts a task with the trials of the longest search like it that gave a result, a cancelled one included."""
    like = (
        select(tasks.c.id)
        .select_from(_RESULTS)
        .where(tasks.c.search_key == task.search_key, tasks.c.emulated == emulated, _STANDS)
    )
    earlier = connection.scalar(like.order_by(tasks.c.trials.desc(), tasks.c.id.desc()).limit(1))
    if earlier:
        copies = select(literal(task.id, tasks.c.id.type), *list(trials.c)[1:]).where(trials.c.task_id == earlier)
        connection.execute(insert(trials).from_select(trials.c.keys(), copies))
    return earlier is not None
