"""The public HTTP API's requests and replies."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tiletune.client.workload import Entry, FlatEntry, MRange
from tiletune.kernels.binary import Build
from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.problem import Problem, Size
from tiletune.kernels.record import Form, Record
from tiletune.kernels.schedule import Factors, Schedule
from tiletune.kernels.support import check_tunable
from tiletune.kernels.targets import Pool, Target
from tiletune.kernels.verification import Checked

MAX_PROBLEMS = 1000
MAX_TRIALS = 1000
MAX_BUDGET_S = 24 * 3600
MAX_PAGE = 1000
MAX_PRIORITY = 100
MAX_TRANSPOSED_M = 1 << 17  # in a range with trans_a, whose values are sorted by alignment one by one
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


class JobRequest(Form):
    problems: list[FlatEntry] = Field(
        min_length=1, max_length=MAX_PROBLEMS, description="Each may give `m` as a range or list, and a call `count`."
    )
    target: Name | None = Field(default=None, description="A GPU model or architecture. Default: a live one, or h100.")
    pool: SpelledPool | None = None
    intrinsic: Name | None = Field(default=None, description="Search only this intrinsic.")
    schedule: Factors | None = Field(default=None, description="Search only the schedules with these factors.")
    trials: int | None = Field(default=None, ge=1, le=MAX_TRIALS, description="Candidates for each tuned M.")
    budget_s: float | None = Field(
        default=None, gt=0, le=MAX_BUDGET_S, description="For the whole job, spent by calls times duration."
    )
    sampler: Sampler = "model"
    priority: int = Field(default=0, ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Higher goes first.")

    def check(self, target: Target) -> None:
        """Refuses the request unless every problem can be tuned for the target."""
        for index, entry in enumerate(self.problems):
            try:
                for problem in _hardest(entry):
                    check_tunable(problem, target, self.intrinsic, self.schedule)
            except Refusal as error:
                if error.field in Problem.model_fields:
                    raise Refusal(f"problems.{index}.{error.field}", error.reason) from None
                raise


def _hardest(entry: Entry) -> list[Problem]:
    """The largest, and with trans_a the least aligned."""
    problem = entry.problem
    if not (entry.m_range and problem.trans_a):
        return [problem]
    if problem.m > MAX_TRANSPOSED_M:
        raise Refusal("m", f"with trans_a, a range may reach {MAX_TRANSPOSED_M}. Tune larger values one by one")
    values = (m for first, last in reversed(entry.m_range.spans) for m in (last, max(first, last - 1)))
    return [problem, problem.resized(m=min(values, key=lambda m: m & -m))]


class Trial(Reply):
    number: int = Field(ge=0, le=MAX_TRIALS)
    schedule: Schedule
    outcome: Outcome
    reason: str | None = Field(default=None, description="Why it did not pass.")
    estimate_us: float = Field(gt=0, description="The analytic model's guess; not a measurement.")
    time_us: float | None = Field(default=None, gt=0, description="Null unless it was timed on a device.")
    m: Size | None = Field(default=None, description="In a range, the M that it was tried at.")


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
        borrowed = getattr(self, "tuned_m", None) is not None
        if not (self.time_us or borrowed) if measured else self.time_us or self.vendor_time_us:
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
    table_id: int | None = Field(default=None, description="The dispatch table that it was tuned for.")
    tuned_m: int | None = Field(
        default=None,
        description="Set where a table serves it for another M than its own, which is this. `problem` and the times "
        "are then those of the M asked for, so `time_us` is null unless that M is one of the table's points.",
    )


class Span(Reply):
    """The values of M that one kernel serves. In a list of spans, the first that holds an M serves it."""

    m: MRange
    m_multiple_of: int = Field(default=1, ge=1, description="With trans_a, M decides how A is aligned.")
    kernel_id: int

    def __contains__(self, m: int) -> bool:
        return m % self.m_multiple_of == 0 and m in self.m

    def __str__(self) -> str:
        return f"{self.m}" + f" (multiples of {self.m_multiple_of})" * (self.m_multiple_of > 1)


def served_by(spans: Iterable[Span]) -> dict[int, MRange]:
    """Exactly the values of M that go to each kernel, by its id."""
    served: dict[int, list[tuple[int, int]]] = {}
    for span in spans:
        taken = MRange.of(pair for pairs in served.values() for pair in pairs)
        if (valid := span.m.multiples(span.m_multiple_of)) and (own := valid.without(taken)):
            served.setdefault(span.kernel_id, []).extend(own.spans)
    return {kernel_id: values for kernel_id, pairs in served.items() if (values := MRange.of(pairs))}


def served_in(tables: Iterable[Iterable[Span]]) -> dict[int, MRange]:
    """`served_by`, over the spans of several problems."""
    served: dict[int, list[tuple[int, int]]] = {}
    for spans in tables:
        for kernel_id, values in served_by(spans).items():
            served.setdefault(kernel_id, []).extend(values.spans)
    return {kernel_id: union for kernel_id, pairs in served.items() if (union := MRange.of(pairs))}


class Point(Reply):
    """How a table's kernel did at one M, beside the best candidate there."""

    m: Size
    kernel_id: int
    tuned: bool = Field(description="False for a check, at an M that had no part in making the table.")
    estimate_us: float = Field(gt=0, description="The analytic model's guess; not a measurement.")
    time_us: float | None = Field(default=None, gt=0, description="Null unless it was timed on a device.")
    excess: float = Field(ge=0, description="0.02: 2% slower than the best. By the model where there is no time.")


class TableFinding(Reply):
    spans: list[Span] = Field(min_length=1)
    points: list[Point] = Field(description="By M.")
    complete: bool = Field(description="False if the budget or a cancellation left out some of the work.")

    @property
    def checks(self) -> list[Point]:
        return [point for point in self.points if not point.tuned]

    @property
    def kernel_ids(self) -> list[int]:
        return list(dict.fromkeys(span.kernel_id for span in sorted(self.spans, key=lambda span: span.m.smallest)))


class DispatchTable(TableFinding):
    """A few kernels that cover a range of M."""

    id: int
    problem: Problem = Field(description="At the largest M.")
    m_range: MRange
    pool: Pool
    target: str
    evidence: Evidence
    created_at: datetime


class TaskStatus(Reply):
    """The progress of one of a job's problems."""

    problem: Problem = Field(description="For a range, at its largest M.")
    m_range: MRange | None = None
    count: int = 1
    state: State
    reused: bool = Field(default=False, description="It was tuned before, so nothing was searched.")
    trials: int
    failed_trials: int
    planned_trials: int | None = Field(description="Null until it starts, and when only the budget ends it.")
    best_time_us: float | None
    kernel_id: int | None = Field(description="For a range, the kernel of its largest M.")
    table_id: int | None = None
    message: str | None = Field(description="Why it failed, or what it left out.")

    @property
    def entry(self) -> Entry:
        return Entry(problem=self.problem, m_range=self.m_range, count=self.count)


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
    results: list[Kernel] = Field(description="In the order of the problems: one for each, or several for a range.")
    tables: list[DispatchTable] = Field(default_factory=list, description="Those of its ranges.")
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
    first_m_range: MRange | None = None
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
