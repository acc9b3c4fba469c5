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
@click.option("--trials", metavar="N", help="Candidates for each M tuned.  [default: 48; 12 in a range; 3 emulated]")
@click.option("--budget", "budget_s", metavar="SECONDS", help="Wall-clock time for the job, spent by calls x duration.")
@click.option("--priority", default="0", metavar="N", help="From -100 to 100. On a server, a higher one goes first.")
@click.option("--sampler", default="model", metavar="NAME", help="model, or the baselines tpe and random.")
@click.option("--server", metavar="URL", help="Use this service instead of starting one.")
@options.as_json
def tune(**given: Any) -> None:
    """Find the fastest kernel for C[M,N] = A[M,K] B[K,N].

    The target defaults to the local GPU. One that is not here is emulated: its kernel is compiled and verified, but
    not timed. A range of M gets a dispatch table. What is tuned already is answered at once, unless --budget or more
    --trials ask for more search.

    \b
    tiletune tune 4096x4096x4096 --dtype bf16 --trans-b
    tiletune tune 16x4096x4096 128x4096x4096 --target a100 --json
    tiletune tune --from config.json --m 1..8192 --budget 120
    """
    from tiletune.cli import tuning

    sys.exit(0 if tuning.tune(**given) else 1)


COMMANDS = (tune,)
