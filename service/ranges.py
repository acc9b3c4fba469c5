"""Dispatch tables: storing them, listing them, and serving an M from one."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from sqlalchemy import Connection, bindparam, insert, select

from tiletune.client.catalogue_wire import TableFilter
from tiletune.client.errors import NotFound
from tiletune.client.wire import DispatchTable, Evidence, Kernel, Page, Span, served_by
from tiletune.client.worker_wire import Covering
from tiletune.client.workload import Entry, MRange, shape_key
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target
from tiletune.search.model import estimate_us
from tiletune.service import catalogue, listing
from tiletune.service.catalogue import Best
from tiletune.service.database import next_id
from tiletune.service.paging import Paging
from tiletune.service.tables import dispatch_tables, kernels

_OF_SHAPE = select(dispatch_tables.c.pinned, dispatch_tables.c.table_json).where(
    dispatch_tables.c.shape_key == bindparam("shape")
)
_STANDING = select(kernels.c.id, kernels.c.kernel_json).where(
    kernels.c.table_id.in_(bindparam("tables", expanding=True)), kernels.c.withdrawal_id.is_(None)
)


class TableQuery(TableFilter, Paging):
    pass


@dataclass(frozen=True)
class Stored:
    table: DispatchTable
    spans: list[Span]  # without those whose kernel has been withdrawn
    kernel_texts: dict[int, str]


def check(entry: Entry, covering: Covering, emulated: bool) -> None:
    table, indices = covering.table, set(range(len(covering.winners)))
    if {span.kernel_id for span in table.spans} != indices or any(p.kernel_id not in indices for p in table.points):
        raise Refusal("ending.covering.table", "must use each of the winners, by its index, and no other kernel")
    if MRange.of(pair for values in served_by(table.spans).values() for pair in values.spans) != entry.m_range:
        raise Refusal("ending.covering.table.spans", f"must cover exactly {entry.m_range}")
    if any(winner.m is None or winner.m not in entry.m_values for winner in covering.winners):
        raise Refusal("ending.covering.winners", "each needs the M of its finding, which lies in the range")
    if any((point.time_us is None) != emulated for point in table.points):
        raise Refusal("ending.covering.table.points", "a GPU's have times, and an emulator's have none")


def store(connection: Connection, entry: Entry, target: Target, covering: Covering, pinned: bool) -> DispatchTable:
    problem, found, first = entry.problem, covering.table, next_id(connection, kernels)
    table = DispatchTable(
        id=next_id(connection, dispatch_tables),
        problem=problem,
        m_range=entry.m_values,
        pool=target.pool,
        target=target.name,
        evidence=covering.winners[0].finding.evidence,
        created_at=datetime.now(UTC),
        complete=found.complete,
        spans=[span.model_copy(update={"kernel_id": first + span.kernel_id}) for span in found.spans],
        points=[point.model_copy(update={"kernel_id": first + point.kernel_id}) for point in found.points],
    )
    row = {"id": table.id, "shape_key": shape_key(problem), "pool": target.pool, "target": target.name}
    row |= {"dtype": problem.dtype, "n": problem.n, "k": problem.k, "pinned": pinned}
    connection.execute(insert(dispatch_tables), row | {"table_json": table.model_dump_json()})
    for winner in covering.winners:
        catalogue.store(connection, problem.resized(m=winner.m or problem.m), target, winner, table.id)
    return table


def find(connection: Connection, table_id: int) -> DispatchTable:
    text = connection.scalar(select(dispatch_tables.c.table_json).where(dispatch_tables.c.id == table_id))
    if text is None:
        raise NotFound(f"there is no table {table_id}")
    return DispatchTable.model_validate_json(text)


def with_kernels(connection: Connection, table_ids: Sequence[int]) -> dict[int, tuple[DispatchTable, list[Kernel]]]:
    tables = (find(connection, table_id) for table_id in dict.fromkeys(table_ids))
    return {
        table.id: (
            table,
            [Kernel.model_validate_json(text) for text in catalogue.texts_of(connection, table.kernel_ids)],
        )
        for table in tables
    }


def listed(connection: Connection, query: TableQuery, targets: Sequence[Target]) -> Page[DispatchTable]:
    matching = select(dispatch_tables.c.id, dispatch_tables.c.table_json)
    for name in "pool", "dtype", "n", "k":
        if value := getattr(query, name):
            matching = matching.where(dispatch_tables.c[name] == value)
    if query.target:
        matching = matching.where(dispatch_tables.c.target.in_(listing.target_names(query.target, query.pool, targets)))
    rows, after = query.fetch(connection, matching, dispatch_tables.c.id, newest_first=True)
    return Page[DispatchTable](items=[DispatchTable.model_validate_json(row.table_json) for row in rows], next=after)


def of_shape(connection: Connection, shape: str) -> list[Stored]:
    """On every target, in the order in which they serve an M that several hold.

    A search races the kernels that stand in its range, so unless it was cut short or pinned, the newest is the best.
    """
    rows = [
        (DispatchTable.model_validate_json(text), pinned)
        for pinned, text in connection.execute(_OF_SHAPE, {"shape": shape})
    ]
    if not rows:
        return []
    rows.sort(key=lambda row: (row[0].evidence != Evidence.MEASURED, row[1], not row[0].complete, -row[0].id))
    texts = dict(connection.execute(_STANDING, {"tables": [table.id for table, _ in rows]}).all())
    return [Stored(table, [span for span in table.spans if span.kernel_id in texts], texts) for table, _ in rows]


def merged(bests: Sequence[Best], tables: Sequence[Stored], problem: Problem, targets: Sequence[Target]) -> list[Best]:
    """A problem's own bests and its tables' kernels, for `catalogue.choose`. A search of this very M comes first."""
    served: dict[tuple[str, str, str], Best] = {}
    for stored in tables:
        table = stored.table
        if (place := (table.pool, table.target, table.evidence)) not in served and (
            span := next((span for span in stored.spans if problem.m in span), None)
        ):
            kernel = Kernel.model_validate_json(stored.kernel_texts[span.kernel_id])
            target = next(each for each in targets if (each.pool, each.name) == (table.pool, table.target))
            served[place] = Best(*place, table.id, _at(problem, kernel, table, target).model_dump_json())
    return [
        *(each for each in bests if not each.table_id),
        *served.values(),
        *(each for each in bests if each.table_id),
    ]


def _at(problem: Problem, kernel: Kernel, table: DispatchTable, target: Target) -> Kernel:
    """The kernel as it serves this M, with none of the figures of its own."""
    if problem.m == kernel.problem.m:
        return kernel
    times_us = (point.time_us for point in table.points if (point.m, point.kernel_id) == (problem.m, kernel.id))
    figures = {"time_us": next(times_us, None), "estimate_us": estimate_us(problem, target, kernel.schedule)}
    unknown = dict.fromkeys(("spread_us", "vendor_time_us", "vendor_rank"))
    return kernel.model_copy(update={"problem": problem, "tuned_m": kernel.problem.m, **figures, **unknown})
