from typing import Any

import click

from tiletune.cli.commands import options


@click.command("import")
@click.argument("file")
@options.reading
@options.as_json
def import_(**given: Any) -> None:
    """Show the problems that `tune --from FILE` would tune.

    FILE is a CSV, JSON or YAML list of problems; a Hugging Face config.json; a TunableOp, CUTLASS profiler, AITER or
    DeepBench CSV; or a cuBLASLt, hipBLASLt or rocBLAS log. `-` is standard input. The options fill in what it leaves
    out.

    \b
    tiletune import config.json --m 1..8192 --tensor-parallel 8 --fused
    tiletune import tunableop_untuned0.csv --json > problems.json
    """
    from tiletune.cli import importing

    importing.show(**given)


COMMANDS = (import_,)
