"""Errors as they cross HTTP."""

from collections.abc import Iterable, Mapping
from typing import Any

from tiletune.kernels.errors import Refusal, TiletuneError


class NotFound(TiletuneError):
    """404."""


class Conflict(TiletuneError):
    """409: the request was right once, or would be right for someone else."""


class Denied(TiletuneError):
    """401 or 403: the token is missing, unknown or revoked, or its role does not allow this."""


class Busy(TiletuneError):
    """429: the queue is full. Trying again later may work."""


class Unreachable(TiletuneError):
    """The service did not answer, or failed to. Trying again may work."""


def details(errors: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """pydantic's errors as a 422 lists them: without the input, which may be huge or not JSON."""
    return [
        {"loc": list(error["loc"]), "msg": error["msg"].removeprefix("Value error, "), "type": error["type"]}
        for error in errors
        if error["type"] != "default_factory_not_called"  # only an echo of another error
    ]


def as_refusal(errors: Iterable[Mapping[str, Any]]) -> Refusal:
    first = details(errors)[0]
    field = ".".join(str(part) for part in first["loc"] if part not in ("body", "query", "path"))
    return Refusal(field or "request", first["msg"])
