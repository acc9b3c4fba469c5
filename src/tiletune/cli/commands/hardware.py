from typing import Any

import click

from tiletune.cli.commands import options


@click.command()
@options.target
@options.pool
@options.as_json
def intrinsics(**given: Any) -> None:
    """List the tensor-core instructions that the search can use.

    \b
    tiletune intrinsics --target a100
    tiletune intrinsics --pool vulkan --json
    """
    from tiletune.cli import hardware

    hardware.intrinsics(**given)


@click.command(context_settings=options.WITH_SHAPES)
@options.workload
@options.target
@options.pool
@click.option("--intrinsic", metavar="NAME", help="One of `tiletune intrinsics`.")
@click.option(
    "--schedule", metavar="FACTORS", help="tile_m=128,stages=4, or the JSON of a kernel's or trial's schedule."
)
@click.option("--assembly", is_flag=True, help="Compile it, and print the PTX, AMDGPU or SPIR-V instead.")
def source(**given: Any) -> None:
    """Print a kernel's generated source, without tuning.

    Factors that are not given are those that the search would try first.

    \b
    tiletune source 4096x4096x4096 --dtype bf16 --trans-b
    tiletune source 128x4096x4096 --target mi300x --schedule tile_m=128 --assembly
    """
    from tiletune.cli import hardware

    hardware.source(**given)


@click.command()
@options.as_json
def doctor(as_json: bool) -> None:
    """Show what each pool finds on this machine, and what to install."""
    from tiletune.cli import diagnosis

    diagnosis.doctor(as_json)


COMMANDS = intrinsics, source, doctor
