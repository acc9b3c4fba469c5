"""Assembles the FastAPI application."""

import contextlib
import ipaddress
from collections.abc import AsyncIterator, Sequence

import anyio.to_thread
from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from tiletune.client.errors import Unreachable
from tiletune.client.settings import Settings
from tiletune.client.wire import Role
from tiletune.kernels.targets import Target
from tiletune.service import access, kernel_routes, metrics, routes, tokens, worker_routes
from tiletune.service.context import Context, Service
from tiletune.service.database import THREADS, Database
from tiletune.service.dispatcher import Dispatcher
from tiletune.service.lookup import Lookups, Shortcut
from tiletune.service.replies import explain_errors
from tiletune.service.view import Viewer


def create_app(
    settings: Settings, address: str = "127.0.0.1", local_targets: Sequence[Target] = (), own_jobs_only: bool = False
) -> FastAPI:
    """`address` is the IP address that it will listen on. Off loopback, everything but /healthz needs a token."""
    database = Database(settings.database)
    dispatcher = Dispatcher(database, settings, own_jobs_only)
    viewer = Viewer(database, tokens.own_holders(settings), local_targets)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
        dispatcher.start()
        yield
        dispatcher.stop()
        database.engine.dispose()

    app = FastAPI(title="tiletune", version=worker_routes.VERSION, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.state.service = Service(settings, database, dispatcher, viewer)
    app.state.lookups = Lookups(database, viewer)
    app.state.registry = metrics.registry_for(app.state.service)
    # A request meets the last of these first.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=access.MAX_BODY_BYTES)
    app.add_middleware(Shortcut, app.state.lookups)
    app.add_middleware(access.Gate, viewer, settings.require_token or not ipaddress.ip_address(address).is_loopback)
    app.add_middleware(metrics.Timed, app.state.registry)
    app.include_router(worker_routes.router)
    for router in routes.router, kernel_routes.router, access.router:
        app.include_router(router, dependencies=[access.needs(Role.READ)])
    app.get("/healthz", tags=["operations"])(health)
    app.get("/metrics", tags=["operations"], response_class=Response, dependencies=[access.needs(Role.READ)])(scrape)
    if not own_jobs_only:  # nobody browses a command's private service, and these are slow to import
        from tiletune.service import dashboard, examples

        dashboard.add_to(app)
        examples.add_to(app)
    explain_errors(app)
    return app


async def health(service: Context) -> dict[str, str]:
    """503 while the database does not answer."""
    try:
        await service.viewer.current()
    except Unreachable:  # whose message is not for strangers
        raise Unreachable("the database cannot be used") from None
    return {"status": "ok"}


def scrape(request: Request) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)
