"""CSV as spreadsheets save it and people type it: any usual separator, titles, blank rows, any letter case."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tiletune.client.importers.collector import MAX_LINES, Collector
from tiletune.kernels.errors import Refusal

_TITLE_LINES = 50
_LONGEST_HEADER = 10_000
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\s\N{RIGHT SINGLE QUOTATION MARK}])\d{3}(?:(?P=mark)\d{3})*")
_WHOLE_NUMBERS = ("m", "n", "k", "b", "batch", "batchcount", "count", "calls", "callcount")

Cells = tuple[str, ...]


def squeezed(name: object) -> str:
    """`Out dtype`, `out_dtype` and `outDtype` are one name."""
    return re.sub(r"[\W_]", "", str(name).lower())


class Table(NamedTuple):
    text: str
    separator: str
    header_line: int
    header: Cells
    columns: Cells

    def rows(self, found: Collector) -> Iterator[tuple[int, Cells]]:
        """Without blank rows, comments and repeats of the header."""
        if self.text.count("\n") > MAX_LINES:
            raise Refusal("file", f"it has more than {MAX_LINES:,} lines, which is the limit. Split it")
        for index, name in enumerate(self.columns):
            if name and name in self.columns[:index]:
                raise Refusal("file", f"line {self.header_line}: two columns are named {self.header[index][:40]!r}")
        lines = map(_trimmed, itertools.islice(io.StringIO(self.text), self.header_line, None))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for row in reader:
                cells = tuple(map(str.strip, row))
                if any(cells[len(self.columns) :]):
                    advice = "Put quotes round a cell that holds the separator"
                    found.skip(line, f"it has {len(cells)} cells and the header has {len(self.columns)}. {advice}")
                elif any(cells) and not cells[0].startswith("#") and cells != self.header:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise Refusal("file", f"line {line}: {error}. Check its quotes") from None

    def named(self, cells: Cells) -> dict[str, str]:
        """The cells that are not empty, by squeezed column name."""
        return {
            name: cell if cell.isdigit() or name not in _WHOLE_NUMBERS else self._ungrouped(name, cell)
            for name, cell in zip(self.columns, cells, strict=False)
            if name and cell
        }

    def _ungrouped(self, name: str, cell: str) -> str:
        """Takes out thousands separators, where they can be nothing else."""
        if not (match := _GROUPED.fullmatch(cell)):
            return re.sub(r"^(\d+),(0{1,2})$", r"\1", cell)
        mark, groups = match["mark"], cell.split(match["mark"])
        plain = "".join(groups)
        if name == "m" and mark in ", " and not any(group.startswith("0") for group in groups):
            raise Refusal(name, f"{cell!r} could be one number or a list. Write {plain}, or {', '.join(groups)}")
        if groups[1:] == ["000"] and mark in ",." and mark != self.separator:
            raise Refusal(name, f"{cell!r} could be {groups[0]} or {plain}. Write it without the {mark!r}")
        return plain


def _trimmed(line: str) -> str:
    """The csv module rejects spaces after a closing quote."""
    return re.sub(r'" +(?=[,;\t|]|$)', '"', line) if '" ' in line else line


def find_table(text: str) -> Table | None:
    """The header is the first row that names columns n and k."""
    for number, line in enumerate(text[: _TITLE_LINES * _LONGEST_HEADER].split("\n", _TITLE_LINES)[:_TITLE_LINES], 1):
        for separator in ",;\t| " if len(line) < _LONGEST_HEADER else "":
            header = tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), ())))
            columns = tuple(map(squeezed, header))
            # Titles, bench commands and YAML hold these letters too, among other words.
            prose = separator == " " and not re.fullmatch(r"[A-Za-z_ ]+", line)
            titles = "n" in columns and "k" in columns and not any(re.match(r"-|[nNkK]:", cell) for cell in header)
            if titles and not prose and not (line.startswith("#") and columns[0] not in ("m", "n", "k", "")):
                return Table(text, separator, number, header, columns)
    return None
