"""The lock file: which kernels a deployment uses for which problems, by hash."""

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, model_validator

from tiletune.client.catalogue_wire import Coverage
from tiletune.client.errors import as_refusal
from tiletune.client.wire import Evidence, Kernel, Reply, Sha256, Span, served_by
from tiletune.client.workload import Entry, MRange, shape_key
from tiletune.kernels.errors import Refusal
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Pool

DEFAULT_PATH = "tiletune.lock"
FORMAT, VERSION = "tiletune-lock", 1


class Pin(Reply):
    id: int = Field(ge=1, lt=1 << 63)
    problem: str
    intrinsic: str
    schedule: str
    evidence: Evidence
    compiler: str
    min_driver: int
    binary_sha256: Sha256
    source_sha256: Sha256
    plan_sha256: Sha256

    @classmethod
    def of(cls, kernel: Kernel) -> "Pin":
        # Defaults are left out, so that a plan can gain a field and keep its hash.
        plan = kernel.plan.model_dump(mode="json", exclude_defaults=True)
        texts = {"problem": str(kernel.problem), "schedule": str(kernel.schedule)}
        return cls.model_validate(dict(kernel) | dict(kernel.build) | texts | {"plan_sha256": digest(plan)})

    def holds(self, kernel: Kernel) -> bool:
        """The other fields are for the reader."""
        found = Pin.of(kernel)
        names = "id", "evidence", "binary_sha256", "source_sha256", "plan_sha256"
        return all(getattr(self, name) == getattr(found, name) for name in names)


class Locked(Reply):
    problem: Problem = Field(description="At the largest M.")
    m: MRange
    accumulator: str = Field(description="f32 or s32, unless the problem asked for f16 or fast.")
    batch_invariant: bool = Field(description="Whether a row's result has the same bytes at every pinned M.")
    spans: list[Span] = Field(min_length=1)

    def __str__(self) -> str:
        return str(Entry(problem=self.problem.resized(m=self.m.largest), m_range=self.m))


class Lock(Reply):
    format: str = FORMAT
    version: int = VERSION
    server: str | None = Field(default=None, pattern=r"^https?://[^@]+$", description="Null: the home folder's data.")
    pool: Pool
    target: str
    architecture: str
    min_driver: int = Field(description="1000 x major + 10 x minor: 13000 is 13.0.")
    batch_invariant: bool
    problems: list[Locked] = Field(min_length=1)
    kernels: list[Pin]

    @classmethod
    def of(cls, entries: Sequence[Entry], coverage: Coverage, server: str | None = None) -> "Lock":
        kernels = {kernel.id: kernel for kernel in coverage.kernels}
        of_shape: dict[str, list[Kernel]] = {}
        for kernel in coverage.kernels:
            of_shape.setdefault(shape_key(kernel.problem), []).append(kernel)
        problems = [
            Locked(
                problem=entry.problem,
                m=entry.m_values,
                accumulator=entry.problem.accumulate or ("s32" if entry.problem.dtype.is_integer else "f32"),
                batch_invariant=_is_batch_invariant(of_shape[shape_key(entry.problem)]),
                spans=spans,
            )
            for entry, spans in zip(entries, coverage.spans, strict=True)
        ]
        problems.sort(key=lambda each: (each.problem.n, each.problem.k, shape_key(each.problem), each.m.spans))
        first = coverage.kernels[0]
        return cls(
            server=server and _without_credentials(server),
            pool=first.pool,
            target=first.target,
            architecture=first.build.architecture,
            min_driver=max(kernel.build.min_driver for kernel in coverage.kernels),
            batch_invariant=all(each.batch_invariant for each in problems),
            problems=problems,
            kernels=[Pin.of(kernels[kernel_id]) for kernel_id in sorted(kernels)],
        )

    @model_validator(mode="after")
    def _pins_every_m(self) -> Self:
        pinned = {pin.id for pin in self.kernels}
        for locked in self.problems:
            if missing := {span.kernel_id for span in locked.spans} - pinned:
                raise ValueError(f"{locked} uses kernel {min(missing)}, which is not among `kernels`")
            served = MRange.of(pair for values in served_by(locked.spans).values() for pair in values.spans)
            if gaps := locked.m.without(served):
                raise ValueError(f"{locked} has no kernel for M = {gaps!s:.80}")
        return self

    @classmethod
    def read(cls, path: str | Path = DEFAULT_PATH) -> "Lock":
        if not Path(path).is_file():
            raise Refusal("lock", f"there is no file {path}. Make one with `tiletune lock`")
        try:
            return cls.model_validate(parse_versioned(Path(path).read_bytes(), FORMAT, VERSION))
        except ValueError as error:
            raise Refusal("lock", f"cannot use {path}: {reason_of(error)}") from None

    def write(self, path: str | Path = DEFAULT_PATH) -> None:
        write_atomically(Path(path), self.model_dump_json(indent=2).encode() + b"\n", 0o644)

    def misfit(self, kernels: Sequence[Kernel]) -> str | None:
        """Why these are not the kernels that it pins, if they are not."""
        found = {kernel.id: kernel for kernel in kernels}
        for pin in self.kernels:
            if pin.id not in found or not pin.holds(found[pin.id]):
                return f"kernel {pin.id} ({pin.problem}) does not have the pinned hashes"
            if (kernel := found[pin.id]).build.architecture != self.architecture:
                return f"kernel {pin.id} is for {kernel.build.architecture}, not {self.architecture}"
        for locked in self.problems:
            for span in locked.spans:
                if shape_key(problem := found[span.kernel_id].problem) != shape_key(locked.problem):
                    return f"kernel {span.kernel_id} is for {problem}, not {locked}"
        return None


def parse_versioned(content: bytes, format_name: str, newest: int) -> dict[str, Any]:
    """Raises ValueError."""
    document = json.loads(content)
    if not isinstance(document, dict) or document.get("format") != format_name:
        raise ValueError(f"its format is not {format_name}")
    if (version := document.get("version")) not in range(1, newest + 1):
        raise ValueError(f"it has version {version!r:.20}, and this tiletune reads up to {newest}. Upgrade tiletune")
    return document


def reason_of(error: ValueError) -> str:
    return (
        str(as_refusal(error.errors())).removeprefix("request: ") if isinstance(error, ValidationError) else str(error)
    )


def digest(document: object) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write_atomically(path: Path, content: bytes, mode: int) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".tiletune-") as scratch:
        draft = Path(scratch, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.chmod(mode)
        draft.replace(path)


def _is_batch_invariant(kernels: Sequence[Kernel]) -> bool:
    """A binary and its split of K fix the order of every sum. Stream-K and the vendor library promise no order."""
    orders = {(kernel.binary_sha256, kernel.schedule.split_k) for kernel in kernels}
    return len(orders) == 1 and not any(kernel.vendor_wins or kernel.schedule.stream_k for kernel in kernels)


def _without_credentials(url: str) -> str:
    parts = urlsplit(url if "://" in url else f"http://{url}")
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
