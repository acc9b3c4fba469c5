"""Lists of stored kernels, and how one stands."""

import contextlib
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Connection, Row, Select, select, tuple_

from tiletune.client.catalogue_wire import KernelFilter, Promotion, StoredKernel, Withdrawal
from tiletune.client.errors import NotFound
from tiletune.client.wire import Kernel, Page
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Pool, Target, matching_targets
from tiletune.service import catalogue
from tiletune.service.paging import Paging
from tiletune.service.tables import best, kernels, promotions, withdrawals

_COLUMNS = {"newest": "kernel_id", "time": "time_us"}


class KernelQuery(KernelFilter, Paging):
    pass


def best_texts(connection: Connection, query: KernelQuery, targets: Sequence[Target]) -> tuple[list[str], int | None]:
    """The cursor is a kernel's id. A kernel never changes, so it marks its place even once it has been beaten."""
    keys = sort_keys(query)
    column = keys[0]
    matching = filtered(query, targets).order_by(*(key.desc() if query.descending else key for key in keys))

    def past(rows: Select[Any], facts: dict[str, Any], names: Sequence[str]) -> Select[Any]:
        place, mark = tuple_(*(best.c[name] for name in names)), tuple(facts[name] for name in names)
        return rows.where(place < mark if query.descending else place > mark)

    parts = [matching]
    if column.nullable:  # the kernels that lack the figure come last, in either direction
        parts = [matching.where(column.is_not(None)), matching.where(column.is_(None))]
    if query.after is not None:
        if not (marker := catalogue.texts_of(connection, [query.after])):
            raise Refusal("after", "is not the `next` of any page")
        facts = catalogue.listed_facts(Kernel.model_validate_json(marker[0]))
        if facts[column.name] is None:
            parts = [past(parts[1], facts, ["kernel_id"])]
        else:
            parts[0] = past(parts[0], facts, [key.name for key in keys])
    rows: list[Row[Any]] = []
    for part in parts:
        if len(rows) <= query.limit:
            rows += connection.execute(part.limit(query.limit + 1 - len(rows)))
    page, after = query.cut(rows, best.c.kernel_id)
    return catalogue.texts_of(connection, [row.kernel_id for row in page]), after


def sort_keys(query: KernelFilter) -> list[Column[Any]]:
    """The chosen column, then the id to settle ties."""
    return list(dict.fromkeys([best.c[_COLUMNS.get(query.sort, query.sort)], best.c.kernel_id]))


def filtered(query: KernelFilter, targets: Sequence[Target]) -> Select[Any]:
    rows = select(best.c.kernel_id)
    for name in "pool", "dtype", "evidence", "m", "n", "k":
        if value := getattr(query, name):
            rows = rows.where(best.c[name] == value)
    if query.intrinsic:
        rows = rows.where(best.c.intrinsic == query.intrinsic.strip().lower())
    if query.target:
        rows = rows.where(best.c.target.in_(target_names(query.target, query.pool, targets)))
    return rows


def target_names(name: str, pool: Pool | None, targets: Sequence[Target]) -> list[str]:
    names = {name.strip().lower()}
    with contextlib.suppress(Refusal):  # a name that nothing has matches nothing
        names |= {target.name for target in matching_targets(name, pool, targets)}
    return sorted(names)


def stored(connection: Connection, kernel_id: int) -> StoredKernel:
    if kernel := _standing(connection, [kernel_id]).get(kernel_id):
        return kernel
    raise NotFound(f"there is no kernel {kernel_id}")


def history(connection: Connection, problem: Problem, targets: Sequence[Target], paging: Paging) -> Page[Promotion]:
    models = list({(target.pool.value, target.name) for target in targets})
    query = select(promotions).where(
        promotions.c.problem_key == problem.key, tuple_(promotions.c.pool, promotions.c.target).in_(models)
    )
    rows, after = paging.fetch(connection, query, promotions.c.id, newest_first=True)
    standing = _standing(connection, [row.kernel_id for row in rows if row.kernel_id])
    return Page[Promotion](
        items=[Promotion(**row._asdict(), kernel=standing.get(row.kernel_id)) for row in rows], next=after
    )


def _standing(connection: Connection, kernel_ids: Sequence[int]) -> dict[int, StoredKernel]:
    query = select(kernels.c.kernel_json, best.c.kernel_id.label("best_id"), withdrawals)
    rows = connection.execute(
        query.select_from(kernels.outerjoin(best).outerjoin(withdrawals)).where(kernels.c.id.in_(kernel_ids))
    )
    found = [
        StoredKernel(
            **dict(Kernel.model_validate_json(row.kernel_json)),
            is_best=row.best_id is not None,
            withdrawal=Withdrawal(**row._asdict()) if row.id else None,
        )
        for row in rows
    ]
    return {kernel.id: kernel for kernel in found}
