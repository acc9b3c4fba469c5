"""Reads the matmuls out of the files that people already have. The format is told from the content."""

import os
import re
from pathlib import Path

from tiletune.client.importers import benchmark_lists, cublaslt, huggingface, lists, rocm, tunableop
from tiletune.client.importers.collector import Collector
from tiletune.client.importers.documents import read_json, read_yaml
from tiletune.client.importers.options import ImportOptions
from tiletune.client.importers.tables import Table, find_table
from tiletune.client.workload import Workload
from tiletune.kernels.errors import Refusal

__all__ = ["MAX_FILE_BYTES", "ImportOptions", "import_bytes", "import_path"]

MAX_FILE_BYTES = 64 << 20
MAX_LINES = 2_000_000
_LOGS = (tunableop, cublaslt, rocm)
_JSON_START = re.compile(r'\s*(\[\s*)?(\{\s*["}]|\]|\Z)')
_YAML_START = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]*(?:---|%YAML|-\s|\[\s*\{|\{|[\w\"']+ *:\s)")
_FORMATS = (
    "a CSV, JSON or YAML list with m, n and k; a Hugging Face config.json; a TunableOp, CUTLASS profiler, AITER or "
    "DeepBench CSV; or a cuBLASLt, hipBLASLt or rocBLAS log"
)


def import_path(path: str | os.PathLike[str], options: ImportOptions | None = None) -> Workload:
    """A folder means the config.json in it."""
    file = Path(path)
    try:
        file = file / "config.json" if file.is_dir() else file
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Refusal("file", f"cannot read {file}: {error.strerror}") from None
    return import_bytes(data, file.name, options)


def import_bytes(data: bytes, name: str, options: ImportOptions | None = None) -> Workload:
    """Unusable lines are listed in the result, which may have no entries. An unusable file raises `Refusal`."""
    if len(data) > MAX_FILE_BYTES:
        advice = "Split it, or shorten a log of bench commands with `sort | uniq -c`"
        raise Refusal("file", f"{name} is over the limit of {MAX_FILE_BYTES >> 20} MiB. {advice}")
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:
        raise Refusal("file", f"{name} is not UTF-8 text. Save a workbook, or UTF-16 text, as CSV in UTF-8")
    if not text.strip():
        raise Refusal("file", f"{name} is empty")
    if text.count("\n") > MAX_LINES:
        raise Refusal("file", f"{name} is over the limit of {MAX_LINES:,} lines. Split it")
    found = Collector(options or ImportOptions())
    return found.workload(_read(text, name, found))


def _read(text: str, name: str, found: Collector) -> str:
    """Returns the format's name, as each reader does."""
    if _JSON_START.match(text):
        return _read_document(read_json(text), found)
    if table := find_table(text):
        return _read_table(table, name, found)
    logs = [log for log in _LOGS if log.MARK.search(text)]
    if len(logs) > 1:
        kinds = " and ".join(log.NAME for log in logs)
        raise Refusal("file", f"{name} mixes {kinds} lines, which may record the same calls. Keep one kind")
    if logs:
        return str(logs[0].read(text, found))
    if _YAML_START.match(text):
        return _read_document(read_yaml(text), found)
    raise Refusal("file", f"{name} is in no known format. It can be {_FORMATS}")


def _read_document(document: object, found: Collector) -> str:
    if isinstance(document, dict) and huggingface.is_config(document):
        return huggingface.read(document, found)
    if isinstance(document, list) and rocm.is_profile(document):
        return rocm.read_profile(document, found)
    return lists.read_document(document, found)


def _read_table(table: Table, name: str, found: Collector) -> str:
    match found.options.format or benchmark_lists.format_of(table, name):
        case "cutlass":
            return benchmark_lists.read_cutlass(table, found)
        case "deepbench":
            return benchmark_lists.read_deepbench(table, found)
        case "aiter":
            return benchmark_lists.read_aiter(table, name, found)
    return lists.read_table(table, found)
