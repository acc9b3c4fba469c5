"""How time grows with M: over a dispatch table, or over the problems that were tuned one by one."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from tiletune.client.wire import DispatchTable, Evidence
from tiletune.service import catalogue, ranges
from tiletune.service.dashboard import charts
from tiletune.service.dashboard.rows import KernelRow, kernel_rows
from tiletune.service.tables import best

_MOST_POINTS = 200


class Ranged(NamedTuple):
    table: DispatchTable
    kernels: dict[int, KernelRow]
    chart: charts.Chart | None


def of_table(connection: Connection, table_id: int) -> Ranged:
    table = ranges.find(connection, table_id)
    kernels = kernel_rows(connection, table.kernel_ids)
    times = {point.m: (point.m, point.time_us, None, point.kernel_id) for point in table.points} | _times(kernels)
    chart = charts.against_m(list(times.values()), table.pool.vendor_library)
    return Ranged(table, {kernel.id: kernel for kernel in kernels}, chart)


def of_neighbours(connection: Connection, kernel: KernelRow) -> charts.Chart | None:
    """The measured bests of the problems that differ from this one only in M."""
    problem = kernel.problem
    query = select(best.c.kernel_id).where(
        best.c.variant == catalogue.variant(problem),
        best.c.pool == kernel.pool,
        best.c.target == kernel.target,
        best.c.evidence == Evidence.MEASURED,
        best.c.n == problem.n,
        best.c.k == problem.k,
    )
    ids = connection.scalars(query.order_by(best.c.m)).all()
    rows = kernel_rows(connection, ids[:: len(ids) // _MOST_POINTS + 1])
    times = _times([row for row in rows if row.problem.batch == problem.batch])
    return charts.against_m(list(times.values()), kernel.pool.vendor_library)


def _times(kernels: list[KernelRow]) -> dict[int, tuple[int, float | None, float | None, int]]:
    return {each.problem.m: (each.problem.m, each.time_us, each.vendor_time_us, each.id) for each in kernels}
