"""The dashboard: pages drawn on the server. Its scripts add charts and live updates, and call the public API."""

from fastapi import FastAPI

from tiletune.client.wire import Role
from tiletune.service import access
from tiletune.service.dashboard import (
    assets,
    fleet_page,
    intrinsic_pages,
    job_form,
    job_pages,
    kernel_list,
    kernel_page,
    pages,
)


def add_to(app: FastAPI) -> None:
    for room in kernel_list, kernel_page, job_form, job_pages, fleet_page, intrinsic_pages:
        app.include_router(room.router, dependencies=[access.needs(Role.READ)])
    app.include_router(pages.router)
    app.include_router(assets.router)
    app.add_exception_handler(404, pages.no_such_page)
