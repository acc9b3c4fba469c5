import sys
from typing import Any

import click

from tiletune.cli.commands import options


@click.command(context_settings=options.WITH_SHAPES)
@options.workload
@options.pool
@options.target
@click.option("--intrinsic", metavar="NAME", help="Search only this one; `tiletune intrinsics` lists them.")
@click.option("--schedule", metavar="FACTORS", help="Fix these factors: tile_m=128,stages=4, or a schedule's JSON.")
@click.option("--trials", metavar="N", help="Candidates for each problem.  [default: 48, or 3 emulated]")
@click.option("--budget", "budget_s", metavar="SECONDS", help="Wall-clock time for all the problems.")
@click.option("--sampler", default="model", metavar="NAME", help="model, or the baselines tpe and random.")
@click.option("--server", metavar="URL", help="Use this service instead of starting one.")
@options.as_json
def tune(**given: Any) -> None:
    """Find the fastest kernel for C[M,N] = A[M,K] B[K,N].

    The target defaults to the local GPU. One that is not here is emulated: its kernel is compiled and verified, but
    not timed.

    \b
    tiletune tune 4096x4096x4096 --dtype bf16 --trans-b
    tiletune tune 16x4096x4096 128x4096x4096 --target a100 --json
    tiletune tune --from config.json --m 1..8192 --budget 120
    """
    from tiletune.cli import tuning

    sys.exit(0 if tuning.tune(**given) else 1)


COMMANDS = (tune,)
