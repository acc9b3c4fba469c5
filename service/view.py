"""What every request needs from the database, kept in memory and never as much as a second old."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import func, select

from tiletune.kernels.targets import Target
from tiletune.service import fleet, tokens
from tiletune.service.database import Database
from tiletune.service.tables import dispatch_tables, promotions, withdrawals
from tiletune.service.tokens import Holder

_REFRESH_S, _MAX_AGE_S = 0.25, 0.75
_REVISION = select(
    *(
        select(figure).scalar_subquery()
        for figure in (
            func.max(promotions.c.id),
            func.max(dispatch_tables.c.id),
            func.count(withdrawals.c.id),
            func.max(withdrawals.c.withdrawn_at),
        )
    )
)


@dataclass(frozen=True)
class View:
    read_at: float  # on the monotonic clock, before the first query
    holders: Mapping[str, Holder]
    targets: Sequence[Target]
    revision: tuple[object, ...]  # changes with anything that a lookup's answer depends on


class Viewer:
    """`local_targets` are this machine's GPUs, whose workers may still be starting."""

    def __init__(self, database: Database, own_holders: Mapping[str, Holder], local_targets: Sequence[Target]) -> None:
        self._database, self._own_holders, self._local_targets = database, own_holders, local_targets
        self._view = self._read()
        self._changed_at = self._view.read_at
        self._reading: asyncio.Task[None] | None = None

    def changed(self) -> None:
        """Called after a commit, so that this process shows its own writes at once."""
        self._changed_at = time.monotonic()

    async def current(self, max_age_s: float = _MAX_AGE_S) -> View:
        """Under steady traffic it is read again in the background, and no request waits."""
        now = time.monotonic()
        oldest = max(now - max_age_s, self._changed_at)
        while self._view.read_at < oldest:
            await asyncio.shield(self._refresh())
        if now - self._view.read_at > _REFRESH_S:
            self._refresh()
        return self._view

    def _refresh(self) -> asyncio.Task[None]:
        async def replace() -> None:
            self._view = await asyncio.to_thread(self._read)

        if self._reading is None or self._reading.done():
            self._reading = asyncio.create_task(replace())
            # A failure that nobody waits for is met again by the first request that has to wait.
            self._reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._reading

    def _read(self) -> View:
        read_at = time.monotonic()
        with self._database.glancing() as connection:
            return View(
                read_at,
                {**self._own_holders, **tokens.holders(connection)},
                fleet.targets(connection, self._local_targets),
                tuple(connection.execute(_REVISION).one()),
            )
