"""Stored kernels: keeping a winner, choosing the best, and finding it again."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, func, insert, select

from tiletune.client.errors import NotFound
from tiletune.client.wire import Evidence, Kernel, Page
from tiletune.client.worker_wire import Rival, Winner
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.service.database import upsert
from tiletune.service.paging import Paging
from tiletune.service.tables import artifacts, best, kernels

_WARM_STARTS = 4
_BEST_KERNELS = select(best.c.kernel_id, best.c.target, best.c.pool, best.c.evidence, kernels.c.kernel_json).join(
    kernels
)
_OF_PROBLEM = _BEST_KERNELS.where(best.c.problem_key == bindparam("key"))


def store(connection: Connection, problem: Problem, target: Target, winner: Winner) -> tuple[Kernel, Kernel]:
    """Returns the stored winner, and the problem's best kernel now."""
    hashes = {
        "binary_sha256": _store_artifact(connection, winner.binary),
        "source_sha256": _store_artifact(connection, winner.source.encode()),
    }
    kernel = Kernel(
        **dict(winner.finding),
        **hashes,
        id=(connection.scalar(select(func.max(kernels.c.id))) or 0) + 1,
        problem=problem,
        pool=target.pool,
        target=target.name,
        intrinsic=winner.finding.schedule.intrinsic,
        created_at=datetime.now(UTC),
    )
    connection.execute(insert(kernels).values(id=kernel.id, kernel_json=kernel.model_dump_json(), **hashes))
    incumbent = best_of(connection, problem, target)
    if incumbent and not _outranks(kernel, incumbent, winner.rival):
        return kernel, incumbent
    row = {"problem_key": problem.key, "pool": target.pool, "target": target.name, "kernel_id": kernel.id}
    facts = {"evidence": kernel.evidence, "variant": _variant(problem), "m": problem.m, "n": problem.n, "k": problem.k}
    upsert(connection, best, [row | facts])
    return kernel, kernel


def best_of(connection: Connection, problem: Problem, target: Target) -> Kernel | None:
    try:
        return Kernel.model_validate_json(find_best(connection, problem, [target], allow_emulated=True))
    except NotFound:
        return None


def find_best(connection: Connection, problem: Problem, targets: Sequence[Target], allow_emulated: bool) -> str:
    """The kernel's JSON, from the first target that has a measured one, or else an emulated one."""
    rows = {(row.pool, row.target): row for row in connection.execute(_OF_PROBLEM, {"key": problem.key})}
    found = [rows[target.pool, target.name] for target in targets if (target.pool, target.name) in rows]
    for evidence in Evidence.MEASURED, Evidence.EMULATED:
        for row in found:
            if row.evidence == evidence and (allow_emulated or evidence == Evidence.MEASURED):
                return str(row.kernel_json)
    if found:
        raise NotFound(
            f"{problem} has only an emulated kernel for {found[0].target}, which no GPU has run. "
            "Tune it on one, or pass allow_emulated=true"
        )
    elsewhere = f" It is tuned for: {', '.join(sorted(name for _, name in rows))}." if rows else ""
    raise NotFound(f"{problem} is not tuned for {targets[0].name}.{elsewhere} Submit it to POST /v1/jobs")


def list_best(connection: Connection, paging: Paging) -> Page[Kernel]:
    rows, after = paging.fetch(connection, _BEST_KERNELS, best.c.kernel_id, newest_first=True)
    return Page[Kernel](items=[Kernel.model_validate_json(row.kernel_json) for row in rows], next=after)


def warm_starts(connection: Connection, problem: Problem, target: Target) -> list[Schedule]:
    """The measured winners of the problems nearest in size."""
    sizes = (best.c.m, float(problem.m)), (best.c.n, float(problem.n)), (best.c.k, float(problem.k))
    m, n, k = (column / size + size / column for column, size in sizes)
    query = _BEST_KERNELS.where(
        best.c.pool == target.pool,
        best.c.target == target.name,
        best.c.variant == _variant(problem),
        best.c.evidence == Evidence.MEASURED,
    )
    rows = connection.execute(query.order_by(m * n * k).limit(_WARM_STARTS))
    return [Kernel.model_validate_json(row.kernel_json).schedule for row in rows]


def artifact(connection: Connection, sha256: str) -> bytes:
    content: bytes | None = connection.scalar(select(artifacts.c.content).where(artifacts.c.sha256 == sha256))
    if content is None:
        raise NotFound(f"no artifact has the SHA-256 {sha256}")
    return content


def _store_artifact(connection: Connection, content: bytes) -> str:
    sha256 = hashlib.sha256(content).hexdigest()
    upsert(connection, artifacts, [{"sha256": sha256, "content": content}])
    return sha256


def _outranks(challenger: Kernel, incumbent: Kernel, rival: Rival | None) -> bool:
    if challenger.evidence != incumbent.evidence:
        return challenger.evidence == Evidence.MEASURED
    if challenger.evidence == Evidence.EMULATED:
        return challenger.estimate_us < incumbent.estimate_us
    # Times from different runs do not compare: only a race against this very incumbent counts.
    return rival is not None and rival.kernel_id == incumbent.id and rival.beaten


def _variant(problem: Problem) -> str:
    return problem.resized(m=1, n=1, k=1, batch=1).key
