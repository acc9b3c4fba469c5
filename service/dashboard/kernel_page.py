"""One kernel."""

import contextlib

from fastapi import Request
from fastapi.responses import HTMLResponse

from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import intrinsic
from tiletune.kernels.targets import version_text
from tiletune.service import catalogue, listing
from tiletune.service.context import Context, RowId, Targets
from tiletune.service.dashboard import against_m, drawings, listings
from tiletune.service.dashboard.pages import ROWS, address_of, page_router, render
from tiletune.service.dashboard.rows import KernelRow
from tiletune.service.paging import Paging

router = page_router()


@router.get("/kernels/{kernel_id}")
def one_kernel(kernel_id: RowId, request: Request, service: Context, targets: Targets) -> HTMLResponse:
    with service.database.reading() as connection:
        kernel = listing.stored(connection, kernel_id)
        row = KernelRow.of(kernel)
        target = row.model_among(targets)
        history = listing.history(connection, kernel.problem, [target] if target else [], Paging(limit=ROWS))
        ranged = against_m.of_table(connection, kernel.table_id) if kernel.table_id else None
        neighbours = against_m.of_neighbours(connection, row) if kernel.time_us and not ranged else None
    table, record = ranged.table if ranged else None, None
    with contextlib.suppress(Refusal):  # a kernel outlives the release that knew its intrinsic
        record = intrinsic(kernel.intrinsic)
    return render(
        request,
        "kernel.html",
        kernel=kernel,
        row=row,
        target=target,
        share=row.roofline_share(targets),
        history=history,
        ranged=ranged,
        neighbours=neighbours,
        levels=record and drawings.tile_levels(kernel.problem, kernel.schedule, record),
        record=record,
        accumulator=record and drawings.fragments(record)[-1],
        min_driver=version_text(kernel.build.min_driver),
        snippet=listings.highlighted(listings.python_call(row, table, address_of(request)), "python"),
        pinning=listings.pinning_commands(row, table, address_of(request)),
    )


@router.get("/kernels/{kernel_id}/source")
def source(kernel_id: RowId, request: Request, service: Context) -> HTMLResponse:
    """Part of the page, which fetches it when it comes into view."""
    with service.database.reading() as connection:
        kernel = listing.stored(connection, kernel_id)
        text = catalogue.artifact(connection, kernel.source_sha256).decode()
    return render(request, "source.html", code=listings.highlighted(text, listings.language_of(kernel.pool)))
