"""A bundle: a folder with a manifest and one file for each binary, named by its hash."""

import fcntl
import hashlib
import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tiletune.client.catalogue_wire import BinaryReport
from tiletune.client.errors import NotFound
from tiletune.client.lock import Lock, digest, parse_versioned, reason_of, write_atomically
from tiletune.client.wire import Evidence, Kernel, Reply, served_in
from tiletune.kernels.errors import Refusal, TiletuneError
from tiletune.kernels.plan import Program

if TYPE_CHECKING:
    from tiletune.client.api import Client
    from tiletune.client.calling import Kernels
    from tiletune.client.placements import Tuned
    from tiletune.runtime.device import Found

MANIFEST = "manifest.json"
FORMAT, VERSION = "tiletune-bundle", 1
_READ_ONLY = 0o444
_ARTIFACT = re.compile(r"[0-9a-f]{64}\.\w+")


class Damaged(TiletuneError):
    """A bundle's files are not those that were fetched."""


class Manifest(Reply):
    """In the file, `sha256` follows: the hash of all the rest."""

    format: str = FORMAT
    version: int = VERSION
    batch_invariant: bool
    lock: Lock
    kernels: list[Kernel]

    @property
    def files(self) -> dict[str, str]:
        """Each one's hash, by its name. Only the emulator needs a source."""
        source, binary = self.lock.pool.suffixes
        files = {kernel.binary_sha256 + binary: kernel.binary_sha256 for kernel in self.kernels}
        emulated = (kernel for kernel in self.kernels if kernel.evidence == Evidence.EMULATED)
        return files | {kernel.source_sha256 + source: kernel.source_sha256 for kernel in emulated}


