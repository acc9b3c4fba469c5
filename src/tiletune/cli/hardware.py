"""`tiletune intrinsics`."""

import json

import click
from rich.console import Console
from rich.table import Table

from tiletune.client.wire import IntrinsicEntry
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.targets import find_target


def intrinsics(target: str | None, as_json: bool) -> None:
    records = intrinsics_of(find_target(target)) if target else INTRINSICS.values()
    entries = [IntrinsicEntry.of(record) for record in records]
    if as_json:
        click.echo(json.dumps([entry.model_dump() for entry in entries], indent=2))
        return
    table = Table("name", "m x n x k", "type", "accumulator", "family", "needs", box=None, pad_edge=False)
    for entry in entries:
        table.add_row(
            entry.name, f"{entry.m}x{entry.n}x{entry.k}", entry.dtype, entry.acc_dtype, entry.family, entry.needs
        )
    Console().print(table)
