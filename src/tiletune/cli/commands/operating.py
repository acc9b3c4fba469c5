from pathlib import Path
from typing import Any

import click

from tiletune.cli.commands import options

_broker = click.option("--broker", metavar="URL", help="redis://...; needed for workers on other machines.")
_database = click.option(
    "--database", metavar="URL", help="postgresql://..., or a SQLite file.  [default: tiletune.db in TILETUNE_HOME]"
)
_log_format = click.option("--log-format", type=click.Choice(["text", "json"]), help="[default: text]")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, requests need a token.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@_database
@_broker
@click.option("--no-workers", is_flag=True, help="Start no workers on this machine.")
@click.option("--require-token", is_flag=True, help="On loopback too, as behind a proxy.")
@_log_format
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
@_log_format
@click.option("--attached", is_flag=True, hidden=True, help="Stay quiet, and stop when standard input closes.")
def worker(**given: Any) -> None:
    """Join a service as a worker on one GPU.

    TILETUNE_TOKEN holds its token. On SIGTERM it finishes its task first; on Ctrl-C it hands the task back.
    """
    from tiletune.cli import serving

    serving.work(**given)


@click.group()
def token() -> None:
    """Create, list and revoke tokens, in the service's database."""


@token.command("create")
@click.argument("name", required=False)
@click.option(
    "--role",
    required=True,
    type=click.Choice(["read", "submit", "worker", "admin"], case_sensitive=False),
    help="Every role may read; an admin may do everything.",
)
@_database
@options.as_json
def create_token(**given: Any) -> None:
    """Print a new token. Only its hash is kept."""
    from tiletune.cli import administering

    administering.create_token(**given)


@token.command("list")
@_database
@options.as_json
def list_tokens(**given: Any) -> None:
    """List the tokens, without their secrets."""
    from tiletune.cli import administering

    administering.list_tokens(**given)


@token.command("revoke")
@click.argument("name", metavar="NAME_OR_ID")
@_database
@options.as_json
def revoke_token(**given: Any) -> None:
    """Revoke a token."""
    from tiletune.cli import administering

    administering.revoke_token(**given)


@click.group()
def db() -> None:
    """Back up the database, or move it between SQLite and PostgreSQL."""


@db.command("export")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@_database
@click.option("--force", is_flag=True, help="Replace FILE if it exists.")
@options.as_json
def export_database(**given: Any) -> None:
    """Write everything to one file. The service may keep running."""
    from tiletune.cli import administering

    administering.export_database(**given)


@db.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@_database
@options.as_json
def import_database(**given: Any) -> None:
    """Load an exported file into an empty database."""
    from tiletune.cli import administering

    administering.import_database(**given)


@click.command()
@click.argument("kernel_id", type=click.IntRange(1))
@click.option("--reason", metavar="TEXT", help="Shown to those who pinned the kernel.")
@click.option("--whole-binary", is_flag=True, help="Also from every other problem that the same binary serves.")
@click.option("--undo", is_flag=True, help="Reinstate it.")
@click.option("--server", default="http://127.0.0.1:8000", show_default=True, metavar="URL")
@options.as_json
def withdraw(**given: Any) -> None:
    """Stop serving a kernel. This needs an admin token."""
    from tiletune.cli import administering

    administering.withdraw(**given)


COMMANDS = serve, worker, token, db, withdraw
