"""`tiletune export`."""

import json
from pathlib import Path

import click

from tiletune.client.bundle import Bundle
from tiletune.client.export import to_c
from tiletune.client.lock import write_atomically
from tiletune.client.wire import Evidence
from tiletune.client.wording import counted
from tiletune.kernels.errors import Refusal

_MARK = b"by `tiletune export --c`"  # in the first line of both files


def write_c(bundle: str, out: Path, name: str, as_json: bool) -> None:
    tuned = Bundle.read(bundle).tuned
    files = {out.expanduser() / file: text for file, text in to_c(tuned, name).items()}
    for path in files:
        if path.exists() and _MARK not in path.read_bytes().partition(b"\n")[0]:
            raise Refusal("out", f"{path} exists and is not an export. Remove it, or choose another --out or --name")
    out.expanduser().mkdir(parents=True, exist_ok=True)
    for path, text in files.items():
        write_atomically(path, text.encode(), 0o644)
    count = counted(len(tuned), "kernel")
    written = {"files": list(map(str, files)), "kernels": len(tuned)}
    sentence = f"Wrote {count} for {tuned[0].record.target} to {' and '.join(map(str, files))}"
    click.echo(json.dumps(written, indent=2) if as_json else sentence)
    if any(kernel.record.evidence == Evidence.EMULATED for kernel in tuned):
        click.echo("Some are emulated: they have never run on a GPU.", err=True)
    if any(kernel.record.vendor_wins for kernel in tuned):
        click.echo("cuBLASLt was faster than some, but the export always runs its own kernels.", err=True)
