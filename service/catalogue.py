"""Stored kernels: keeping a winner, choosing the best, and finding it again."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Table, and_, bindparam, delete, insert, select

from tiletune.client.catalogue_wire import Cause
from tiletune.client.errors import NotFound
from tiletune.client.wire import Evidence, Kernel
from tiletune.client.worker_wire import Digests, Rival, Winner
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.service.database import next_id, upsert
from tiletune.service.tables import artifacts, best, kernels, promotions

_WARM_STARTS = 4
_OF_PROBLEMS = (
    select(best.c.problem_key, best.c.pool, best.c.target, best.c.evidence, kernels.c.table_id, kernels.c.kernel_json)
    .join(kernels)
    .where(best.c.problem_key.in_(bindparam("keys", expanding=True)))
)


class Best(NamedTuple):
    pool: str
    target: str
    evidence: str
    table_id: int | None
    kernel_json: str


class Title(NamedTuple):
    """What has one best kernel."""

    problem_key: str
    pool: str
    target: str

    def rows_in(self, table: Table) -> ColumnElement[bool]:
        return and_(*(table.c[name] == value for name, value in self._asdict().items()))


def store(
    connection: Connection, problem: Problem, target: Target, winner: Winner, table_id: int | None = None
) -> tuple[Kernel, Kernel]:
    """Returns the stored winner, and the problem's best kernel now."""
    digests, title = Digests.of(winner), Title(problem.key, target.pool, target.name)
    _store_artifact(connection, digests.binary_sha256, winner.binary)
    _store_artifact(connection, digests.source_sha256, winner.source.encode())
    kernel = Kernel(
        **dict(winner.finding),
        **dict(digests),
        id=next_id(connection, kernels),
        problem=problem,
        pool=target.pool,
        target=target.name,
        intrinsic=winner.finding.schedule.intrinsic,
        created_at=datetime.now(UTC),
        table_id=table_id,
    )
    row = {"id": kernel.id, "evidence": kernel.evidence, "table_id": table_id, "kernel_json": kernel.model_dump_json()}
    connection.execute(insert(kernels), row | title._asdict() | dict(digests))
    incumbent = best_of(connection, problem, target)
    cause = _why_better(kernel, incumbent, winner.rival) if incumbent else Cause.FIRST
    if cause:
        promote(connection, title, kernel, cause)
    return kernel, incumbent if incumbent and not cause else kernel


def promote(connection: Connection, title: Title, kernel: Kernel | None, cause: Cause) -> None:
    if kernel:
        upsert(connection, best, [title._asdict() | listed_facts(kernel)])
    else:
        connection.execute(delete(best).where(title.rows_in(best)))
    change = {"kernel_id": kernel and kernel.id, "cause": cause, "promoted_at": time.time()}
    connection.execute(insert(promotions), {"id": next_id(connection, promotions), **title._asdict(), **change})


def listed_facts(kernel: Kernel) -> dict[str, Any]:
    """What lists filter and sort by."""
    problem, time_us, vendor_time_us = kernel.problem, kernel.time_us, kernel.vendor_time_us
    return {
        "kernel_id": kernel.id,
        "evidence": kernel.evidence,
        "variant": variant(problem),
        "dtype": problem.dtype,
        "intrinsic": kernel.intrinsic.lower(),
        "m": problem.m,
        "n": problem.n,
        "k": problem.k,
        "time_us": time_us,
        "tflops": time_us and problem.tflops(time_us),
        "speedup": time_us and vendor_time_us and vendor_time_us / time_us,
    }


def bests_of(connection: Connection, problem_keys: Sequence[str]) -> dict[str, list[Best]]:
    """Each problem's best kernel on every target, for `choose`."""
    found: dict[str, list[Best]] = {}
    for key, *facts in connection.execute(_OF_PROBLEMS, {"keys": problem_keys}).all():
        found.setdefault(key, []).append(Best._make(facts))
    return found


def choose(bests: Sequence[Best], problem: Problem, targets: Sequence[Target], allow_emulated: bool) -> str:
    """The first kernel's JSON, from the first target that has a measured one, or else an emulated one."""
    rows = {(each.pool, each.target) for each in bests}
    found = [
        (target, each.evidence, each.kernel_json)
        for target in targets
        if (target.pool, target.name) in rows
        for each in bests
        if (each.pool, each.target) == (target.pool, target.name)
    ]
    for wanted in (Evidence.MEASURED, Evidence.EMULATED) if allow_emulated else (Evidence.MEASURED,):
        for _, evidence, text in found:
            if evidence == wanted:
                return text
    if found:
        raise NotFound(
            f"{problem} has only an emulated kernel for {found[0][0].name}, which no GPU has run. "
            "Tune it on one, or pass allow_emulated=true"
        )
    others = sorted(name if pool == targets[0].pool else f"{name} ({pool})" for pool, name in rows)
    elsewhere = f" It is tuned for: {', '.join(others)}." if others else ""
    raise NotFound(f"{problem} is not tuned for {targets[0].name}.{elsewhere} Submit it to POST /v1/jobs")


def best_of(connection: Connection, problem: Problem, target: Target) -> Kernel | None:
    title = Title(problem.key, target.pool, target.name)
    text = connection.scalar(select(kernels.c.kernel_json).join(best).where(title.rows_in(best)))
    return Kernel.model_validate_json(text) if text else None


def warm_starts(connection: Connection, problem: Problem, target: Target) -> list[Schedule]:
    """The measured winners of the problems nearest in size."""
    sizes = (best.c.m, float(problem.m)), (best.c.n, float(problem.n)), (best.c.k, float(problem.k))
    m, n, k = (column / size + size / column for column, size in sizes)
    query = select(best.c.kernel_id).where(
        best.c.pool == target.pool,
        best.c.target == target.name,
        best.c.variant == variant(problem),
        best.c.evidence == Evidence.MEASURED,
    )
    nearest = connection.scalars(query.order_by(m * n * k).limit(_WARM_STARTS)).all()
    return [Kernel.model_validate_json(text).schedule for text in texts_of(connection, nearest)]


def texts_of(connection: Connection, kernel_ids: Sequence[int]) -> list[str]:
    """The kernels' JSON, in the order of the ids."""
    rows = connection.execute(select(kernels.c.id, kernels.c.kernel_json).where(kernels.c.id.in_(kernel_ids)))
    texts = dict(rows.all())
    return [texts[kernel_id] for kernel_id in kernel_ids if kernel_id in texts]


def artifact(connection: Connection, sha256: str) -> bytes:
    content: bytes | None = connection.scalar(select(artifacts.c.content).where(artifacts.c.sha256 == sha256))
    if content is None:
        raise NotFound(f"no artifact has the SHA-256 {sha256}")
    return content


def _store_artifact(connection: Connection, sha256: str, content: bytes) -> None:
    if not connection.scalar(select(artifacts.c.sha256).where(artifacts.c.sha256 == sha256)):
        connection.execute(insert(artifacts), {"sha256": sha256, "content": content})


def _why_better(challenger: Kernel, incumbent: Kernel, rival: Rival | None) -> Cause | None:
    if challenger.evidence != incumbent.evidence:
        return Cause.MEASURED if challenger.evidence == Evidence.MEASURED else None
    if challenger.evidence == Evidence.EMULATED:
        return Cause.ESTIMATED if challenger.estimate_us < incumbent.estimate_us else None
    # Times from different runs do not compare: only a race against this very incumbent counts.
    return Cause.RACED if rival and rival.kernel_id == incumbent.id and rival.beaten else None


def variant(problem: Problem) -> str:
    return problem.resized(m=1, n=1, k=1, batch=1).key
