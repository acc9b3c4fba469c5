from typing import Any

import click

from tiletune.cli.commands import options

_broker = click.option("--broker", metavar="URL", help="redis://...; needed for workers on other machines.")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, requests need the token.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@_broker
@click.option("--no-workers", is_flag=True, help="Start no workers on this machine.")
def serve(**given: Any) -> None:
    """Run the API, the dashboard and this machine's workers.

    There is one worker for each GPU, or the emulator if there is none.
    """
    from tiletune.cli import serving

    serving.serve(**given)


@click.command()
@click.option("--server", required=True, metavar="URL")
@_broker
@options.pool
@click.option("--device", type=click.IntRange(0), metavar="I", help="The GPU.  [default: 0, or the emulator if none]")
@click.option("--emulator", is_flag=True, help="Emulate, even if there is a GPU.")
@click.option("--attached", is_flag=True, hidden=True, help="Stay quiet, and stop when standard input closes.")
def worker(**given: Any) -> None:
    """Join a service as a worker on one GPU."""
    from tiletune.cli import serving

    serving.work(**given)


COMMANDS = serve, worker
