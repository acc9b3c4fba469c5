"""The options that several commands take."""

from collections.abc import Callable, Sequence
from typing import Any

import click

Command = Callable[..., Any]

target = click.option("--target", metavar="GPU", help="A model (h100, mi300x) or an architecture (sm_89, gfx942).")
pool = click.option("--pool", metavar="POOL", help="cuda, rocm or vulkan.  [default: the target's own]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")

_PROBLEM = (
    click.option("--dtype", metavar="TYPE", help="The type of A and B.  [default: a file's own; f16 for shapes]"),
    click.option("--b-dtype", metavar="TYPE", help="The type of B, where fp8 types are mixed."),
    click.option("--out-dtype", metavar="TYPE", help="The type of C.  [default: --dtype; bf16 for fp8; s32 for s8]"),
    click.option("--batch", metavar="B", help="Independent products in one launch."),
    click.option("--shared-b", is_flag=True, default=None, help="One B serves the whole batch."),
    click.option("--trans-a", is_flag=True, default=None, help="A is stored [k,m]."),
    click.option("--trans-b/--no-trans-b", default=None, help="B is stored [n,k], as a Linear weight is."),
    click.option("--bias", is_flag=True, default=None, help="Add a vector to every row."),
    click.option("--activation", metavar="NAME", help="relu, gelu, silu or gated_silu."),
    click.option("--scale", metavar="KIND", help="For 8-bit inputs: tensor or row_column."),
    click.option("--alpha", is_flag=True, default=None, help="Multiply the product by a number given at each call."),
    click.option("--beta", is_flag=True, default=None, help="Add the old C, times a number given at each call."),
    click.option("--accumulate", metavar="HOW", help="f16, or fast for fp8.  [default: in 32 bits]"),
)
_READING = (
    click.option("--m", metavar="M_OR_RANGE", help="The rows of A: 4096, 1..8192, 1,16,256 or a mix."),
    *_PROBLEM,
    click.option("--tf32", is_flag=True, help="Take f32 problems as tf32, which NVIDIA's tensor cores need."),
    click.option("--tensor-parallel", "--tp", metavar="GPUS", help="For a model: one GPU's share of each layer."),
    click.option("--fused", is_flag=True, help="For a model: join q, k and v, and gate and up, as servers do."),
    click.option("--format", metavar="NAME", help="For a CSV with a bare header: list, aiter or deepbench."),
)
_SOURCES = (
    click.argument("shapes", nargs=-1, metavar="[MxNxK]..."),
    click.option("--from", "files", multiple=True, metavar="FILE", help="A list, a model's config.json or a log."),
)
# For a command with shapes: a negative size looks like an option, and deserves a better error than that.
WITH_SHAPES = {"ignore_unknown_options": True}


def reading(command: Command) -> Command:
    """The fields of `ImportOptions`. A problem's field that is not given is None."""
    return _declared(_READING, command)


def workload(command: Command) -> Command:
    """Shapes, files, and how to read them. `cli.problems.take_entries` turns them into entries."""
    return _declared(_SOURCES + _READING, command)


def _declared(options: Sequence[Callable[[Command], Command]], command: Command) -> Command:
    for option in reversed(options):
        command = option(command)
    return command
