"""The public HTTP API's requests and replies."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Generic, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tiletune.kernels.binary import Build
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record
from tiletune.kernels.schedule import Factors, Schedule
from tiletune.kernels.support import check_tunable
from tiletune.kernels.targets import Pool, Target
from tiletune.kernels.verification import Checked

MAX_PROBLEMS = 1000
MAX_TRIALS = 1000
MAX_BUDGET_S = 24 * 3600
MAX_PAGE = 1000
MAX_PRIORITY = 100
IDEMPOTENCY_KEY = r"^[!-~]{1,200}$"

Item = TypeVar("Item")
Name = Annotated[str, Field(max_length=100)]
SpelledPool = Annotated[Pool, BeforeValidator(lambda name: name.strip().lower() if isinstance(name, str) else name)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Sampler = Literal["model", "tpe", "random"]


class Reply(Record):
    """A client passes over the fields that a newer service adds."""

    model_config = ConfigDict(extra="ignore")


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Evidence(StrEnum):
    MEASURED = "measured"
    EMULATED = "emulated"


class Role(StrEnum):
    """What a token may do. Every role may read, and an admin may do everything."""

    READ = "read"
    SUBMIT = "submit"
    WORKER = "worker"
    ADMIN = "admin"

    def covers(self, other: "Role") -> bool:
        return self in (other, Role.ADMIN) or other == Role.READ


class Outcome(StrEnum):
    PASSED = "passed"
    OVER_LIMITS = "over_limits"
    COMPILE_FAILED = "compile_failed"
    FAULTED = "faulted"
    HUNG = "hung"
    WRONG = "wrong"


class JobRequest(Record):
    problems: list[Problem] = Field(min_length=1, max_length=MAX_PROBLEMS)
    target: Name | None = Field(default=None, description="A GPU model or architecture. Default: a live one, or h100.")
    pool: SpelledPool | None = None
    intrinsic: Name | None = Field(default=None, description="Search only this intrinsic.")
    schedule: Factors | None = Field(default=None, description="Search only the schedules with these factors.")
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="Candidates for each problem.")
    budget_s: float | None = Field(default=None, gt=0, le=MAX_BUDGET_S, description="Shared evenly by the problems.")
    sampler: Sampler = "model"
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher goes first.")

    @model_validator(mode="before")
    @classmethod
    def _known_fields(cls, given: Any) -> Any:
        if isinstance(given, dict):
            cls.refuse_unknown(given)
        return given

    def check(self, target: Target) -> None:
        """Refuses the request unless every problem can be tuned for the target."""
        for index, problem in enumerate(self.problems):
            try:
                check_tunable(problem, target, self.intrinsic, self.schedule)
            except Refusal as error:
                if error.field in Problem.model_fields:
                    raise Refusal(f"problems.{index}.{error.field}", error.reason) from None
                raise


class Trial(Reply):
    number: int = Field(ge=0, le=MAX_TRIALS)
    schedule: Schedule
    outcome: Outcome
    reason: str | None = Field(default=None, description="Why it did not pass.")
    estimate_us: float = Field(gt=0, description="The analytic model's guess; not a measurement.")
    time_us: float | None = Field(default=None, gt=0, description="Null unless it was timed on a device.")


class ListedTrial(Trial):
    problem_index: int


class Finding(Reply):
    """What a worker knows of a kernel that it has verified."""

    schedule: Schedule
    evidence: Evidence
    estimate_us: float = Field(gt=0, description="The analytic model's guess; not a measurement.")
    time_us: float | None = Field(default=None, gt=0)
    spread_us: float | None = Field(default=None, ge=0, description="The interquartile range of `time_us`.")
    vendor_time_us: float | None = Field(default=None, gt=0, description="The vendor library's best candidate.")
    vendor_rank: int | None = Field(default=None, ge=0, description="That candidate's place in the library's list.")
    driver: int | None = None
    checks: tuple[Checked, ...] = Field(default=(), description="The comparisons with numpy that it passed.")
    plan: LaunchPlan
    build: Build

    @model_validator(mode="after")
    def _times_need_a_device(self) -> "Finding":
        measured = self.evidence == Evidence.MEASURED
        if (self.time_us is not None) != measured or (self.vendor_time_us and not measured):
            raise ValueError("a measured kernel has a time, and an emulated kernel has none")
        return self

    @property
    def vendor_wins(self) -> bool:
        return bool(self.time_us and self.vendor_time_us and self.vendor_time_us < self.time_us)


class Kernel(Finding):
    id: int
    problem: Problem
    pool: Pool
    target: str
    intrinsic: str
    binary_sha256: Sha256
    source_sha256: Sha256
    created_at: datetime


class TaskStatus(Reply):
    """The progress of one of a job's problems."""

    problem: Problem
    state: State
    trials: int
    failed_trials: int
    planned_trials: int | None = Field(description="Null until it starts, and when only the budget ends it.")
    best_time_us: float | None
    kernel_id: int | None
    message: str | None = Field(description="Why it failed, or what it left out.")


class Job(Reply):
    id: str
    state: State
    pool: Pool
    target: str
    priority: int = 0
    queue_position: int | None = Field(
        default=None, description="Of its next problem among those queued for the target, from 1. Null if none waits."
    )
    waiting: str | None = Field(description="Set while no live worker can take the job.")
    tasks: list[TaskStatus]
    results: list[Kernel] = Field(description="In the order of the problems, for those that have a kernel.")
    created_at: datetime
    finished_at: datetime | None


class JobSummary(Reply):
    id: str
    state: State
    pool: Pool
    target: str
    priority: int
    submitted_by: str | None = Field(description="The name of the token, if there was one.")
    first_problem: Problem
    problems: int
    tasks: dict[State, int] = Field(description="How many of its problems are in each state.")
    trials: int
    created_at: datetime
    finished_at: datetime | None


class Queue(Reply):
    """The work that one GPU model has."""

    pool: Pool
    target: str
    queued: int = Field(description="Problems that wait.")
    running: int
    workers: int = Field(description="Live workers that would take them.")
    emulated: bool = Field(description="Whether those workers are emulators.")


class Worker(Reply):
    id: str
    host: str
    pool: Pool
    device: Target | None = Field(description="Null for the emulator.")
    device_uuid: str | None = None
    driver: int | str | None = None
    compiler: str
    version: str
    live: bool
    busy: bool
    draining: bool = Field(default=False, description="It is finishing its task, and takes no other.")
    job_id: str | None = Field(default=None, description="The job that it is working on.")


class IntrinsicEntry(Reply):
    name: str
    m: int
    n: int = Field(description="For wgmma, the widest.")
    k: int
    dtype: DType
    acc_dtype: DType
    family: str
    needs: str

    @classmethod
    def of(cls, record: Intrinsic) -> "IntrinsicEntry":
        return cls.model_validate(record, from_attributes=True)


class Page(Reply, Generic[Item]):
    items: list[Item]
    next: int | None = Field(description="Pass it as `after` for the next page; null on the last.")
