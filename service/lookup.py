"""`GET /v1/kernels/best`, the one route that deployments call in bulk."""

import asyncio
import hashlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

from pydantic import ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from tiletune.client.errors import NotFound, Unreachable
from tiletune.client.wire import Evidence, Name, SpelledPool
from tiletune.client.workload import shape_key
from tiletune.kernels.errors import TiletuneError
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Pool, Target, matching_targets
from tiletune.service import catalogue, ranges
from tiletune.service.database import Database
from tiletune.service.replies import error_reply
from tiletune.service.view import View, Viewer

PATH = "/v1/kernels/best"
_CACHED, _MAX_QUERY_BYTES, _BATCH = 5000, 1000, 500
_CACHED_SHAPES = 500
_PROBLEM_FIELDS = frozenset(Problem.model_fields)
Rows = Sequence[catalogue.Best]


class ProblemQuery(Problem):
    target: Name | None = None
    pool: SpelledPool | None = None

    @property
    def problem(self) -> Problem:
        return Problem.model_construct(**{name: getattr(self, name) for name in _PROBLEM_FIELDS})


class BestQuery(ProblemQuery):
    allow_emulated: bool = False


def meant_targets(name: str | None, pool: Pool | None, targets: Sequence[Target]) -> list[Target]:
    """An architecture means each of its models in turn. No name means the one that a job would be tuned for."""
    found = matching_targets(name, pool, targets)
    return found if name else found[:1]


@dataclass(frozen=True, slots=True)
class Answer:
    body: bytes
    etag: bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [(b"etag", self.etag), (b"cache-control", b"no-cache")]
        unchanged = any(name == b"if-none-match" and self.etag in value for name, value in scope["headers"])
        if not unchanged:
            headers += (b"content-type", b"application/json"), (b"content-length", b"%d" % len(self.body))
        await send({"type": "http.response.start", "status": 304 if unchanged else 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"" if unchanged else self.body})


class Lookups:
    """Remembers recent answers until any best changes, and asks the database for the others in batches."""

    def __init__(self, database: Database, viewer: Viewer) -> None:
        self._database, self._viewer = database, viewer
        self._view: View | None = None
        self._answers: OrderedDict[bytes, Answer] = OrderedDict()
        self._targets: dict[tuple[str | None, Pool | None], list[Target]] = {}
        self._tables: dict[str, list[ranges.Stored]] = {}  # by shape
        self._waiting: list[tuple[str, asyncio.Future[Rows]]] = []
        self._loader: asyncio.Task[None] | None = None

    async def recall(self, query_string: bytes) -> Answer:
        await self._follow()
        answers = self._answers  # an answer that is stale by the time it arrives goes into the discarded cache
        if answer := answers.get(query_string):
            answers.move_to_end(query_string)
            return answer
        fields: dict[str, Any] = dict(parse_qsl(query_string.decode("latin-1"), keep_blank_values=True))
        answer = answers[query_string] = await self.answer(BestQuery.model_validate(fields))
        if len(answers) > _CACHED:
            answers.popitem(last=False)
        return answer

    async def answer(self, query: BestQuery) -> Answer:
        view, problem = await self._follow(), query.problem
        if (targets := self._targets.get((query.target, query.pool))) is None:
            targets = meant_targets(query.target, query.pool, view.targets)
            if len(self._targets) < _CACHED:
                self._targets[query.target, query.pool] = targets
        rows: asyncio.Future[Rows] = asyncio.get_running_loop().create_future()
        self._waiting.append((problem.key, rows))
        if self._loader is None or self._loader.done():
            self._loader = asyncio.create_task(self._load())
        bests, wanted = await rows, (targets[0].pool, targets[0].name, Evidence.MEASURED, None)
        if not any(each[: len(wanted)] == wanted for each in bests):
            bests = ranges.merged(bests, await self._tables_of(problem), problem, view.targets)
        body = catalogue.choose(bests, problem, targets, query.allow_emulated).encode()
        return Answer(body, f'"{hashlib.sha256(body).hexdigest()[:32]}"'.encode())

    async def _tables_of(self, problem: Problem) -> list[ranges.Stored]:
        def read() -> list[ranges.Stored]:
            with self._database.glancing() as connection:
                return ranges.of_shape(connection, shape)

        tables, shape = self._tables, shape_key(problem)
        if (found := tables.get(shape)) is None:
            found = tables[shape] = read() if self._database.is_sqlite else await asyncio.to_thread(read)
            if len(tables) > _CACHED_SHAPES:
                del tables[next(iter(tables))]
        return found

    async def _follow(self) -> View:
        view, last = await self._viewer.current(), self._view
        if view is not last:
            if last is None or (view.revision, view.targets) != (last.revision, last.targets):
                self._answers, self._targets, self._tables = OrderedDict(), {}, {}
            self._view = view
        return view

    async def _load(self) -> None:
        while self._waiting:
            batch, self._waiting = self._waiting[:_BATCH], self._waiting[_BATCH:]
            keys = list({key for key, _ in batch})
            try:
                # A SQLite reader waits for nobody, and is done sooner than a thread could be woken.
                found = self._read(keys) if self._database.is_sqlite else await asyncio.to_thread(self._read, keys)
            except Exception as error:
                for _, rows in batch:
                    if not rows.done():
                        rows.set_exception(error)
            else:
                for key, rows in batch:
                    if not rows.done():
                        rows.set_result(found.get(key, []))

    def _read(self, keys: Sequence[str]) -> dict[str, list[catalogue.Best]]:
        with self._database.glancing() as connection:
            return catalogue.bests_of(connection, keys)


class Shortcut:
    """Answers a lookup without the router, which costs more than the lookup. The route explains a bad query."""

    def __init__(self, app: ASGIApp, lookups: Lookups) -> None:
        self._app, self._lookups = app, lookups

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply: ASGIApp = self._app
        if scope.get("path") == PATH and scope.get("method") == "GET" and len(scope["query_string"]) < _MAX_QUERY_BYTES:
            try:
                reply = await self._lookups.recall(scope["query_string"])
            except (NotFound, Unreachable) as error:
                reply = error_reply(error)
            except (ValidationError, TiletuneError):
                pass
        await reply(scope, receive, send)
