"""Lending a task to one worker at a time, and taking its reports."""

import itertools
import json
import logging
import time
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, case, delete, func, select, update

from tiletune.client.errors import Conflict, NotFound
from tiletune.client.wire import Evidence, Outcome, State, Trial
from tiletune.client.worker_wire import (
    MAX_BINARY_BYTES,
    MAX_SOURCE_BYTES,
    Digests,
    Ending,
    Lease,
    Receipt,
    Report,
    Winner,
)
from tiletune.client.workload import Entry
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.service import budgets, catalogue, coverage, fleet, jobs, ranges, reuse, tables, withdrawing
from tiletune.service.database import upsert
from tiletune.service.tables import tasks, trials

_MAX_EXPIRIES = 3
_MAX_MESSAGE = 10_000
_THIS_TASK = tasks.c.id == bindparam("task")
_TASK, _UPDATE = select(tasks).where(_THIS_TASK), update(tasks).where(_THIS_TASK)
# It locks the row, so the lease cannot be taken back before the report's trials are in.
_RENEW = _UPDATE.where(tasks.c.epoch == bindparam("held"), tasks.c.state == State.RUNNING).returning(tasks.c.job_id)
_CANCELLED = select(tables.jobs.c.cancelled).where(tables.jobs.c.id == bindparam("job"))
_PROGRESS = select(
    func.count().label("trials"),
    func.count(case((trials.c.outcome != Outcome.PASSED, 1))).label("failed_trials"),
    func.min(trials.c.time_us).label("best_time_us"),
).where(trials.c.task_id == bindparam("task"))
_ON_DEVICE = select(tasks.c.id).where(
    tasks.c.state == State.RUNNING, tasks.c.device_uuid == bindparam("uuid"), ~_THIS_TASK
)

log = logging.getLogger(__name__)


def grant(connection: Connection, task_id: int, worker_id: str, lease_s: float, broker: str | None = None) -> int:
    """Returns the lease's epoch. A worker that never got the reply may ask again."""
    task, job = _find(connection, task_id)
    if task.state != State.QUEUED and (task.state, task.worker_id) != (State.RUNNING, worker_id):
        raise Conflict(f"task {task_id} is {task.state}")
    takers = fleet.takers(fleet.members(connection, broker), job.pool, job.target, job.needs_device)
    worker = next((member for member in takers if member.id == worker_id), None)
    if worker is None:
        raise Conflict(f"task {task_id} is not for this worker")
    if worker.device_uuid and connection.scalar(_ON_DEVICE, {"uuid": worker.device_uuid, "task": task_id}):
        raise Conflict("another task is being timed on this worker's GPU")
    emulated = worker.target is None
    if not emulated and not job.needs_device:
        connection.execute(update(tables.jobs).where(tables.jobs.c.id == job.id).values(needs_device=True))
    if task.trials and task.emulated != emulated:  # timings cannot continue an emulated search
        connection.execute(delete(trials).where(trials.c.task_id == task_id))
        _count_trials(connection, task_id)
    if (not task.trials or task.emulated != emulated) and reuse.inherit_trials(connection, task, emulated):
        _count_trials(connection, task_id)
    holder: dict[str, object] = {"worker_id": worker_id, "device_uuid": worker.device_uuid, "emulated": emulated}
    holder["ends_at"] = budgets.allot(
        connection, task, job, len({each.device_uuid or each.id for each in takers}), emulated
    )
    _move(connection, task, job, State.RUNNING, epoch=task.epoch + 1, lease_until=time.time() + lease_s, **holder)
    return int(task.epoch) + 1


def terms(connection: Connection, task_id: int, epoch: int, lease_s: float) -> Lease:
    """All that the worker needs. It is gathered after the grant, so that no other write waits for it."""
    task, job = _find(connection, task_id)
    entry, target = _entry(task), Target.model_validate_json(job.target_json)
    problem, options = entry.problem, json.loads(job.options_json)
    earlier = select(trials.c.trial_json).where(trials.c.task_id == task_id).order_by(trials.c.number)
    incumbent = None if entry.m_range else catalogue.best_of(connection, problem, target)
    return Lease(
        task_id=task_id,
        epoch=epoch,
        lease_s=lease_s,
        problem=problem,
        m_range=entry.m_range,
        target=fleet.device_of(connection, task.worker_id) or target,
        **{name: options[name] for name in ("intrinsic", "schedule", "trials", "sampler")},
        budget_s=budgets.left_s(task),
        earlier_trials=[Trial.model_validate_json(text) for text in connection.scalars(earlier)],
        warm_starts=catalogue.warm_starts(connection, problem, target),
        incumbent=incumbent if incumbent and incumbent.evidence == Evidence.MEASURED else None,
        standing=coverage.standing(connection, entry, target) if entry.m_range and not _pins(options) else [],
        withdrawn=withdrawing.barred(connection, problem, target, any_m=entry.m_range is not None),
    )


def accept(connection: Connection, task_id: int, report: Report, lease_s: float) -> Receipt:
    """A report with an ending needs the write lock."""
    renewal = {"held": report.epoch, "lease_until": time.time() + lease_s, "planned_trials": report.planned_trials}
    job_id = connection.scalar(_RENEW, {"task": task_id, **renewal})
    if job_id is None:
        task, job = _find(connection, task_id)
        if report.ending and task.finished_at and task.epoch == report.epoch:  # the first receipt was lost
            return Receipt(cancelled=job.cancelled)
        raise Conflict(f"lease {report.epoch} on task {task_id} has ended")
    if report.trials:
        rows = {
            t.number: {
                "task_id": task_id,
                "number": t.number,
                "outcome": t.outcome,
                "time_us": None if t.m else t.time_us,  # times at different M do not compare
                "trial_json": t.model_dump_json(),
            }
            for t in report.trials
        }
        upsert(connection, trials, list(rows.values()))
        _count_trials(connection, task_id)
    if report.ending:
        task, job = _find(connection, task_id)
        _check_upload(task, report.ending, report)
        _finish(connection, task, job, report.ending)
    return Receipt(cancelled=connection.scalar(_CANCELLED, {"job": job_id}))


