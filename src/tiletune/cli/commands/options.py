"""The options that several commands take."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., Any]

target = click.option("--target", metavar="GPU", help="A model (h100, mi300x) or an architecture (sm_89, gfx942).")
pool = click.option("--pool", metavar="POOL", help="cuda, rocm or vulkan.  [default: the target's own]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on standard output.")

_PROBLEM = (
    click.option("--dtype", metavar="TYPE", help="The type of A and B.  [default: f16]"),
    click.option("--b-dtype", metavar="TYPE", help="The type of B, where fp8 types are mixed."),
    click.option("--out-dtype", metavar="TYPE", help="The type of C.  [default: --dtype; bf16 for fp8; s32 for s8]"),
    click.option("--batch", metavar="B", help="Independent products in one launch."),
    click.option("--shared-b", is_flag=True, default=None, help="One B serves the whole batch."),
    click.option("--trans-a", is_flag=True, default=None, help="A is stored [k,m]."),
    click.option("--trans-b", is_flag=True, default=None, help="B is stored [n,k], as a Linear weight is."),
    click.option("--bias", is_flag=True, default=None, help="Add a vector to every row."),
    click.option("--activation", metavar="NAME", help="relu, gelu, silu or gated_silu."),
    click.option("--scale", metavar="KIND", help="For 8-bit inputs: tensor or row_column."),
    click.option("--alpha", is_flag=True, default=None, help="Multiply the product by a number given at each call."),
    click.option("--beta", is_flag=True, default=None, help="Add the old C, times a number given at each call."),
    click.option("--accumulate", metavar="HOW", help="f16, or fast for fp8.  [default: in 32 bits]"),
)


def problem(command: Command) -> Command:
    """Every field of a problem but its sizes. One that is not given is None."""
    for option in reversed(_PROBLEM):
        command = option(command)
    return command
