"""What every page shares: the templates, the security headers, paging, and errors that a browser can show."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute
from jinja2 import Environment, PackageLoader, StrictUndefined
from pydantic import ValidationError

from tiletune.client.errors import NotFound, Unreachable, as_refusal
from tiletune.client.wire import Role
from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import cdiv
from tiletune.service import access
from tiletune.service.dashboard import assets, wording

ROWS = 50
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}
PageNumber = Annotated[int, Query(ge=1)]

_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= wording.FILTERS
_templates.globals["asset"] = assets.url_of


@dataclass(frozen=True)
class Pager:
    asked: int
    total: int
    rows: int = ROWS

    @property
    def last(self) -> int:
        return max(1, cdiv(self.total, self.rows))

    @property
    def number(self) -> int:
        """A link outlives the rows that it was made for, and then shows the last page."""
        return min(self.asked, self.last)

    @property
    def start(self) -> int:
        return (self.number - 1) * self.rows

    @property
    def stop(self) -> int:
        return min(self.total, self.start + self.rows)


def address_of(request: Request) -> str:
    """The service's, as the browser reaches it."""
    return str(request.base_url).rstrip("/")


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    def link(path: str = request.url.path, **changes: object) -> str:
        """This page's address, with these parameters changed. None removes one."""
        query = {
            name: value for name, value in (dict(request.query_params) | changes).items() if value not in (None, "")
        }
        return f"{path}?{urlencode(query)}" if query else path

    holder = request.scope.get("holder")
    shared = {"link": link, "holder": holder, "may_submit": holder and holder.role.covers(Role.SUBMIT)}
    text = _templates.get_template(template).render(shared | values, server=address_of(request))
    return HTMLResponse(text, status, HEADERS)


class _Page(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def explained(request: Request) -> Response:
            try:
                return await handle(request)
            except (RequestValidationError, ValidationError) as error:
                return _error(request, 422, as_refusal(error.errors()))
            except Refusal as error:
                return _error(request, 422, error)
            except NotFound as error:
                return _error(request, 404, error)
            except Unreachable as error:
                return _error(request, 503, error)

        return explained


def page_router() -> APIRouter:
    return APIRouter(route_class=_Page, include_in_schema=False)


async def no_such_page(request: Request, error: Any) -> Response:
    if access.wants_page(request.scope):
        return _error(request, 404, "there is no page at this address")
    return await http_exception_handler(request, error)


def _error(request: Request, status: int, reason: object) -> HTMLResponse:
    return render(request, "error.html", status, status=status, reason=reason)


router = page_router()


@router.get(access.SIGN_IN)
def sign_in(request: Request) -> HTMLResponse:
    return render(request, "sign_in.html")


@router.get("/docs", dependencies=[access.needs(Role.READ)])
def http_reference(request: Request) -> HTMLResponse:
    return render(request, "reference.html")
