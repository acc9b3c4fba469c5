"""What passes between the service and its workers."""

import hashlib

from pydantic import Field

from tiletune.client.wire import MAX_TRIALS, Finding, Kernel, Name, Sampler, Sha256, Span, TableFinding, Trial
from tiletune.client.workload import MRange
from tiletune.kernels.problem import Problem, Size
from tiletune.kernels.record import Record
from tiletune.kernels.schedule import Factors, Schedule
from tiletune.kernels.targets import Pool, Target

VERSION_HEADER = "Tiletune-Version"
MAX_BINARY_BYTES, MAX_SOURCE_BYTES = 4 << 20, 1 << 20
_MAX_TABLE_KERNELS = 64


class Presence(Record):
    host: str = Field(max_length=255)
    pool: Pool
    device: Target | None
    device_uuid: Name | None = None
    driver: int | Name | None = None
    compiler: str = Field(max_length=1000)
    broker: str = Field(max_length=1000)
    draining: bool = False


class Welcome(Record):
    lease_s: float


class Claim(Record):
    worker_id: Name


class Standing(Record):
    """A stored kernel that serves part of a range now."""

    span: Span
    schedule: Schedule


class Lease(Record):
    """One problem to tune. Every report quotes the epoch, so a worker that lost its lease is refused."""

    task_id: int
    epoch: int
    lease_s: float
    problem: Problem
    m_range: MRange | None = None
    target: Target
    intrinsic: str | None = None
    schedule: Factors | None = None
    trials: int | None = None
    budget_s: float | None = None
    sampler: Sampler = "model"
    earlier_trials: list[Trial] = Field(default_factory=list)
    warm_starts: list[Schedule] = Field(default_factory=list)
    incumbent: Kernel | None = None
    standing: list[Standing] = Field(default_factory=list, description="For a range.")
    withdrawn: list[Sha256] = Field(default_factory=list, description="Binaries that it may not use.")


class Rival(Record):
    """How the stored best did against the winner, timed in turns on one device."""

    kernel_id: int
    beaten: bool


class Winner(Record):
    finding: Finding
    binary: bytes
    source: str
    rival: Rival | None = None
    m: Size | None = Field(default=None, description="In a range, the M of its finding.")


class Covering(Record):
    """The result for a range."""

    winners: list[Winner] = Field(min_length=1, max_length=_MAX_TABLE_KERNELS)
    table: TableFinding = Field(description="Its kernel ids are indices of `winners`.")
    depth: int = Field(ge=0, le=MAX_TRIALS, description="The trials that each tuned M had.")


class Ending(Record):
    winner: Winner | None = None
    covering: Covering | None = None
    message: str | None = None

    @property
    def winners(self) -> list[Winner]:
        return self.covering.winners if self.covering else [self.winner] if self.winner else []


class Digests(Record):
    """What the worker verified, so that the service can tell that the same bytes arrived."""

    binary_sha256: Sha256
    source_sha256: Sha256

    @classmethod
    def of(cls, winner: Winner) -> "Digests":
        binary, source = (hashlib.sha256(content).hexdigest() for content in (winner.binary, winner.source.encode()))
        return cls(binary_sha256=binary, source_sha256=source)


class Report(Record):
    """Renews the lease. A trial that is reported again replaces its first report."""

    epoch: int = Field(ge=0, lt=1 << 31)
    trials: list[Trial] = Field(default_factory=list, max_length=MAX_TRIALS + 1)
    planned_trials: int | None = Field(default=None, ge=0, lt=1 << 31)
    ending: Ending | None = None
    digests: Digests | None = Field(default=None, description="Needed with a winner.")
    covering_digests: list[Digests] = Field(default_factory=list, description="Of each winner of a covering.")


class Receipt(Record):
    cancelled: bool
