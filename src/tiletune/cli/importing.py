"""`tiletune import`."""

from typing import Any

import click
import pydantic_core

from tiletune.cli import preview, problems


def show(file: str, as_json: bool, **options: Any) -> None:
    workload = problems.read_file(file, problems.take_import_options(options))
    if as_json:
        click.echo(pydantic_core.to_json(workload.preview(), indent=2))
    else:
        preview.table(workload, file)
    preview.remarks(workload, file)
    problems.usable(workload, file)
