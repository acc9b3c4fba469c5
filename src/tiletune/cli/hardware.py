"""`tiletune intrinsics` and `tiletune source`."""

import json
from typing import Any

import click
from rich.console import Console
from rich.table import Column, Table

from tiletune.client.catalogue_wire import TableFilter
from tiletune.client.wire import IntrinsicEntry, JobRequest
from tiletune.kernels.compilers import compiler_for
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import INTRINSICS, intrinsics_of
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, Target, find_target
from tiletune.search.model import ranked


def intrinsics(target: str | None, pool: str | None, as_json: bool) -> None:
    wanted = TableFilter(target=target, pool=pool).pool
    if target or wanted == Pool.VULKAN:
        records = intrinsics_of(_target(target, wanted))
    else:
        records = [record for record in INTRINSICS.values() if wanted in (None, record.pool)]
    entries = [IntrinsicEntry.of(record) for record in records]
    if as_json:
        click.echo(json.dumps([entry.model_dump() for entry in entries], indent=2))
        return
    table = Table(
        Column("name", no_wrap=True), "m x n x k", "type", "sums", "family", "needs", box=None, pad_edge=False
    )
    for entry in entries:
        table.add_row(
            entry.name, f"{entry.m}x{entry.n}x{entry.k}", entry.dtype, entry.acc_dtype, entry.family, entry.needs
        )
    Console().print(table)


def source(assembly: bool, **options: Any) -> None:
    from tiletune.cli.problems import take_entries

    entries = take_entries(options)
    if len(entries) > 1:
        raise Refusal("problems", f"name one problem, not {len(entries)}")
    problem = entries[0].problem
    request = JobRequest(problems=[problem], **options)
    target = _target(request.target, request.pool)
    table = legal_schedules(problem, target, request.intrinsic, request.schedule)
    text = generate(problem, ranked(problem, target, table)[0]).source
    click.echo(compiler_for(target.architecture).assembly(text, target.architecture) if assembly else text, nl=False)


def _target(name: str | None, pool: Pool | None) -> Target:
    """A model that is not known by name may be one of this machine's."""
    try:
        return find_target(name, pool)
    except Refusal:
        from tiletune.runtime.pools import survey

        return find_target(
            name, pool, [*KNOWN_TARGETS, *(found.target for each in Pool for found in survey(each).found)]
        )
