"""Commands that export kernels."""

from pathlib import Path

import click

from tiletune.cli.commands import options


@click.command()
@click.argument("bundle", default="bundle")
@click.option("--c", "as_c", is_flag=True, help="Write C over the CUDA driver API.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".", help="The folder to write into.")
@click.option("--name", default="tiletune", show_default=True, help="Names the files and starts every symbol.")
@options.as_json
def export(bundle: str, as_c: bool, out: Path, name: str, as_json: bool) -> None:
    """Write a bundle as NAME.c and NAME.h, for a program without Python.

    BUNDLE is a folder made by `tiletune fetch`; the default is bundle/. The files hold the binaries, and need only
    cuda.h and the driver.

    \b
    tiletune export --c bundle/ --out engine/kernels/
    """
    if not as_c:
        raise click.UsageError("name the language: --c")
    from tiletune.cli import exporting

    exporting.write_c(bundle, out, name, as_json)


COMMANDS = (export,)
