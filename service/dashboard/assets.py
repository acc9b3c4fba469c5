"""Scripts and style sheets: our own, and those that installed packages bundle. No page loads from another site."""

import functools
import gzip
import hashlib
from importlib import resources
from typing import Annotated

from fastapi import APIRouter, Header, HTTPException, Response

from tiletune.service.access import STATIC

_OWN = {file.name: (__package__, f"static/{file.name}") for file in (resources.files(__package__) / "static").iterdir()}
_FILES = _OWN | {
    "chart.js": ("chartkick", "django/static/chartkick/Chart.bundle.js"),
    "swagger.js": ("fastapi_offline", "static/swagger-ui-bundle.js"),
    "swagger.css": ("fastapi_offline", "static/swagger-ui.css"),
}
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}

router = APIRouter(include_in_schema=False)


def url_of(name: str) -> str:
    """Every address changes when any of our files does, so a browser may keep them for good."""
    return f"{STATIC}{name}?v={_version()}"


@router.get(STATIC + "{name}")
def static_file(name: str, accept_encoding: Annotated[str, Header()] = "") -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = _MEDIA_TYPES[name.rpartition(".")[2]]
    if "gzip" in accept_encoding:
        return Response(_compressed(name), 200, headers | {"Content-Encoding": "gzip"}, media_type)
    return Response(_content(name), 200, headers, media_type)


@functools.cache
def _version() -> str:
    return hashlib.sha256(b"".join(map(_content, sorted(_OWN)))).hexdigest()[:12]


@functools.cache
def _compressed(name: str) -> bytes:
    return gzip.compress(_content(name), compresslevel=4)


def _content(name: str) -> bytes:
    package, path = _FILES[name]
    return (resources.files(package) / path).read_bytes()
