"""`tiletune lock` and `tiletune fetch`."""

import contextlib
from pathlib import Path
from typing import Any

import click

from tiletune.cli.problems import take_entries
from tiletune.client.api import Client
from tiletune.client.bundle import Bundle
from tiletune.client.catalogue_wire import CoverageQuery
from tiletune.client.errors import Denied, NotFound, Unreachable
from tiletune.client.lock import Lock
from tiletune.client.settings import Settings
from tiletune.client.wire import Evidence
from tiletune.client.wording import counted
from tiletune.kernels.errors import Refusal


def lock(server: str | None, path: str, as_json: bool, **options: Any) -> None:
    query = CoverageQuery(problems=take_entries(options), **options)
    if not Path(path).parent.is_dir() or Path(path).is_dir():
        raise Refusal("lock", f"{path} must name a file in a folder that exists")
    with _service(server) as client:
        target = query.target or (None if server else _local_target(query))
        coverage = client.coverage(*query.problems, target=target, pool=query.pool, allow_emulated=query.allow_emulated)
    pinned = Lock.of(query.problems, coverage, server)
    pinned.write(path)
    click.echo(pinned.model_dump_json(indent=2) if as_json else f"Wrote {path}: {summary(pinned)}")


def fetch(out: str, server: str | None, allow_withdrawn: bool, path: str, as_json: bool) -> None:
    pinned, bundle = Lock.read(path), None
    if not server and pinned.server:
        try:
            # Anyone may have written the file, so the address in it gets no token.
            with Client(pinned.server, anonymous=True) as client:
                bundle = Bundle.download(client, pinned, allow_withdrawn)
        except Denied:
            advice = f"If you trust it, pass --server {pinned.server}"
            raise Denied(
                f"the server named in {path} needs a token, and none is sent to it unasked. {advice}"
            ) from None
        except Unreachable as error:
            if not _has_data(Settings()):
                raise
            click.echo(f"tiletune: {error} Trying the data in {Settings().home}", err=True)
    if bundle is None:
        with _service(server) as client:
            bundle = Bundle.download(client, pinned, allow_withdrawn)
    bundle.write(out)
    click.echo(pinned.model_dump_json(indent=2) if as_json else f"Wrote {out}: {summary(pinned)}")


def summary(pinned: Lock) -> str:
    counts = {
        "problem": len(pinned.problems),
        "kernel": len(pinned.kernels),
        "binary file": len({pin.binary_sha256 for pin in pinned.kernels}),
    }
    contents = ", ".join(counted(count, noun) for noun, count in counts.items())
    lines = [f"{contents} for {pinned.target} ({pinned.architecture})."]
    if emulated := sum(pin.evidence == Evidence.EMULATED for pin in pinned.kernels):
        lines.append(f"Emulated, so that no GPU has run them: {emulated} of the kernels.")
    if pinned.batch_invariant:
        return "\n".join([*lines, "Batch-invariant: a row's bytes are the same at every pinned M."])
    return "\n".join([*lines, "Not batch-invariant: a row's bytes may depend on M."])


def _service(server: str | None) -> contextlib.AbstractContextManager[Client]:
    settings = Settings()
    if server:
        return Client(server, settings.token_for(server))
    if not _has_data(settings):
        raise NotFound(f"nothing has been tuned in {settings.home}. Run `tiletune tune`, or pass --server URL")
    from tiletune.embedded import stored_data

    return stored_data(settings)


def _has_data(settings: Settings) -> bool:
    return "://" in settings.database or Path(settings.database).expanduser().exists()


def _local_target(query: CoverageQuery) -> str | None:
    """The one that `tune` chooses on this machine."""
    from tiletune.kernels.targets import Pool
    from tiletune.runtime.pools import survey

    pools = [query.pool] if query.pool else [Pool.CUDA, Pool.ROCM]
    return next((found.target.name for pool in pools for found in survey(pool).found), None)
