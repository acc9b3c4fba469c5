"""Commands that browse the jobs and the catalogue."""

import sys
from typing import Any

import click

from tiletune.cli.commands import options

_server = click.option("--server", metavar="URL", help="Ask this service.  [default: the data in TILETUNE_HOME]")
_limit = click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="Rows; 0 lists them all.")


@click.command()
@click.argument("job", required=False)
@click.option(
    "--state",
    type=click.Choice(["queued", "running", "succeeded", "failed", "cancelled"], case_sensitive=False),
    help="List only these.",
)
@_limit
@_server
@options.as_json
def jobs(**given: Any) -> None:
    """List the jobs, newest first, or show one. The start of its id is enough.

    \b
    tiletune jobs --state running
    tiletune jobs 3c3b22e4 --json
    """
    from tiletune.cli import browsing

    browsing.jobs(**given)


@click.command(context_settings=options.WITH_SHAPES)
@options.workload
@options.pool
@options.target
@click.option("--intrinsic", metavar="NAME", help="Only the kernels that use this one.")
@click.option("--evidence", type=click.Choice(["measured", "emulated"], case_sensitive=False), help="Only these.")
@click.option("--sort", default="newest", metavar="BY", help="newest, time, tflops, speedup, m, n or k.")
@click.option("--order", metavar="WAY", help="asc or desc.  [default: the newest or best first]")
@_limit
@_server
@options.as_json
def best(**given: Any) -> None:
    """List the best kernel of each problem and target.

    Shapes, files and options narrow the list, and what you leave out matches anything. The exit status is 1 if a
    problem that you named has no kernel.

    \b
    tiletune best --target h100 --sort speedup
    tiletune best 4096x4096x4096 --dtype bf16 --trans-b --json
    tiletune best --from config.json --m 1..8192
    """
    from tiletune.cli import browsing

    sys.exit(0 if browsing.best(**given) else 1)


@click.command()
@click.argument("job")
@_server
@options.as_json
def cancel(**given: Any) -> None:
    """Stop a job, and keep what it has found. The start of its id is enough.

    \b
    tiletune cancel 3c3b22e4
    """
    from tiletune.cli import browsing

    browsing.cancel(**given)


COMMANDS = jobs, best, cancel
