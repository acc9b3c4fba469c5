"""Assembles the FastAPI application: routes, who may use them, and how errors look."""

import contextlib
import ipaddress
import secrets
from collections.abc import AsyncIterator, Sequence
from importlib import metadata
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from tiletune.client.errors import Conflict, NotFound, details
from tiletune.client.settings import Settings
from tiletune.kernels.errors import Refusal
from tiletune.kernels.targets import Target
from tiletune.service import dashboard, routes, worker_routes
from tiletune.service.context import Context, Service
from tiletune.service.database import Database
from tiletune.service.dispatcher import Dispatcher

MAX_BODY_BYTES = 8 << 20


def create_app(
    settings: Settings, address: str = "127.0.0.1", local_targets: Sequence[Target] = (), own_jobs_only: bool = False
) -> FastAPI:
    """`address` is the IP address that it will listen on. Off loopback, every data route needs the token."""
    database = Database(settings.home / "tiletune.db")
    dispatcher = Dispatcher(database, settings, own_jobs_only)

    @contextlib.asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        dispatcher.start()
        yield
        dispatcher.stop()
        database.engine.dispose()

    app = FastAPI(title="tiletune", version=metadata.version("tiletune"), lifespan=lifespan, redoc_url=None)
    app.state.service = Service(settings, database, dispatcher, settings.home_token(), local_targets)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    guard = [Depends(_require_token)]
    loopback = ipaddress.ip_address(address).is_loopback
    if loopback:  # a web page can point a name of its own at this address
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=["localhost", "127.0.0.1", "[::1]", address])
    app.include_router(routes.router, dependencies=[] if loopback else guard)
    app.include_router(dashboard.router, dependencies=[] if loopback else guard)
    app.include_router(worker_routes.router, dependencies=guard)
    app.get("/healthz")(health)
    for kind in RequestValidationError, Refusal, NotFound, Conflict:
        app.add_exception_handler(kind, _error_reply)
    return app


async def health() -> dict[str, str]:
    return {"status": "ok"}


async def _require_token(
    service: Context, given: Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]
) -> None:
    if given is None or not secrets.compare_digest(given.credentials.encode(), service.token.encode()):
        advice = "this needs the service's token. Set TILETUNE_TOKEN to the content of `token` in its TILETUNE_HOME"
        raise HTTPException(401, advice, headers={"WWW-Authenticate": "Bearer"})


async def _error_reply(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": details(error.errors())}, 422)
    if isinstance(error, Refusal):
        path = [int(part) if part.isdigit() else part for part in error.field.split(".")]
        where = "query" if request.method == "GET" else "body"
        return JSONResponse({"detail": [{"loc": [where, *path], "msg": error.reason, "type": "refused"}]}, 422)
    return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 409)
