"""Our own lists: CSV, JSON or YAML, with the fields of a problem, and optionally `count` and `name`."""

import difflib
from collections.abc import Mapping
from typing import Any

from tiletune.client.importers.collector import Collector, Fields
from tiletune.client.importers.documents import line_of
from tiletune.client.importers.tables import Cells, Table, squeezed
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem

_NAME = "list of problems"
_FIELDS = {squeezed(name): name for name in (*Problem.model_fields, "count", "names")} | {
    "name": "names",
    "layer": "names",
    "calls": "count",
    "callcount": "count",
    "batchcount": "batch",
}
_KNOWN = ", ".join((*Problem.model_fields, "count", "name"))
# Passing over one of these columns would change what the rows mean.
_MEANINGFUL = ("b", "at", "bt", "lda", "ldb", "ldc", "layout", "precision", "type", "datatype", "transpose", "epilogue")


def read_table(table: Table, found: Collector) -> str:
    for title, column in zip(table.header, table.columns, strict=True):
        if column and column not in _FIELDS:
            if column in _MEANINGFUL or difflib.get_close_matches(column, _FIELDS, cutoff=0.75):
                reason = f"unknown column {title[:40]!r}. The columns are: {_KNOWN}"
                raise Refusal("file", f"line {table.header_line}: {reason}")
            found.note(f"the column {title[:40]!r} is not a field of a problem, and was passed over")
    if "transb" not in table.columns and found.options.trans_b is None:
        found.note("there is no trans_b column, so B is stored [k,n]. For Linear weights, which are [n,k]: --trans-b")

    def read(cells: Cells) -> Fields:
        return _fields(
            {_FIELDS[name]: cell for name, cell in table.named(cells, m_lists=True).items() if name in _FIELDS}
        )

    for line, cells in table.rows(found):
        found.add(line, read, cells)
    return _NAME


def read_document(document: object, found: Collector) -> str:
    """A list, one problem, or a mapping that has the list under `problems`, as a preview and a job do."""
    if isinstance(document, dict):
        parts = {squeezed(key): value for key, value in document.items()}
        if "problems" in parts:
            for key in parts.keys() - {"problems", "skipped"}:
                if key in _FIELDS and _FIELDS[key] != "names":
                    raise Refusal("file", f"{key} stands beside the problems. Put it in each, or give it as an option")
                found.note(f"{key[:40]!r}, beside the problems, was passed over")
        document = parts.get("problems", [document] if "k" in parts else None)
    if not isinstance(document, list):
        raise Refusal(
            "file", "it holds neither a list of problems, such as [{m: 16, n: 64, k: 64}], nor a model's config"
        )
    line = 1
    for place, item in enumerate(document, 1):
        line = line_of(item, line)
        if isinstance(item, dict):
            found.add(line, _item, item)
        else:
            found.skip(line, f"item {place} of the list is not a mapping with m, n and k")
    return _NAME


def _item(item: Mapping[Any, Any]) -> Fields:
    fields = {}
    for key, value in item.items():
        name = key if key in Problem.model_fields else _FIELDS.get(squeezed(key))
        if name is None:
            raise ValueError(f"unknown field {str(key)[:40]!r}. The fields are: {_KNOWN}")
        if name in fields:
            raise Refusal(name, "it is given twice")
        fields[name] = value.strip() if isinstance(value, str) else value
    return _fields({name: value for name, value in fields.items() if value not in (None, "")})


def _fields(fields: Fields) -> Fields:
    for name in "trans_a", "trans_b":
        if fields.get(name) in ("N", "n", "T", "t"):
            advice = "Write true or false for a row-major problem; for BLAS's meaning, give a CSV --format deepbench"
            raise Refusal(name, f"{fields[name]} is how BLAS writes it, and BLAS exchanges M and N. {advice}")
    for name in "activation", "scale", "accumulate":
        if isinstance(fields.get(name), str):
            fields[name] = fields[name].lower()
    if isinstance(fields.get("names"), str | int):
        fields["names"] = [str(fields["names"])]
    return fields
