"""The routes of stored kernels."""

import json
import logging
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from tiletune.client.catalogue_wire import (
    BinaryQuery,
    BinaryReport,
    Coverage,
    CoverageQuery,
    Promotion,
    StoredKernel,
    WithdrawalRequest,
)
from tiletune.client.wire import DispatchTable, Kernel, Page, Sha256
from tiletune.service import catalogue, coverage, listing, ranges, withdrawing
from tiletune.service.access import Admin
from tiletune.service.context import Context, RowId, Targets
from tiletune.service.lookup import BestQuery, ProblemQuery, meant_targets
from tiletune.service.paging import Paging

router = APIRouter(prefix="/v1", tags=["kernels"])
log = logging.getLogger(__name__)


class HistoryQuery(ProblemQuery, Paging):
    pass


@router.get("/kernels/best", response_model=Kernel, responses={304: {"description": "It has the If-None-Match tag."}})
async def best_kernel(query: Annotated[BestQuery, Query()], request: Request) -> Response:
    """An M in a tuned range gets its table's kernel. An emulated kernel is served only with `allow_emulated`."""
    answer = await request.app.state.lookups.answer(query)
    return Response(answer.body, media_type="application/json", headers={"ETag": answer.etag.decode()})


@router.get("/kernels", response_model=Page[Kernel])
def list_kernels(query: Annotated[listing.KernelQuery, Query()], service: Context, targets: Targets) -> Response:
    """The best kernel of every problem and target. Keep the filters and the order when passing `after`."""
    with service.database.reading() as connection:
        texts, after = listing.best_texts(connection, query, targets)
    return Response(f'{{"items":[{",".join(texts)}],"next":{json.dumps(after)}}}', media_type="application/json")


@router.get("/kernels/history")
def kernel_history(query: Annotated[HistoryQuery, Query()], service: Context, targets: Targets) -> Page[Promotion]:
    """Each change of a problem's best kernel, newest first."""
    with service.database.reading() as connection:
        return listing.history(connection, query.problem, meant_targets(query.target, query.pool, targets), query)


@router.post("/coverage")
def cover_problems(query: CoverageQuery, service: Context, targets: Targets) -> Coverage:
    """The kernel for every M of each problem, as a lock file pins them. It changes nothing, and any role may ask."""
    with service.database.reading() as connection:
        return coverage.cover(connection, query, meant_targets(query.target, query.pool, targets))


@router.get("/tables")
def list_tables(
    query: Annotated[ranges.TableQuery, Query()], service: Context, targets: Targets
) -> Page[DispatchTable]:
    """The dispatch tables of tuned ranges of M, newest first."""
    with service.database.reading() as connection:
        return ranges.listed(connection, query, targets)


@router.get("/tables/{table_id}")
def get_table(table_id: RowId, service: Context) -> DispatchTable:
    """Which kernel serves which M, and how it did at the values where the range was tuned and checked."""
    with service.database.reading() as connection:
        return ranges.find(connection, table_id)


@router.get("/kernels/{kernel_id}")
def get_kernel(kernel_id: RowId, service: Context) -> StoredKernel:
    """Any kernel that was ever stored, with whether it is the best and whether it has been withdrawn."""
    with service.database.reading() as connection:
        return listing.stored(connection, kernel_id)


@router.put("/kernels/{kernel_id}/withdrawal")
def withdraw_kernel(kernel_id: RowId, request: WithdrawalRequest, service: Context, admin: Admin) -> StoredKernel:
    """The kernel that it replaced becomes the best again."""
    with service.database.writing() as connection:
        withdrawing.withdraw(connection, kernel_id, request, str(admin.name))
    service.viewer.changed()
    log.warning("kernel withdrawn", extra={"kernel": kernel_id, "by": admin.name, "reason": request.reason})
    return get_kernel(kernel_id, service)


@router.delete("/kernels/{kernel_id}/withdrawal")
def reinstate_kernel(kernel_id: RowId, service: Context, admin: Admin) -> StoredKernel:
    """Undoes the withdrawal, for every kernel that it took."""
    with service.database.writing() as connection:
        withdrawing.reinstate(connection, kernel_id)
        kernel = listing.stored(connection, kernel_id)
    service.viewer.changed()
    log.warning("kernel reinstated", extra={"kernel": kernel_id, "by": admin.name})
    return kernel


@router.post("/binaries/check")
def check_binaries(query: BinaryQuery, service: Context) -> BinaryReport:
    """Which kernels with these binaries have been withdrawn. It changes nothing, and any role may ask."""
    with service.database.reading() as connection:
        return withdrawing.report(connection, query.binary_sha256)


@router.get("/artifacts/{sha256}", response_class=Response)
def get_artifact(sha256: Sha256, service: Context) -> Response:
    """A kernel's binary or source."""
    with service.database.glancing() as connection:
        content = catalogue.artifact(connection, sha256)
    headers = {
        "ETag": f'"{sha256}"',
        "Cache-Control": "private, max-age=31536000, immutable",
        "X-Content-Type-Options": "nosniff",
    }
    return Response(content, media_type="application/octet-stream", headers=headers)
