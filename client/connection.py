"""HTTP requests to the service, with its errors turned back into exceptions."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel

from tiletune.client.errors import Busy, Conflict, Denied, NotFound, Unreachable, as_refusal
from tiletune.kernels.errors import Refusal, TiletuneError

Model = TypeVar("Model", bound=BaseModel)
_TIMEOUT_S = 60
_LOOPBACK_MOUNTS = ("all://127.0.0.1", "all://localhost", "all://[::1]")
_ERRORS = {401: Denied, 403: Denied, 404: NotFound, 409: Conflict, 429: Busy}


class Connection:
    def __init__(self, url: str, token: str | None, headers: Mapping[str, str] | None = None) -> None:
        self.url = url if "://" in url else f"http://{url}"
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise Refusal("token", "has characters that no token has. Copy it again")
        try:
            self._http = httpx.Client(
                base_url=self.url,
                headers=dict(headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {}),
                timeout=_TIMEOUT_S,
                mounts=dict.fromkeys(_LOOPBACK_MOUNTS),  # HTTP_PROXY cannot reach this machine's own service
            )
        except httpx.InvalidURL as error:
            raise Refusal("server", f"{url!r} is not a URL such as http://127.0.0.1:8000 ({error})") from None

    def close(self) -> None:
        self._http.close()

    @contextlib.contextmanager
    def stream(
        self,
        method: str,
        path: str,
        body: BaseModel | None = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> Iterator[httpx.Response]:
        try:
            with self._http.stream(
                method,
                path,
                content=body.model_dump_json() if body else None,
                headers={"Content-Type": "application/json", **(headers or {})},
                params={name: value for name, value in query.items() if value is not None},
            ) as response:
                if not response.is_success:
                    raise self._error(response)
                yield response
        except httpx.TransportError as error:
            raise Unreachable(f"no answer from {self.url} ({error}). Is `tiletune serve` running there?") from None

    def read(self, method: str, path: str, body: BaseModel | None = None, **query: Any) -> bytes:
        with self.stream(method, path, body, **query) as response:
            return response.read()

    def ask(self, reply: type[Model], method: str, path: str, body: BaseModel | None = None, **query: Any) -> Model:
        return reply.model_validate_json(self.read(method, path, body, **query))

    def _error(self, response: httpx.Response) -> TiletuneError:
        response.read()
        is_json = response.headers.get("content-type") == "application/json"
        detail = response.json().get("detail") if is_json else None
        if response.status_code == httpx.codes.UNPROCESSABLE_ENTITY and detail:
            return as_refusal(detail)
        if response.status_code == httpx.codes.REQUEST_ENTITY_TOO_LARGE:
            return Refusal("request", f"is larger than {self.url} accepts")
        kind = Unreachable if response.is_server_error else _ERRORS.get(response.status_code, TiletuneError)
        return kind(detail or f"{self.url} answered {response.status_code} {response.reason_phrase}")