def expire(connection: Connection) -> int:
    """Returns how many leases had run out."""
    return _take_back(connection, tasks.c.lease_until < time.time(), expired=True)


def release(connection: Connection, worker_id: str) -> None:
    _take_back(connection, tasks.c.worker_id == worker_id, expired=False)


def _take_back(connection: Connection, which: ColumnElement[bool], expired: bool) -> int:
    held = connection.execute(select(tasks).where(tasks.c.state == State.RUNNING, which).with_for_update()).all()
    for task in held:
        job, expiries = jobs.find(connection, task.job_id), task.expiries + expired
        connection.execute(_UPDATE, {"task": task.id, "epoch": task.epoch + 1, "expiries": expiries})
        if expired:
            log.warning("lease expired", extra={"job": job.id, "task": task.id, "worker": task.worker_id})
        if job.cancelled:
            _finish(connection, task, job, Ending())
        elif expiries >= _MAX_EXPIRIES:
            _finish(connection, task, job, Ending(message=f"{expiries} workers died or stalled while tuning it"))
        else:
            _move(connection, task, job, State.QUEUED)
    return len(held)


def _check_upload(task: Row[Any], ending: Ending, report: Report) -> None:
    if ending.winner if task.m_range else ending.covering:
        raise Refusal("ending", "a range takes a covering, and a single M a winner")
    if ending.covering:
        ranges.check(_entry(task), ending.covering, task.emulated)
    sent: Sequence[Digests | None] = report.covering_digests if ending.covering else [report.digests]
    for winner, digests in zip(ending.winners, itertools.chain(sent, itertools.repeat(None)), strict=False):
        _check_winner(task, winner, digests)


def _check_winner(task: Row[Any], winner: Winner, digests: Digests | None) -> None:
    sizes = {
        "binary": (len(winner.binary), MAX_BINARY_BYTES),
        "source": (len(winner.source.encode()), MAX_SOURCE_BYTES),
    }
    for name, (size, limit) in sizes.items():
        if not 0 < size <= limit:
            raise Refusal(f"ending.winner.{name}", f"has {size} bytes; it may have from 1 to {limit}")
    if digests != Digests.of(winner):
        raise Refusal("digests", "are not the SHA-256 of the binary and the source that arrived")
    if (winner.finding.evidence == Evidence.EMULATED) != task.emulated:
        holder = "an emulator" if task.emulated else "a GPU"
        raise Refusal("ending.winner.finding.evidence", f"cannot be {winner.finding.evidence}: {holder} has the lease")


def _finish(connection: Connection, task: Row[Any], job: Row[Any], ending: Ending) -> None:
    entry, target, options = _entry(task), Target.model_validate_json(job.target_json), json.loads(job.options_json)
    problem, notes = entry.problem, [ending.message]
    kernel_id = table_id = None
    depth = max(task.trials, 0 if options["budget_s"] else options["trials"] or 0)
    if covering := ending.covering:
        barred = withdrawing.barred(connection, problem, target, any_m=True)
        if any(Digests.of(winner).binary_sha256 in barred for winner in covering.winners):
            notes.append("one of its kernels was withdrawn meanwhile. Submit it again")
        else:
            table, depth = ranges.store(connection, entry, target, covering, _pins(options)), covering.depth
            table_id, kernel_id = table.id, next(span.kernel_id for span in table.spans if problem.m in span)
    elif winner := ending.winner:
        title = catalogue.Title(problem.key, job.pool, job.target)
        if objection := withdrawing.objection(connection, title, Digests.of(winner).binary_sha256):
            own, best = None, catalogue.best_of(connection, problem, target)
            notes.append(objection)
        else:
            own, best = catalogue.store(connection, problem, target, winner)
        result = own if _pins(options) else best
        kernel_id = result.id if result else None
    state = State.CANCELLED if job.cancelled else State.SUCCEEDED if kernel_id else State.FAILED
    message = "; ".join(filter(None, notes))[:_MAX_MESSAGE].replace("\0", "\ufffd") or None
    result_ids = {"kernel_id": kernel_id, "table_id": table_id}
    _move(connection, task, job, state, **result_ids, depth=depth, message=message, finished_at=time.time())


def _entry(task: Row[Any]) -> Entry:
    return Entry(problem=Problem.model_validate_json(task.problem_json), m_range=task.m_range)


def _pins(options: dict[str, Any]) -> bool:
    return bool(options["intrinsic"] or options["schedule"])


def _move(connection: Connection, task: Row[Any], job: Row[Any], state: State, **values: object) -> None:
    connection.execute(_UPDATE, {"task": task.id, "state": state, **values})
    jobs.settle(connection, job)
    facts = {"job": job.id, "task": task.id, "worker": values.get("worker_id", task.worker_id)}
    log.info(f"task {state}", extra=facts | {"kernel": values.get("kernel_id"), "reason": values.get("message")})


def _count_trials(connection: Connection, task_id: int) -> None:
    connection.execute(_UPDATE, {"task": task_id, **connection.execute(_PROGRESS, {"task": task_id}).one()._asdict()})


def _find(connection: Connection, task_id: int) -> tuple[Row[Any], Row[Any]]:
    task = connection.execute(_TASK, {"task": task_id}).one_or_none()
    if task is None:
        raise NotFound(f"there is no task {task_id}")
    return task, jobs.find(connection, task.job_id)
