"""How errors look over HTTP."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic_core import PydanticSerializationError

from tiletune.client.errors import Busy, Conflict, NotFound, Unreachable, details
from tiletune.kernels.errors import Refusal

_STATUSES: dict[type[Exception], int] = {NotFound: 404, Conflict: 409, Busy: 429, Unreachable: 503}
_RETRY_AFTER = {429: {"Retry-After": "30"}, 503: {"Retry-After": "1"}}
# JSON can spell half of a surrogate pair, which is not text and cannot be stored.
_NOT_TEXT = UnicodeEncodeError, PydanticSerializationError


def explain_errors(app: FastAPI) -> None:
    for kind in RequestValidationError, Refusal, *_NOT_TEXT:
        app.add_exception_handler(kind, _bad_input)
    for known in _STATUSES:
        app.add_exception_handler(known, _failed)


def error_reply(error: Exception) -> JSONResponse:
    status = _STATUSES[type(error)]
    return JSONResponse({"detail": str(error)}, status, _RETRY_AFTER.get(status))


async def _failed(request: Request, error: Exception) -> JSONResponse:
    return error_reply(error)


async def _bad_input(request: Request, error: Exception) -> JSONResponse:
    if isinstance(error, RequestValidationError):
        return JSONResponse({"detail": details(error.errors())}, 422)
    refusal = error if isinstance(error, Refusal) else Refusal("request", "holds text that is not valid Unicode")
    path = [int(part) if part.isdecimal() else part for part in refusal.field.split(".")]
    where = "query" if request.method == "GET" else "body"
    return JSONResponse({"detail": [{"loc": [where, *path], "msg": refusal.reason, "type": "refused"}]}, 422)
