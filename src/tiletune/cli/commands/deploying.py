"""Commands that pin and ship kernels."""

import sys
from typing import Any

import click

from tiletune.cli.commands import options

_lock_file = click.option(
    "--lock", "path", default="tiletune.lock", metavar="FILE", show_default=True, help="The lock file."
)


@click.command(context_settings=options.WITH_SHAPES)
@options.workload
@options.pool
@options.target
@click.option("--allow-emulated", is_flag=True, help="Also pin kernels that no GPU has run.")
@click.option("--server", metavar="URL", help="Ask this service instead of the data in TILETUNE_HOME.")
@_lock_file
@options.as_json
def lock(**given: Any) -> None:
    """Pin the best kernels of tuned problems in tiletune.lock.

    It takes the problems as `tune` does, and fails unless every M has a kernel. Later tuning never changes the file.

    \b
    tiletune lock --from config.json --m 1..8192 --target h100
    """
    from tiletune.cli import deploying

    deploying.lock(**given)


@click.command()
@click.option("--out", required=True, metavar="DIR", help="The bundle's folder. A bundle that is there is replaced.")
@click.option("--server", metavar="URL", help="[default: where the lock was made; asked without a token]")
@click.option("--allow-withdrawn", is_flag=True, help="Fetch even a kernel that has been withdrawn.")
@_lock_file
@options.as_json
def fetch(**given: Any) -> None:
    """Download what tiletune.lock pins into a bundle, for `tiletune.load`.

    \b
    tiletune fetch --out bundle/
    """
    from tiletune.cli import deploying

    deploying.fetch(**given)


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--server", metavar="URL", help="Also ask this service whether any kernel has been withdrawn.")
@click.option("--hashes-only", is_flag=True, help="Leave this machine's devices alone.")
@options.as_json
def check(**given: Any) -> None:
    """Check a bundle's hashes, and where its device is present, verify and time its kernels again.

    \b
    tiletune check bundle/ --server http://127.0.0.1:8000
    """
    from tiletune.cli import checking

    sys.exit(0 if checking.check(**given) else 1)


COMMANDS = (lock, fetch, check)
