"""A whole database as one file, for backup and for moving between SQLite and PostgreSQL.

The file is gzipped JSON, one value to a line. A header names the format and the schema's revision. Each table is
`{"table", "columns"}` followed by its rows as arrays, with bytes in base64. `{"rows"}` ends the file with the counts.
"""

import base64
import gzip
import json
import os
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from alembic.migration import MigrationContext
from sqlalchemy import Connection, LargeBinary, MetaData, Table, insert, select

from tiletune.kernels.errors import Refusal
from tiletune.service import tables
from tiletune.service.database import Database, migrate

_FORMAT = "tiletune-database"
_BATCH_ROWS, _BATCH_BYTES = 2000, 16 << 20


def export(database: Database, path: Path) -> dict[str, int]:
    """One snapshot, so the service may keep running. Returns the rows of each table."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, database.reading() as connection:
        draft, counts = Path(scratch, path.name), {}
        draft.touch(0o600)
        with draft.open("wb") as raw:
            with gzip.open(raw, "wt", compresslevel=3, encoding="utf-8") as file:
                revision = MigrationContext.configure(connection).get_current_revision()
                print(json.dumps({"format": _FORMAT, "revision": revision}), file=file)
                for table in tables.metadata.sorted_tables:
                    if table is not tables.workers:  # they announce themselves again
                        print(json.dumps({"table": table.name, "columns": table.c.keys()}), file=file)
                        counts[table.name] = 0
                        for row in _rows(connection, table):
                            file.write(_encode(row) + "\n")
                            counts[table.name] += 1
                print(json.dumps({"rows": counts}), file=file)
            raw.flush()
            os.fsync(raw.fileno())
        draft.replace(path)
    return counts


def restore(database: Database, path: Path) -> dict[str, int]:
    """Into an empty database, all or nothing. An older file is loaded in its own schema, and then migrated."""
    with database.migrating() as connection:
        for table in tables.jobs, tables.kernels, tables.tokens:
            if connection.scalar(select(table.c.id).limit(1)):
                raise Refusal("database", f"{database.name} already has {table.name}. Import into an empty one")
        try:
            with gzip.open(path, "rt", encoding="utf-8") as lines:
                header = json.loads(lines.readline())
                if header["format"] != _FORMAT:
                    raise ValueError("it has another format")
                tables.metadata.drop_all(connection)
                connection.exec_driver_sql("DELETE FROM alembic_version")
                migrate(connection, str(header["revision"]), str(path))
                counts = _load(connection, lines)
        except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError) as error:
            raise Refusal("file", f"{path} is not a whole file from `tiletune db export` ({error})") from None
        migrate(connection, "head", str(path))
        if not database.is_sqlite:
            connection.exec_driver_sql(f"ANALYZE {', '.join(tables.metadata.tables)}")
    return counts


_encode = json.JSONEncoder(separators=(",", ":"), default=lambda content: base64.b64encode(content).decode()).encode


def _rows(connection: Connection, table: Table) -> Iterator[tuple[Any, ...]]:
    at_once = 10 if table is tables.artifacts else _BATCH_ROWS
    query = select(table).order_by(*table.primary_key).execution_options(yield_per=at_once)
    return map(tuple, connection.execute(query))


def _load(connection: Connection, lines: Iterator[str]) -> dict[str, int]:
    schema = MetaData()
    schema.reflect(connection)
    counts: dict[str, int] = {}
    heading = json.loads(next(lines, "{}"))
    while "table" in heading:
        table, names = schema.tables[heading["table"]], heading["columns"]
        binary = [name for name in names if isinstance(table.c[name].type, LargeBinary)]
        counts[table.name], heading = 0, None
        while heading is None:
            batch: list[dict[str, Any]] = []
            size = 0
            while heading is None and len(batch) < _BATCH_ROWS and size < _BATCH_BYTES:
                line = next(lines, "{}")
                if isinstance(value := json.loads(line), dict):
                    heading = value
                else:
                    row = dict(zip(names, value, strict=True))
                    batch.append(row | {name: base64.b64decode(row[name]) for name in binary})
                    size += len(line)
            if batch:
                connection.execute(insert(table), batch)
                counts[table.name] += len(batch)
    # Reading on to the end is what checks gzip's CRC.
    if heading.get("rows") != counts or next(lines, None) is not None:
        raise ValueError("rows are missing")
    return counts
