"""The command line. `commands` declares each command; the modules beside it do the work."""

import gc
import importlib
import sys

import click

from tiletune.kernels.errors import Refusal, TiletuneError

EXIT_FAILED, EXIT_BAD_INPUT = 1, 2
_GC_THRESHOLD = 50_000  # with the default of 700, collecting takes a fifth of the time that the imports do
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
    gc.set_threshold(_GC_THRESHOLD)
    try:
        tiletune(prog_name="tiletune")
    except Exception as error:
        message, status = _explained(error)
        click.echo(f"tiletune: {message}", err=True)
        sys.exit(status)
    finally:
        gc.freeze()  # or Python would collect all that the imports made, only to exit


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
        advice = "Install the extras (pip install '.[server,cuda]'), or give a client command --server URL"
        return f"this is the light client, without {error.name}. {advice}", EXIT_FAILED
    raise error
