"""The database, SQLite or PostgreSQL: opening it, migrating it, and transactions."""

import contextlib
import functools
import math
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Connection, Executable, Table, create_engine, event, func, make_url, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, DataError, DBAPIError, OperationalError

from tiletune.client.errors import Unreachable
from tiletune.kernels.errors import Refusal, TiletuneError

THREADS = 16  # that handle requests; each holds at most one connection
_WAIT_S, _CONNECT_S = 30, 3
_WRITE_LOCK = int.from_bytes(b"tiletune")
# A process that stalls while it holds a lock is cut off, rather than stalling all the others.
_POSTGRESQL_BEGIN = (
    f"BEGIN; SET LOCAL lock_timeout = '{2 * _WAIT_S}s'; SET LOCAL idle_in_transaction_session_timeout = '{_WAIT_S}s'"
)


class Database:
    """`location` is a PostgreSQL URL or a SQLite file. One that is down or full raises `Unreachable`."""

    def __init__(self, location: str | Path) -> None:
        self._url = _parse(str(location))
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self.name = str(self._url.database if self.is_sqlite else self._url.set(drivername="postgresql", query={}))
        self.failed_at = -math.inf  # on the monotonic clock
        self._writer = threading.Lock()  # threads queue here: SQLite's own wait is a sleep
        # The drivers begin no transactions of their own: `reading` and `writing` do.
        options: dict[str, Any] = {"autocommit": True, "connect_timeout": _CONNECT_S}
        if self.is_sqlite:
            options = {"timeout": _WAIT_S, "isolation_level": None}
            Path(self.name).parent.mkdir(parents=True, exist_ok=True)
        self.engine = create_engine(
            self._url, connect_args=options, pool_size=THREADS + 4, pool_pre_ping=not self.is_sqlite, pool_use_lifo=True
        )
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        with self.migrating() as connection:
            migrate(connection, "head", self.name)

    def reading(self) -> contextlib.AbstractContextManager[Connection]:
        """One consistent snapshot."""
        return self._transaction("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")

    def glancing(self) -> contextlib.AbstractContextManager[Connection]:
        """For a single query, which needs no transaction."""
        return self._transaction(None)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """Takes the write lock at once, so what it reads stays true until it commits."""
        with self._writer, self._transaction(self._begin_writing) as connection:
            yield connection

    def renewing(self) -> contextlib.AbstractContextManager[Connection]:
        """For heartbeats and trials, which lock only their own rows: on PostgreSQL they run side by side."""
        return self.writing() if self.is_sqlite else self._transaction(_POSTGRESQL_BEGIN)

    @contextlib.contextmanager
    def migrating(self) -> Iterator[Connection]:
        """A write transaction in which tables may be altered."""
        # Switching to WAL does not wait for other processes.
        lock = FileLock(Path(self.name).with_suffix(".lock")) if self.is_sqlite else contextlib.nullcontext()
        try:
            with lock, self.engine.begin() as connection:
                if self.is_sqlite:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                    # Altering a SQLite table copies and drops it, which foreign keys would turn into deletions.
                    connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
                connection.exec_driver_sql(self._begin_writing)
                yield connection
        except DatabaseError as error:
            raise TiletuneError(f"cannot open {self.name}: {_cause(error)}") from None
        finally:
            self.engine.dispose()  # so that no connection is left with foreign keys off

    @property
    def _begin_writing(self) -> str:
        if self.is_sqlite:
            return "BEGIN IMMEDIATE"
        return f"{_POSTGRESQL_BEGIN}; SELECT pg_advisory_xact_lock({_WRITE_LOCK})"

    @contextlib.contextmanager
    def _transaction(self, begin: str | None) -> Iterator[Connection]:
        try:
            with self.engine.begin() as connection:
                if begin:
                    connection.exec_driver_sql(begin)
                yield connection
        except DataError as error:  # such as a NUL in a name, which PostgreSQL cannot hold
            raise Refusal("request", _cause(error)) from None
        except DBAPIError as error:
            if not (isinstance(error, OperationalError) or error.connection_invalidated):
                raise
            self.failed_at = time.monotonic()
            raise Unreachable(f"the database cannot be used: {_cause(error)}") from None


def migrate(connection: Connection, revision: str, name: str) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tiletune.service:migrations")
    try:
        command.upgrade(config, revision)
    except CommandError as error:
        raise TiletuneError(f"{name} was written by a newer tiletune ({error}). Upgrade this one") from None


def next_id(connection: Connection, table: Table) -> int:
    """Only under the write lock."""
    return int(connection.scalar(select(func.max(table.c.id))) or 0) + 1


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Each row is whole, and replaces the one with its primary key."""
    if rows:
        connection.execute(_upsert(connection.dialect.name, table), rows)


@functools.cache
def _upsert(dialect: str, table: Table) -> Executable:
    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    changes = {column.name: statement.excluded[column.name] for column in table.c if not column.primary_key}
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def _parse(location: str) -> URL:
    if "://" not in location:
        return URL.create("sqlite", database=str(Path(location).expanduser().resolve()))
    with contextlib.suppress(ArgumentError, ValueError):
        url = make_url(location)
        if url.get_backend_name() in ("postgresql", "postgres"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
            return _parse(str(url.database))
    raise Refusal("database", "must be postgresql://USER:PASSWORD@HOST/NAME, or the path of a SQLite file")


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA foreign_keys=ON")


def _cause(error: DBAPIError) -> str:
    return str(error.orig).partition("\n")[0]
