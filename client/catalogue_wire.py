"""Requests and replies about stored kernels: lists, coverage, history and withdrawal."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from tiletune.client.wire import MAX_PROBLEMS, Evidence, Kernel, Name, Reply, Sha256, Span, SpelledPool
from tiletune.client.workload import FlatEntry
from tiletune.kernels.problem import Problem, Size, SpelledDType
from tiletune.kernels.record import Form, Record
from tiletune.kernels.targets import Pool

MAX_HASHES = 1000


class KernelFilter(Form):
    pool: SpelledPool | None = None
    target: Name | None = Field(default=None, description="A GPU model or architecture.")
    dtype: SpelledDType | None = None
    m: Size | None = None
    n: Size | None = None
    k: Size | None = None
    intrinsic: Name | None = None
    evidence: Evidence | None = None
    sort: Literal["newest", "time", "tflops", "speedup", "m", "n", "k"] = Field(
        default="newest", description="`speedup` is over the vendor library. Kernels that lack the figure come last."
    )
    order: Literal["asc", "desc"] | None = Field(
        default=None, description="Default: desc for newest, tflops and speedup; asc for the others."
    )

    @property
    def descending(self) -> bool:
        return self.order == "desc" if self.order else self.sort in ("newest", "tflops", "speedup")


class TableFilter(Record):
    pool: SpelledPool | None = None
    target: Name | None = Field(default=None, description="A GPU model or architecture.")
    dtype: SpelledDType | None = None
    n: Size | None = None
    k: Size | None = None


class CoverageQuery(Record):
    problems: list[FlatEntry] = Field(min_length=1, max_length=MAX_PROBLEMS)
    target: Name | None = None
    pool: SpelledPool | None = None
    allow_emulated: bool = False


class Coverage(Reply):
    """The best kernels of one target for every M of some problems."""

    spans: list[list[Span]] = Field(description="For each problem.")
    kernels: list[Kernel]


class WithdrawalRequest(Record):
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=1000)]
    whole_binary: bool = Field(
        default=False, description="One binary serves many problems. This withdraws it from all, future ones included."
    )


class Withdrawal(Reply):
    reason: str
    whole_binary: bool
    withdrawn_by: str = Field(description="The name of the token.")
    withdrawn_at: datetime


class StoredKernel(Kernel):
    """A kernel, and how it stands now."""

    is_best: bool
    withdrawal: Withdrawal | None


class Cause(StrEnum):
    FIRST = "first"
    MEASURED = "measured"  # it replaced an emulated kernel
    RACED = "raced"
    ESTIMATED = "estimated"  # both are emulated
    WITHDRAWAL = "withdrawal"
    REINSTATEMENT = "reinstatement"


class Promotion(Reply):
    """A change of the best kernel of a problem and target."""

    pool: Pool
    target: str
    kernel: StoredKernel | None = Field(description="Null if a withdrawal left none.")
    cause: Cause
    promoted_at: datetime


class BinaryQuery(Record):
    binary_sha256: list[Sha256] = Field(max_length=MAX_HASHES)


class WithdrawnKernel(Withdrawal):
    kernel_id: int
    problem: Problem
    pool: Pool
    target: str
    binary_sha256: Sha256


class BinaryReport(Reply):
    withdrawn: list[WithdrawnKernel] = Field(description="Other kernels with the same binary may still stand.")
    unknown: list[Sha256] = Field(description="The binaries that no stored kernel has.")
