"""The command line. `commands` declares each command; the modules beside it do the work."""

import importlib
import sys

import click

from tiletune.kernels.errors import Refusal, TiletuneError

EXIT_FAILED, EXIT_BAD_INPUT = 1, 2
_SERVER_PACKAGES = (
    "alembic",
    "celery",
    "fastapi",
    "filelock",
    "jinja2",
    "optuna",
    "sqlalchemy",
    "starlette",
    "uvicorn",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tiletune")
def tiletune() -> None:
    """Search, verify, time and serve tensor-core matmul kernels.

    Exit status: 0 done, 1 failed, 2 bad input.
    """


for family in "tuning", "importing", "deploying", "exporting", "browsing", "operating", "hardware":
    for command in importlib.import_module(f"tiletune.cli.commands.{family}").COMMANDS:
        tiletune.add_command(command)


def main() -> None:
    try:
        tiletune(prog_name="tiletune")
    except Exception as error:
        message, status = _explained(error)
        click.echo(f"tiletune: {message}", err=True)
        sys.exit(status)


def _explained(error: Exception) -> tuple[object, int]:
    from pydantic import ValidationError

    from tiletune.client.errors import as_refusal

    if isinstance(error, ValidationError):
        error = as_refusal(error.errors())
    if isinstance(error, Refusal):
        return error, EXIT_BAD_INPUT
    if isinstance(error, TiletuneError | OSError):
        return error, EXIT_FAILED
    if isinstance(error, ModuleNotFoundError) and error.name in _SERVER_PACKAGES:
        advice = "Install the extras (pip install '.[server,cuda]'), or tune on a service with --server URL"
        return f"this is the light client, without {error.name}. {advice}", EXIT_FAILED
    raise error
