"""Who may ask for what. The gate checks the host, the origin and the token; each route names the role that it needs."""

import functools
import ipaddress
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlencode, urlsplit

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.security import HTTPBearer
from starlette.requests import HTTPConnection, cookie_parser
from starlette.types import ASGIApp, Receive, Scope, Send

from tiletune.client.errors import Unreachable
from tiletune.client.wire import Role
from tiletune.service.tokens import Holder, digest
from tiletune.service.view import Viewer

COOKIE = "tiletune_token"
MAX_BODY_BYTES = 8 << 20
SIGN_IN, STATIC = "/sign-in", "/static/"
OPEN_PATHS = ("/healthz", SIGN_IN)  # and the scripts and style sheets under STATIC, which hold no data
_LOCAL_USER = Holder(None, Role.SUBMIT)
_ADVICE = "Set TILETUNE_TOKEN to one from `tiletune token create --role {role}`, run where the service runs"


class Gate:
    """Plain ASGI, which costs a request a few microseconds. It turns a stranger away before any body is read."""

    def __init__(self, app: ASGIApp, viewer: Viewer, needs_token: bool) -> None:
        self._app, self._viewer, self._needs_token = app, viewer, needs_token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = self._app
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            try:
                self._check_site(headers)
                if scope["path"] not in OPEN_PATHS and not scope["path"].startswith(STATIC):
                    scope["holder"] = await self._identify(headers)
            except HTTPException as error:
                reply = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
                if error.status_code == 401 and wants_page(scope):
                    wanted = f"{scope['path']}?{scope['query_string'].decode('latin-1')}".removesuffix("?")
                    reply = RedirectResponse(f"{SIGN_IN}?{urlencode({'next': wanted})}", 303)
        await reply(scope, receive, send)

    def _check_site(self, headers: Mapping[bytes, bytes]) -> None:
        host, origin = headers.get(b"host", b"").lower(), headers.get(b"origin")
        # A web page can point a name of its own at this address. It cannot come by a token that way.
        if not self._needs_token and not _is_loopback(host):
            raise HTTPException(400, "the Host header is not this machine. Behind a proxy, serve with --require-token")
        if origin is not None and origin.lower().partition(b"://")[2] != host:
            raise HTTPException(403, "pages of other sites may not use this service")

    async def _identify(self, headers: Mapping[bytes, bytes]) -> Holder:
        holder = None
        if secret := _secret(headers):
            key = digest(secret)
            try:
                holder = (await self._viewer.current()).holders.get(key)
                holder = holder or (await self._viewer.current(max_age_s=0)).holders.get(key)  # it may be new
            except Unreachable:  # whose message is not for strangers
                raise HTTPException(503, "the database cannot be used", {"Retry-After": "1"}) from None
        if holder and not holder.revoked:
            return holder
        if holder and (self._needs_token or b"authorization" in headers):
            raise _unauthorized("this token has been revoked", holder.role)
        if self._needs_token:
            raise _unauthorized("this token is not known here" if secret else "this needs a token", "ROLE")
        return _LOCAL_USER


def wants_page(scope: Scope) -> bool:
    """Whether a browser is opening a page, rather than a program calling the API."""
    accepted = dict(scope["headers"]).get(b"accept", b"")
    return scope["method"] == "GET" and b"text/html" in accepted and not scope["path"].startswith(("/v1/", "/metrics"))


def _secret(headers: Mapping[bytes, bytes]) -> str | None:
    scheme, _, secret = headers.get(b"authorization", b"").decode("latin-1").partition(" ")
    if scheme.lower() == "bearer":
        return secret.strip()
    return cookie_parser(headers[b"cookie"].decode("latin-1")).get(COOKIE) if b"cookie" in headers else None


@functools.lru_cache(16)
def _is_loopback(host: bytes) -> bool:
    try:
        name = urlsplit(f"//{host.decode()}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def _unauthorized(reason: str, role: str) -> HTTPException:
    return HTTPException(401, f"{reason}. {_ADVICE.format(role=role)}", {"WWW-Authenticate": "Bearer"})


class _Needs(HTTPBearer):
    """It is an HTTPBearer so that the OpenAPI page offers to send a token."""

    def __init__(self, role: Role) -> None:
        super().__init__(scheme_name="token")
        self._role = role

    async def __call__(self, request: HTTPConnection) -> Any:
        holder: Holder = request.scope["holder"]
        if holder.role.covers(self._role):
            return holder
        if holder.name is None:
            raise _unauthorized(f"this needs a token with the {self._role} role", self._role)
        raise HTTPException(403, f"this needs the {self._role} role, and the token has the {holder.role} role")


def needs(role: Role) -> Any:
    return Depends(_Needs(role))


Submitter = Annotated[Holder, needs(Role.SUBMIT)]
Admin = Annotated[Holder, needs(Role.ADMIN)]

router = APIRouter(prefix="/v1", tags=["access"])


@router.post("/session", status_code=204)
async def sign_in(request: Request, response: Response, holder: Annotated[Holder, needs(Role.READ)]) -> None:
    """Moves the request's token into a cookie, which a browser then sends and no script can read."""
    secret = _secret(dict(request.scope["headers"]))
    if holder.name is None or secret is None:
        raise _unauthorized("this needs a token", Role.READ)
    response.set_cookie(COOKIE, secret, httponly=True, samesite="strict", secure=request.url.scheme == "https")


@router.delete("/session", status_code=204)
async def sign_out(response: Response) -> None:
    response.delete_cookie(COOKIE, httponly=True, samesite="strict")
