"""The SQLite database: opening it, migrating it, and transactions."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from filelock import FileLock
from sqlalchemy import URL, Connection, Table, create_engine, event
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import DatabaseError

from tiletune.kernels.errors import TiletuneError

_BUSY_TIMEOUT_S = 30


class Database:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The driver begins no transactions of its own: `reading` and `writing` do.
        options = {"timeout": _BUSY_TIMEOUT_S, "isolation_level": None}
        self.engine = create_engine(URL.create("sqlite", database=str(path)), connect_args=options, max_overflow=-1)
        event.listen(self.engine, "connect", _configure)
        try:
            with FileLock(path.with_suffix(".lock")):  # switching to WAL does not wait for other processes
                self._migrate()
        except CommandError as error:
            raise TiletuneError(f"{path} was written by a newer tiletune ({error}). Upgrade this one") from None
        except DatabaseError as error:
            raise TiletuneError(f"cannot open {path}: {error.orig}") from None

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent snapshot."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """Takes the write lock at once, so what it reads stays true until it commits."""
        with self.engine.begin() as connection:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _migrate(self) -> None:
        with self.engine.begin() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            # Altering a SQLite table copies and drops it, which foreign keys would turn into deletions.
            connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
            connection.exec_driver_sql("BEGIN IMMEDIATE")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "tiletune.service:migrations")
            command.upgrade(config, "head")
        self.engine.dispose()  # so that no connection is left with foreign keys off


def _configure(connection: sqlite3.Connection, record: object) -> None:
    connection.execute("PRAGMA foreign_keys=ON")


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]], key: Sequence[str] = ()) -> None:
    """`key` defaults to the primary key."""
    if rows:
        key = key or [column.name for column in table.primary_key]
        statement = insert(table)
        changes = {name: statement.excluded[name] for name in rows[0] if name not in key}
        connection.execute(statement.on_conflict_do_update(index_elements=key, set_=changes), rows)
