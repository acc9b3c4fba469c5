"""Pages by cursor, which cost the same however deep they lie."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field
from sqlalchemy import Column, Connection, Row, Select

from tiletune.client.wire import MAX_PAGE
from tiletune.kernels.record import Record


class Paging(Record):
    after: int | None = Field(default=None, ge=0, lt=1 << 63, description="The previous page's `next`.")
    limit: int = Field(default=100, ge=1, le=MAX_PAGE)

    def fetch(
        self, connection: Connection, query: Select[Any], cursor: Column[int], newest_first: bool = False
    ) -> tuple[Sequence[Row[Any]], int | None]:
        """The rows, and the cursor of the next page. The query must select `cursor`."""
        if self.after is not None:
            query = query.where(cursor < self.after if newest_first else cursor > self.after)
        rows = connection.execute(query.order_by(cursor.desc() if newest_first else cursor).limit(self.limit + 1)).all()
        return self.cut(rows, cursor)

    def cut(self, rows: Sequence[Row[Any]], cursor: Column[int]) -> tuple[Sequence[Row[Any]], int | None]:
        """`rows` has one row more than the page if there is a next page."""
        return rows[: self.limit], rows[self.limit - 1]._mapping[cursor] if len(rows) > self.limit else None
