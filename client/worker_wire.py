"""What passes between the service and its workers."""

from pydantic import Field

from tiletune.client.wire import MAX_TRIALS, Finding, Kernel, Name, Sampler, Trial
from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record
from tiletune.kernels.schedule import Factors, Schedule
from tiletune.kernels.targets import Pool, Target


class Presence(Record):
    host: str = Field(max_length=255)
    pool: Pool
    device: Target | None
    broker: str = Field(max_length=5000)


class Welcome(Record):
    lease_s: float


class Claim(Record):
    worker_id: Name


class Lease(Record):
    """One problem to tune. Every report quotes the epoch, so a worker that lost its lease is refused."""

    task_id: int
    epoch: int
    lease_s: float
    problem: Problem
    target: Target
    intrinsic: str | None = None
    schedule: Factors | None = None
    trials: int | None = None
    budget_s: float | None = None
    sampler: Sampler = "model"
    earlier_trials: list[Trial] = Field(default_factory=list)
    warm_starts: list[Schedule] = Field(default_factory=list)
    incumbent: Kernel | None = None


class Rival(Record):
    """How the stored best did against the winner, timed in turns on one device."""

    kernel_id: int
    beaten: bool


class Winner(Record):
    finding: Finding
    binary: bytes
    source: str
    rival: Rival | None = None


class Ending(Record):
    winner: Winner | None = None
    message: str | None = None


class Report(Record):
    """Renews the lease. A trial that is reported again replaces its first report."""

    epoch: int
    trials: list[Trial] = Field(default_factory=list, max_length=MAX_TRIALS + 1)
    planned_trials: int | None = None
    ending: Ending | None = None


class Receipt(Record):
    cancelled: bool
