"""A launch plan: everything needed to start a binary, as data.

Its formulas read `m`, `n`, `k` and `batch`; for each of a, b and c its address (`a`) and byte strides (`a_pitch`,
`a_batch_pitch`); the workspace addresses `partials` and `counters`; and `resident`, the number of clusters that the
device can hold at once.
"""

from typing import Literal, NamedTuple

from pydantic import Field

from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import Formula, evaluate
from tiletune.kernels.problem import Problem, Storage
from tiletune.kernels.record import Record
from tiletune.kernels.targets import Target

MAX_THREADS = 1024
MAX_CLUSTER = 8
MAX_INT32 = (1 << 31) - 1


class Matrix(NamedTuple):
    """A batch of row-major matrices in device memory. Every figure but `rows` is in bytes."""

    address: int
    rows: int
    row_bytes: int
    pitch: int
    batch_pitch: int

    @classmethod
    def laid_out(cls, storage: Storage, address: int = 0, row_padding: int = 0) -> "Matrix":
        pitch = storage.dtype.size_bytes(storage.columns + row_padding)
        return cls(address, storage.rows, storage.row_bytes, pitch, pitch * storage.rows)


class Call(NamedTuple):
    """The sizes and memory of one launch."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrix
    b: Matrix
    c: Matrix

    @classmethod
    def packed(cls, problem: Problem, addresses: tuple[int, ...] = (0, 0, 0), row_padding: int = 0) -> "Call":
        a, b, c = (Matrix.laid_out(*pair, row_padding) for pair in zip(problem.storage, addresses, strict=True))
        return cls(problem.m, problem.n, problem.k, problem.batch, a, b, c)

    @property
    def values(self) -> dict[str, int]:
        values = {"m": self.m, "n": self.n, "k": self.k, "batch": self.batch}
        for name, matrix in ("a", self.a), ("b", self.b), ("c", self.c):
            values |= {name: matrix.address, f"{name}_pitch": matrix.pitch, f"{name}_batch_pitch": matrix.batch_pitch}
        return values


class Scalar(Record):
    type: Literal["i32", "u64"]
    value: Formula


class TensorMap(Record):
    """A TMA descriptor of one of the call's matrices, as (columns, rows, batch)."""

    type: Literal["tensor_map"] = "tensor_map"
    matrix: Literal["a", "b", "c"]
    element_bytes: Literal[1, 2, 4]
    box_columns: int = Field(ge=1, le=256)
    box_rows: int = Field(ge=1, le=256)
    swizzle_bytes: Literal[32, 64, 128]


class Need(Record):
    """A condition on a call, such as an alignment."""

    holds: Formula
    field: str
    reason: str


class LaunchPlan(Record):
    entry: str = Field(default="matmul", pattern=r"^[a-z_][a-z0-9_]*$")
    threads: int = Field(ge=1, le=MAX_THREADS)
    shared_bytes: int = Field(ge=0)
    cluster: int = Field(default=1, ge=1, le=MAX_CLUSTER)
    programmatic: bool = Field(default=False, description="May start before the previous kernel has ended.")
    blocks: Formula
    arguments: tuple[Scalar | TensorMap, ...]
    partial_bytes: Formula = Field(default="0", description="Scratch memory, with any content.")
    counter_bytes: Formula = Field(default="0", description="Scratch memory that is zero before and after a launch.")
    needs: tuple[Need, ...] = ()

    def check_call(self, call: Call) -> None:
        values = call.values
        for need in self.needs:
            if not evaluate(need.holds, values):
                raise Refusal(need.field, need.reason)

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        """Of the partials and of the counters."""
        values = call.values
        return evaluate(self.partial_bytes, values), evaluate(self.counter_bytes, values)

    def check_limits(self, problem: Problem, target: Target) -> None:
        """At the problem's real size, which an emulated run never reaches."""
        call = Call.packed(problem)
        self.check_call(call)
        memory_bytes = problem.size_bytes + sum(self.workspace_bytes(call))
        limits = (
            ("bytes of shared memory", self.shared_bytes, target.shared_bytes),
            ("blocks", evaluate(self.blocks, call.values | {"resident": target.sm_count}), MAX_INT32),
            ("bytes of memory", memory_bytes, target.memory_bytes),
        )
        for unit, needed, limit in limits:
            if needed > limit:
                raise Refusal("schedule", f"needs {needed} {unit}; {target.name} allows {limit}")


class Program(Record):
    """What a device loads. A GPU runs the binary; the emulator runs the source."""

    plan: LaunchPlan
    source: str = ""
    binary: bytes = b""
