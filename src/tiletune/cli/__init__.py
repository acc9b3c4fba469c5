"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import sys
from typing import Any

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

_target = click.option("--target", metavar="GPU", help="A model (h100, a100) or an architecture (sm_89).")
_pool = click.option("--pool", metavar="POOL", help="The kind of worker: cuda.")
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")
_broker = click.option("--broker", metavar="URL", help="redis://...; needed for workers on other machines.")


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tiletune")
def commands() -> None:
    """Search, verify, time and serve tensor-core matmul kernels.

    Exit status: 0 done, 1 failed, 2 bad input.
    """


# A negative size looks like an option, and deserves a better error than that.
@commands.command(context_settings={"ignore_unknown_options": True})
@click.argument("shapes", nargs=-1, required=True, metavar="MxNxK...")
@click.option("--dtype", default="f16", show_default=True, metavar="TYPE", help="The type of A and B.")
@click.option("--out-dtype", metavar="TYPE", help="The type of C.  [default: --dtype]")
@click.option("--batch", default="1", metavar="B", help="Independent products in one launch.")
@click.option("--trans-a", is_flag=True, help="A is stored [k,m].")
@click.option("--trans-b", is_flag=True, help="B is stored [n,k], as a Linear weight is.")
@click.option("--bias", is_flag=True, hidden=True)
@click.option("--accumulate", hidden=True)
@_pool
@_target
@click.option("--intrinsic", metavar="NAME", help="Search only this one; `tiletune intrinsics` lists them.")
@click.option("--trials", metavar="N", help="Candidates for each problem.  [default: 48, or 3 emulated]")
@click.option("--budget", "budget_s", metavar="SECONDS", help="Wall-clock time for all the problems.")
@click.option("--sampler", default="model", metavar="NAME", help="model, or the baselines tpe and random.")
@click.option("--server", metavar="URL", help="Use this service instead of starting one.")
@_json
def tune(**options: Any) -> None:
    """Find the fastest kernel for C[M,N] = A[M,K] B[K,N].

    The target defaults to the local GPU. One that is not here is emulated: its kernel is compiled and verified, but
    not timed.

    \b
    tiletune tune 4096x4096x4096 --dtype bf16 --trans-b
    tiletune tune 16x4096x4096 128x4096x4096 --target a100 --json
    """
    from tiletune.cli import tuning

    sys.exit(0 if tuning.tune(**options) else EXIT_FAILED)


@commands.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Off loopback, requests need the token.")
@click.option("--port", default=8000, show_default=True, type=click.IntRange(0, 65535))
@_broker
@click.option("--no-workers", is_flag=True, help="Start no workers on this machine.")
def serve(**options: Any) -> None:
    """Run the API, the dashboard and this machine's workers.

    There is one worker for each GPU, or the emulator if there is none.
    """
    from tiletune.cli import serving

    serving.serve(**options)


@commands.command()
@click.option("--server", required=True, metavar="URL")
@_broker
@_pool
@click.option("--device", type=click.IntRange(0), metavar="I", help="The GPU.  [default: 0, or the emulator if none]")
@click.option("--emulator", is_flag=True, help="Emulate, even if there is a GPU.")
@click.option("--attached", is_flag=True, hidden=True, help="Stay quiet, and stop when standard input closes.")
def worker(**options: Any) -> None:
    """Join a service as a worker on one GPU."""
    from tiletune.cli import serving

    serving.work(**options)


@commands.command()
@_target
@_json
def intrinsics(target: str | None, as_json: bool) -> None:
    """List the tensor-core instructions that the search can use."""
    from tiletune.cli import display

    display.intrinsics(target, as_json)


def main() -> None:
    try:
        commands(prog_name="tiletune")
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
