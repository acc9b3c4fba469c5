"""The overview page."""

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from tiletune.service import fleet, jobs, listing
from tiletune.service.context import Context

_RECENT_JOBS = 10
_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:"}
_templates = Environment(loader=PackageLoader("tiletune.service"), autoescape=True, undefined=StrictUndefined)

router = APIRouter(include_in_schema=False)


@router.get("/")
def overview(service: Context) -> HTMLResponse:
    with service.database.reading() as connection:
        page = _templates.get_template("overview.html").render(
            kernels=listing.best_kernels(connection, listing.KernelQuery(), ()),
            jobs=jobs.recent(connection, _RECENT_JOBS),
            workers=fleet.describe(connection),
        )
    return HTMLResponse(page, headers=_HEADERS)