@dataclass(frozen=True)
class Bundle:
    manifest: Manifest
    contents: Mapping[str, bytes]  # by hash

    @classmethod
    def read(cls, folder: str | os.PathLike[str]) -> "Bundle":
        """Checks every hash. It writes nothing, and what it has read no later fetch can change."""
        path = Path(folder).expanduser() / MANIFEST
        if not path.is_file():
            raise Refusal("bundle", f"{folder} has no {MANIFEST}. Make a bundle with `tiletune fetch --out {folder}`")
        while True:
            text = path.read_bytes()
            try:
                manifest = _parsed(path, text)
                files = manifest.files.items()
                return cls(manifest, {sha256: _checked(path.with_name(name), sha256) for name, sha256 in files})
            except Damaged:
                if path.read_bytes() == text:  # or else a fetch has just replaced the bundle
                    raise

    @classmethod
    def download(cls, client: "Client", lock: Lock, allow_withdrawn: bool = False) -> "Bundle":
        """Exactly what the lock pins, or an error."""
        advice, kernels = "Fetch from the service that the lock was made from, or run `tiletune lock` again", []
        for pin in lock.kernels:
            try:
                stored = client.kernel(pin.id)
            except NotFound:
                raise NotFound(
                    f"the service has no kernel {pin.id}, which is pinned for {pin.problem}. {advice}"
                ) from None
            if stored.withdrawal and not allow_withdrawn and pin.holds(stored):
                raise TiletuneError(
                    f"kernel {pin.id} ({pin.problem}) was withdrawn: {stored.withdrawal.reason}. "
                    "Run `tiletune tune` and `tiletune lock` again, or pass --allow-withdrawn"
                )
            kernels.append(Kernel(**dict(stored)))
        if misfit := lock.misfit(kernels):
            raise NotFound(f"a pin cannot be served: the service's {misfit}. {advice}")
        manifest = Manifest(batch_invariant=lock.batch_invariant, lock=lock, kernels=kernels)
        return cls(manifest, {sha256: client.artifact(sha256) for sha256 in manifest.files.values()})

    def withdrawn(self, report: BinaryReport) -> dict[int, str]:
        """The reasons, by kernel id. Another problem's kernel may have been withdrawn with the same binary."""
        return {
            kernel.id: gone.reason
            for kernel in self.manifest.kernels
            for gone in report.withdrawn
            if gone.binary_sha256 == kernel.binary_sha256
            and (
                gone.whole_binary
                or (gone.problem, gone.pool, gone.target) == (kernel.problem, kernel.pool, kernel.target)
            )
        }

    def write(self, folder: str | os.PathLike[str]) -> None:
        """The manifest goes last, in one step, so a reader finds either the old bundle whole or the new one."""
        path = Path(folder).expanduser()
        if path.exists() and not path.is_dir():
            raise Refusal("out", f"{folder} is a file. Name a folder")
        path.mkdir(parents=True, exist_ok=True)
        document = self.manifest.model_dump(mode="json")
        text = json.dumps(document | {"sha256": digest(document)}, indent=1) + "\n"
        directory = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)
            old = (path / MANIFEST).read_bytes() if (path / MANIFEST).exists() else None
            if old and FORMAT.encode() not in old:
                raise Refusal("out", f"{path / MANIFEST} is not a bundle's. Remove it, or choose another folder")
            files = self.manifest.files
            for name, sha256 in files.items():
                write_atomically(path / name, self.contents[sha256], _READ_ONLY)
            write_atomically(path / MANIFEST, text.encode(), _READ_ONLY)
            for file in list(path.iterdir()) if old else ():
                if file.name not in files and _ARTIFACT.fullmatch(file.name) and file.stem.encode() in (old or b""):
                    file.unlink()
            os.fsync(directory)
        finally:
            os.close(directory)

    @property
    def tuned(self) -> list["Tuned"]:
        from tiletune.client.placements import Tuned

        served = served_in(locked.spans for locked in self.manifest.lock.problems)
        return [
            Tuned(kernel, self._program(kernel), served[kernel.id])
            for kernel in self.manifest.kernels
            if kernel.id in served
        ]

    def device(self) -> "Found | None":
        """The first that can run it. None if this machine has no device of its pool; refused if it has only others."""
        from tiletune.client.placements import check_loadable
        from tiletune.runtime.pools import survey

        neediest, refusals = max(self.manifest.kernels, key=lambda kernel: kernel.build.min_driver), []
        for found in sorted(survey(neediest.pool).found, key=lambda found: found.target.name != neediest.target):
            try:
                check_loadable(neediest, found.target, found.driver)
                return found
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals:
            raise refusals[0]
        return None

    @property
    def is_measured(self) -> bool:
        return any(kernel.evidence == Evidence.MEASURED for kernel in self.manifest.kernels)

    def _program(self, kernel: Kernel) -> Program:
        source = self.contents.get(kernel.source_sha256, b"").decode()
        return Program(plan=kernel.plan, source=source, binary=self.contents[kernel.binary_sha256])


def load(folder: str | os.PathLike[str], strict: bool = False) -> "Kernels":
    """The kernels of a bundle, with no network and no compiler. With `strict`, a call that none can take raises."""
    from tiletune.client.calling import Kernels

    bundle = Bundle.read(folder)
    if bundle.is_measured:
        bundle.device()
    return Kernels(bundle.tuned, strict=strict)


def _parsed(path: Path, text: bytes) -> Manifest:
    try:
        document = parse_versioned(text, FORMAT, VERSION)
        if document.pop("sha256", None) != digest(document):
            raise ValueError("it does not have the hash that it states. Fetch the bundle again")
        manifest = Manifest.model_validate(document)
        if misfit := manifest.lock.misfit(manifest.kernels):
            raise ValueError(misfit)
    except ValueError as error:
        raise Damaged(f"cannot use {path}: {reason_of(error)}") from None
    return manifest


def _checked(path: Path, sha256: str) -> bytes:
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        raise Damaged(f"{path} is missing. Fetch the bundle again") from None
    if (found := hashlib.sha256(content).hexdigest()) != sha256:
        raise Damaged(f"{path} is damaged: its SHA-256 hash is {found}. Fetch the bundle again")
    return content
