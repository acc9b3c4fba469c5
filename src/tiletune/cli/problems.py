"""The problems that a command names, by shapes or in a file: the other half of `options.workload`."""

import re
import sys
from typing import Any

import click

from tiletune.cli import preview
from tiletune.client.importers import MAX_FILE_BYTES, ImportOptions, import_bytes, import_path
from tiletune.client.importers.shapes import import_shape
from tiletune.client.wire import MAX_PROBLEMS
from tiletune.client.workload import Entry, Workload, merged
from tiletune.kernels.errors import Refusal


def take_import_options(options: dict[str, Any]) -> ImportOptions:
    """Removes them from a command's options."""
    given = {name: options.pop(name, None) for name in ImportOptions.model_fields}
    return ImportOptions.model_validate({name: value for name, value in given.items() if value is not None})


def read_file(path: str, options: ImportOptions) -> Workload:
    if path == "-":
        return import_bytes(sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input", options)
    return import_path(path, options)


def take_entries(options: dict[str, Any]) -> list[Entry]:
    """Removes what `options.workload` declares from a command's options. Unusable lines go to standard error."""
    shapes, files, reading = options.pop("shapes"), options.pop("files"), take_import_options(options)
    entries = [_shape(shape, reading) for shape in shapes]
    if not shapes and not files:
        raise Refusal("problems", "name a shape, such as 4096x4096x4096, or a file with --from")
    if not files and (reading.fused or reading.tensor_parallel > 1 or reading.format):
        raise Refusal("from", "--fused, --tensor-parallel and --format say how to read a file. Name one with --from")
    for path in files:
        workload = read_file(path, reading)
        preview.remarks(workload, path)
        entries += usable(workload, path)
    if len(entries := merged(entries)) > MAX_PROBLEMS:
        raise Refusal("problems", f"these are {len(entries):,}, and the limit is {MAX_PROBLEMS:,}. Take them in parts")
    return entries


def usable(workload: Workload, path: str) -> tuple[Entry, ...]:
    if not workload.entries:
        raise Refusal("file", f"{path} has no usable problem")
    return workload.entries


def _shape(shape: str, options: ImportOptions) -> Entry:
    if re.match(r"-\D", shape):
        raise click.NoSuchOption(shape, ctx=click.get_current_context())
    return import_shape(shape, options)
