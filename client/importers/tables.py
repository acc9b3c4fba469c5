"""CSV as spreadsheets save it and people type it: any usual separator, titles, blank rows, any letter case."""

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from tiletune.client.importers.collector import Collector
from tiletune.kernels.errors import Refusal

_TITLE_LINES = 50
_LONGEST_HEADER = 10_000
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[,.'\s\N{RIGHT SINGLE QUOTATION MARK}])\d{3}(?:(?P=mark)\d{3})*")
_EXPONENT = re.compile(r"([1-9])[.,]?(\d*)[eE]\+?(\d\d?)")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum):?", re.IGNORECASE)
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
        for index, name in enumerate(self.columns):
            if name and name in self.columns[:index]:
                raise Refusal("file", f"line {self.header_line}: two columns are named {self.header[index][:40]!r}")
        lines = map(_trimmed, itertools.islice(io.StringIO(self.text), self.header_line, None))
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for row in reader:
                cells = tuple(map(str.strip, row))
                first = next(filter(None, cells), "")
                if not first or cells == self.header or (first.startswith("#") and not any(cells[1:])):
                    pass
                elif cells[0].startswith("#"):
                    found.skip(line, f"{first[:40]!r} starts with #, as a comment or a spreadsheet's error does")
                elif _TOTAL.fullmatch(first):
                    found.skip(line, "it is a row of totals")
                elif any(cells[len(self.columns) :]):
                    advice = "Put quotes round a cell that holds the separator"
                    found.skip(line, f"it has {len(cells)} cells and the header has {len(self.columns)}. {advice}")
                else:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise Refusal("file", f"line {line}: {error}. Check its quotes") from None

    def named(self, cells: Cells, *, m_lists: bool = False) -> dict[str, str]:
        """The cells that are not empty, by squeezed column name."""
        return {
            name: cell if cell.isdigit() or name not in _WHOLE_NUMBERS else self._plain(name, cell, m_lists)
            for name, cell in zip(self.columns, cells, strict=False)
            if name and cell
        }

    def _plain(self, name: str, cell: str, m_lists: bool) -> str:
        """A whole number without a spreadsheet's formatting, where that can mean only one thing."""
        if match := _EXPONENT.fullmatch(cell):
            digits, exponent = match[1] + match[2], int(match[3])
            if len(digits) <= exponent:
                raise Refusal(name, f"{cell!r} may have been rounded. Write all of its digits")
            return cell if digits[exponent + 1 :].strip("0") else digits[: exponent + 1]
        if not (match := _GROUPED.fullmatch(cell)):
            return re.sub(r"^(\d+),(0{1,2})$", r"\1", cell)
        mark, groups = match["mark"], cell.split(match["mark"])
        plain = "".join(groups)
        if m_lists and name == "m" and mark in ", " and not any(group.startswith("0") for group in groups):
            raise Refusal(name, f"{cell!r} could be one number or a list. Write {plain}, or {', '.join(groups)}")
        if groups[1:] == ["000"] and mark in ",." and mark != self.separator:
            raise Refusal(name, f"{cell!r} could be {groups[0]} or {plain}. Write it without the {mark!r}")
        return plain


def _trimmed(line: str) -> str:
    """The csv module rejects spaces after a closing quote."""
    return re.sub(r'" +(?=[,;\t|]|$)', '"', line) if '" ' in line else line


def find_table(text: str) -> Table | None:
    """The header names columns n and k. A title may too, so it is the last such line above the numbers."""
    table = None
    for number, line in enumerate(text[: _TITLE_LINES * _LONGEST_HEADER].split("\n")[:_TITLE_LINES], 1):
        if len(line) > _LONGEST_HEADER:
            continue
        if table and sum(cell[:1].isdigit() for cell in _cells(line, table.separator)) >= len("nk"):
            break
        # Prose and commands hold spaces too, so only plain words make a header that is separated by them.
        for separator in ",;\t| " if re.fullmatch(r"[A-Za-z_ ]+", line) else ",;\t|":
            header = _cells(line, separator)
            columns = tuple(map(squeezed, header))
            if "n" in columns and "k" in columns:
                table = Table(text, separator, number, header, columns)
    return table


def _cells(line: str, separator: str) -> Cells:
    return tuple(map(str.strip, next(csv.reader([line], delimiter=separator, skipinitialspace=True), ())))
