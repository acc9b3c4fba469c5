import click

from tiletune.cli.commands import options


@click.command()
@options.target
@options.as_json
def intrinsics(target: str | None, as_json: bool) -> None:
    """List the tensor-core instructions that the search can use."""
    from tiletune.cli import hardware

    hardware.intrinsics(target, as_json)


COMMANDS = (intrinsics,)
