"""Withdrawing kernels. A withdrawn kernel stays on record for those who pinned it, but is nobody's best."""

import operator
import time
from collections.abc import Sequence

from sqlalchemy import ColumnElement, Connection, delete, insert, or_, select, update

from tiletune.client.catalogue_wire import BinaryReport, Cause, WithdrawalRequest, WithdrawnKernel
from tiletune.client.wire import Evidence, Kernel
from tiletune.client.workload import shape_key
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.service import catalogue, listing
from tiletune.service.catalogue import Title
from tiletune.service.database import next_id
from tiletune.service.tables import artifacts, best, dispatch_tables, kernels, promotions, withdrawals


def withdraw(connection: Connection, kernel_id: int, request: WithdrawalRequest, by: str) -> None:
    """The same binary goes with it, where another job found it for the same problem or a range of its shape."""
    kernel = listing.stored(connection, kernel_id)
    if kernel.withdrawal and (kernel.withdrawal.whole_binary or not request.whole_binary):
        return
    which = kernels.c.binary_sha256 == kernel.binary_sha256
    if not request.whole_binary:
        shape = {"shape_key": shape_key(kernel.problem), "pool": kernel.pool, "target": kernel.target}
        in_tables = kernels.c.table_id.in_(select(dispatch_tables.c.id).filter_by(**shape))
        which &= Title(kernel.problem.key, kernel.pool, kernel.target).rows_in(kernels) | in_tables
    withdrawal_id = next_id(connection, withdrawals)
    row = {"id": withdrawal_id, "withdrawn_by": by, "withdrawn_at": time.time(), **dict(request)}
    connection.execute(insert(withdrawals), row)
    # The others keep the reasons for which they were withdrawn earlier.
    which &= kernels.c.withdrawal_id.is_(None) | (kernels.c.id == kernel_id)
    _mark(connection, which, withdrawal_id, Cause.WITHDRAWAL)


def reinstate(connection: Connection, kernel_id: int) -> None:
    if withdrawal_id := connection.scalar(select(kernels.c.withdrawal_id).where(kernels.c.id == kernel_id)):
        _mark(connection, kernels.c.withdrawal_id == withdrawal_id, None, Cause.REINSTATEMENT)
        connection.execute(delete(withdrawals).where(withdrawals.c.id == withdrawal_id))


def objection(connection: Connection, title: Title, binary_sha256: str) -> str | None:
    """Why a search may not bring this binary back."""
    row = connection.execute(
        select(kernels.c.id, withdrawals.c.reason)
        .join(withdrawals)
        .where(
            kernels.c.binary_sha256 == binary_sha256,
            kernels.c.withdrawal_id > 0,
            or_(withdrawals.c.whole_binary, title.rows_in(kernels)),
        )
        .limit(1)
    ).first()
    if row is None:
        return None
    return f"the winner is kernel {row.id}, which was withdrawn ({row.reason}). Pin another intrinsic or schedule"


def barred(connection: Connection, problem: Problem, target: Target, any_m: bool) -> list[str]:
    """The binaries that this problem may not use, or with `any_m`, that some M of its shape may not."""
    key = shape_key if any_m else operator.attrgetter("key")
    wanted, found = key(problem), set()
    withdrawn = select(kernels.c.binary_sha256).join(withdrawals).where(kernels.c.withdrawal_id > 0)
    singly = withdrawn.where(
        ~withdrawals.c.whole_binary, kernels.c.pool == target.pool, kernels.c.target == target.name
    )
    for sha256, text in connection.execute(singly.add_columns(kernels.c.kernel_json)):
        if key(Kernel.model_validate_json(text).problem) == wanted:
            found.add(sha256)
    return sorted(found.union(connection.scalars(withdrawn.where(withdrawals.c.whole_binary).distinct())))


def report(connection: Connection, hashes: Sequence[str]) -> BinaryReport:
    used = select(kernels.c.id).where(kernels.c.binary_sha256 == artifacts.c.sha256).exists()
    known = set(connection.scalars(select(artifacts.c.sha256).where(artifacts.c.sha256.in_(hashes), used)))
    query = select(kernels.c.id.label("kernel_id"), kernels.c.kernel_json, withdrawals).join(withdrawals)
    query = query.where(kernels.c.binary_sha256.in_(known), kernels.c.withdrawal_id > 0)
    withdrawn = [
        WithdrawnKernel(**dict(Kernel.model_validate_json(row.kernel_json)) | row._asdict())
        for row in sorted(connection.execute(query), key=lambda row: row.kernel_id)
    ]
    return BinaryReport(
        withdrawn=withdrawn, unknown=[sha256 for sha256 in dict.fromkeys(hashes) if sha256 not in known]
    )


def _mark(connection: Connection, which: ColumnElement[bool], withdrawal_id: int | None, cause: Cause) -> None:
    marking = update(kernels).where(which).values(withdrawal_id=withdrawal_id)
    rows = connection.execute(marking.returning(kernels.c.problem_key, kernels.c.pool, kernels.c.target)).all()
    for title in dict.fromkeys(Title(*row) for row in rows):
        _elect(connection, title, cause)


def _elect(connection: Connection, title: Title, cause: Cause) -> None:
    """Of the kernels that have been the best and still stand, the latest beat the others."""
    heir = connection.scalar(
        select(kernels.c.kernel_json)
        .join(promotions)
        .where(title.rows_in(promotions), kernels.c.withdrawal_id.is_(None))
        .order_by((kernels.c.evidence == Evidence.MEASURED).desc(), kernels.c.id.desc())
        .limit(1)
    )
    kernel = Kernel.model_validate_json(heir) if heir else None
    if (kernel and kernel.id) != connection.scalar(select(best.c.kernel_id).where(title.rows_in(best))):
        catalogue.promote(connection, title, kernel, cause)
