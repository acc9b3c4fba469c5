"""The form for a new job, and its preview. The preview holds the request that the browser then sends to the API."""

import re
from typing import Any, NamedTuple

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from pydantic import ValidationError
from starlette.datastructures import UploadFile

from tiletune.client.errors import as_refusal
from tiletune.client.importers import ImportOptions, import_bytes
from tiletune.client.importers.shapes import import_shape
from tiletune.client.wire import MAX_PROBLEMS, JobRequest, Role
from tiletune.client.workload import Entry, Workload, merged
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.targets import Pool, Target, find_target
from tiletune.service import fleet
from tiletune.service.access import MAX_BODY_BYTES, needs
from tiletune.service.context import Context, Service, Targets
from tiletune.service.dashboard.pages import page_router, render

_TIMES = re.compile(r"\s*[x*\N{MULTIPLICATION SIGN}]\s*", re.IGNORECASE)
_MAX_FILE_BYTES = MAX_BODY_BYTES - (1 << 16)  # the other fields travel with it

router = page_router()


class Line(NamedTuple):
    entry: Entry
    obstacle: str | None  # why it cannot be tuned


@router.get("/jobs/new")
def new_job(request: Request, targets: Targets) -> HTMLResponse:
    """Its address can fill in any field."""
    return render(
        request,
        "job_form.html",
        given=request.query_params,
        default=find_target(None, None, targets).name,
        models=list(dict.fromkeys(target.name for target in targets)),
        pools=list(Pool),
        dtypes=list(DType),
        intrinsics=[*INTRINSICS, *dict.fromkeys(name for target in targets for name in target.intrinsics)],
        max_file_bytes=_MAX_FILE_BYTES,
    )


@router.post("/jobs/preview", dependencies=[needs(Role.SUBMIT)])
async def preview(request: Request, service: Context, targets: Targets) -> HTMLResponse:
    """It stores nothing. A half-typed form is an ordinary input, so a refusal is part of the answer."""
    async with request.form(max_files=1) as form:
        given = {name: value.strip() for name, value in form.items() if isinstance(value, str) and value.strip()}
        upload = form.get("file")
        file = (await upload.read(), upload.filename) if isinstance(upload, UploadFile) and upload.filename else None

    def answer() -> HTMLResponse:
        try:
            return render(request, "preview.html", refusal=None, **_read(given, file, service, list(targets)))
        except ValidationError as error:
            return render(request, "preview.html", refusal=as_refusal(error.errors()))
        except Refusal as refusal:
            return render(request, "preview.html", refusal=refusal)

    return await run_in_threadpool(answer)


def _read(
    given: dict[str, str], file: tuple[bytes, str] | None, service: Service, targets: list[Target]
) -> dict[str, Any]:
    reading = ImportOptions.model_validate({name: given[name] for name in ImportOptions.model_fields if name in given})
    shapes = re.split(r"[\s;]+|,\s+|,$", _TIMES.sub("x", given.get("shapes", "")))
    workload = import_bytes(*file, reading) if file else Workload(format="", entries=())
    entries = merged([*(import_shape(shape, reading) for shape in shapes if shape), *workload.entries])
    if len(entries) > MAX_PROBLEMS:
        raise Refusal("problems", f"these are {len(entries):,}, and a job takes {MAX_PROBLEMS:,}. Tune them in parts")
    if not entries:
        return {"workload": workload, "lines": [], "tunable": 0}
    options = {name: given[name] for name in JobRequest.model_fields if name in given}
    request = JobRequest.model_validate(options | {"problems": entries})
    target = find_target(request.target, request.pool, targets)
    lines = [Line(entry, _obstacle(request, entry, target)) for entry in entries]
    tunable = [line.entry for line in lines if not line.obstacle]
    request = request.model_copy(update={"problems": tunable, "target": target.name, "pool": target.pool})
    with service.database.glancing() as connection:
        takers = fleet.takers(fleet.members(connection), target.pool, target.name)
    shown = {"workload": workload, "lines": lines, "tunable": len(tunable), "target": target, "takers": takers}
    return shown | {"job": request.model_dump_json()}


def _obstacle(request: JobRequest, entry: Entry, target: Target) -> str | None:
    try:
        request.model_copy(update={"problems": [entry]}).check(target)
    except Refusal as refusal:
        return refusal.reason
    return None
