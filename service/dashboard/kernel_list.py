"""The front page: the best kernels, and their export."""

import csv
import io
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Literal

from fastapi import Request
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import ValidationError
from sqlalchemy import Connection, Select, func, select

from tiletune.client.catalogue_wire import KernelFilter
from tiletune.client.errors import as_refusal
from tiletune.client.wire import Evidence
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.service import listing
from tiletune.service.context import Context, Targets
from tiletune.service.dashboard import charts
from tiletune.service.dashboard.pages import HEADERS, PageNumber, Pager, page_router, render
from tiletune.service.dashboard.rows import KernelRow, kernel_rows
from tiletune.service.database import Database
from tiletune.service.tables import best

_FACETS = "pool", "target", "dtype", "intrinsic"
_EXPORT_BATCH = 1000
_FIGURES = "time_us", "spread_us", "tflops", "vendor_time_us", "speedup"
_EXPORTED = (
    *Problem.model_fields,
    *("pool", "target", "evidence", *_FIGURES, "roofline_share"),
    *Schedule.model_fields,
    *("kernel_id", "table_id", "binary", "stored_at"),
)
Sort = Literal["newest", "time", "tflops", "speedup", "m", "n", "k", "target", "dtype", "intrinsic"]

router = page_router()


class Browsing(KernelFilter):
    sort: Sort = "newest"  # type: ignore[assignment]

    @classmethod
    def of(cls, request: Request) -> "Browsing":
        """A form sends its empty fields too."""
        return cls.model_validate(_given(request))

    def ordered(self, targets: Sequence[Target]) -> Select[Any]:
        """Kernels that lack the figure come last."""
        keys = listing.sort_keys(self)
        first, *rest = (key.desc() if self.descending else key.asc() for key in keys)
        return listing.filtered(self, targets).order_by(first.nulls_last() if keys[0].nullable else first, *rest)


@router.get("/")
def best_kernels(request: Request, service: Context, targets: Targets, page: PageNumber = 1) -> HTMLResponse:
    with service.database.reading() as connection:
        form = {"given": _given(request), "facets": _facets(connection)}
        try:
            query = Browsing.of(request)
        except ValidationError as error:
            return render(request, "kernels.html", 422, **form, refusal=as_refusal(error.errors()))
        tally = _tally(connection, listing.filtered(query, targets))
        pager = Pager(page, tally["kernels"])
        ids = connection.scalars(query.ordered(targets).offset(pager.start).limit(pager.rows)).all()
        kernels = kernel_rows(connection, ids)
    shown = {"kernels": kernels, "roofline": charts.roofline(kernels, targets), "targets": targets}
    return render(request, "kernels.html", **form, **shown, refusal=None, query=query, tally=tally, pager=pager)


@router.get("/kernels.csv")
def export(request: Request, service: Context, targets: Targets) -> StreamingResponse:
    """Every page of the list, in its order."""
    with service.database.glancing() as connection:
        ids = connection.scalars(Browsing.of(request).ordered(targets)).all()
    headers = HEADERS | {"Content-Disposition": 'attachment; filename="tiletune-kernels.csv"'}
    return StreamingResponse(_csv(service.database, ids, targets), headers=headers, media_type="text/csv")


def _given(request: Request) -> dict[str, str]:
    return {name: text for name in Browsing.model_fields if (text := request.query_params.get(name, "").strip())}


def _facets(connection: Connection) -> dict[str, list[str]]:
    rows = connection.execute(select(*best.c[_FACETS]).distinct()).all()
    return {name: sorted({row[place] for row in rows}) for place, name in enumerate(_FACETS)}


def _tally(connection: Connection, matching: Select[Any]) -> dict[str, Any]:
    counts = matching.with_only_columns(
        func.count().label("kernels"),
        func.count().filter(best.c.evidence == Evidence.MEASURED).label("measured"),
        func.count(best.c.speedup).label("raced"),
        func.count().filter(best.c.speedup < 1).label("losses"),
    )
    tally = connection.execute(counts).one()._asdict()
    speedups = matching.with_only_columns(best.c.speedup).where(best.c.speedup.is_not(None)).order_by(best.c.speedup)
    raced = tally["raced"]
    middle = connection.scalars(speedups.offset((raced - 1) // 2).limit(2 - raced % 2)).all() if raced else []
    return tally | {"median": sum(middle) / len(middle) if middle else None}


def _csv(database: Database, ids: Sequence[int], targets: Sequence[Target]) -> Iterator[str]:
    """A kernel never changes, so each batch can have its own connection, and a slow reader holds none."""
    yield ",".join(_EXPORTED) + "\r\n"
    for start in range(0, len(ids), _EXPORT_BATCH):
        with database.glancing() as connection:
            kernels = kernel_rows(connection, ids[start : start + _EXPORT_BATCH])
        text = io.StringIO()
        csv.writer(text).writerows(_cells(kernel, targets) for kernel in kernels)
        yield text.getvalue()


def _cells(kernel: KernelRow, targets: Sequence[Target]) -> list[object]:
    figures = *(getattr(kernel, name) for name in _FIGURES), kernel.roofline_share(targets)
    cells = itertools.chain(
        vars(kernel.problem).values(),
        (kernel.pool, kernel.target, kernel.evidence),
        (figure and float(f"{figure:.6g}") for figure in figures),
        vars(kernel.schedule).values(),
        (kernel.id, kernel.table_id, f"sha256:{kernel.binary_sha256}"),
    )
    # A spreadsheet reads text that starts with anything but a letter as a formula, a number or a date.
    guarded = (f"'{cell}" if isinstance(cell, str) and not cell[:1].isalpha() else cell for cell in cells)
    return [*guarded, kernel.created_at.isoformat(timespec="seconds")]
