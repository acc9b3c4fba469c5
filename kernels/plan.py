"""A launch plan: everything needed to start a binary, as data.

Its formulas read `m`, `n`, `k` and `batch`; for each of a call's matrices its address (`a`) and byte strides
(`a_pitch`, `a_batch_pitch`); the workspace addresses `scratch` and `counters`; `resident`, the number of clusters that
the device can hold at once; and the plan's own definitions.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from tiletune.kernels.errors import Refusal
from tiletune.kernels.formula import Formula, evaluate
from tiletune.kernels.problem import Problem, Storage
from tiletune.kernels.record import Record
from tiletune.kernels.targets import Target

MAX_THREADS = 1024
MAX_CLUSTER = 8
MAX_INT32 = (1 << 31) - 1
MATRICES = "a", "b", "c", "bias", "a_scale", "b_scale"

Identifier = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,40}$")]


class Matrix(NamedTuple):
    """A batch of row-major matrices in device memory. Every figure but `rows` is in bytes."""

    address: int = 0
    rows: int = 0
    row_bytes: int = 0
    pitch: int = 0
    batch_pitch: int = 0  # 0 where one matrix serves the whole batch

    @classmethod
    def laid_out(cls, storage: Storage, address: int = 0, row_padding: int = 0) -> "Matrix":
        pitch = storage.dtype.size_bytes(storage.columns + row_padding)
        return cls(address, storage.rows, storage.row_bytes, pitch, pitch * storage.rows * (storage.batch > 1))


class Call(NamedTuple):
    """The sizes, memory and numbers of one launch."""

    m: int
    n: int
    k: int
    batch: int
    a: Matrix
    b: Matrix
    c: Matrix
    bias: Matrix = Matrix()
    a_scale: Matrix = Matrix()
    b_scale: Matrix = Matrix()
    alpha: float = 1
    beta: float = 0

    @classmethod
    def packed(cls, problem: Problem, addresses: Mapping[str, int] | None = None, row_padding: int = 0) -> "Call":
        """`row_padding` elements follow each row of A, B and C."""
        matrices = (
            Matrix.laid_out(storage[name], (addresses or {}).get(name, 0), row_padding * (name in ("a", "b", "c")))
            if name in storage
            else Matrix()
            for storage in [problem.storage]
            for name in MATRICES
        )
        return cls._make((problem.m, problem.n, problem.k, problem.batch, *matrices, 1, 0))

    @property
    def matrices(self) -> dict[str, Matrix]:
        return {name: getattr(self, name) for name in MATRICES}


class Workspace(NamedTuple):
    """Addresses of a plan's scratch memory."""

    scratch: int = 0
    counters: int = 0


class Scalar(Record):
    type: Literal["i32", "u64"]
    value: Formula


class Coefficient(Record):
    type: Literal["f32"] = "f32"
    value: Literal["alpha", "beta"]


class TensorMap(Record):
    """A TMA descriptor of a batch of matrices."""

    type: Literal["tensor_map"] = "tensor_map"
    address: Formula
    sizes: tuple[Formula, Formula, Formula] = Field(description="Columns, rows and matrices.")
    pitches: tuple[Formula, Formula] = Field(description="Bytes to the next row, and to the next matrix.")
    element_bytes: Literal[1, 2, 4]
    box_columns: int = Field(ge=1, le=256)
    box_rows: int = Field(ge=1, le=256)
    swizzle_bytes: Literal[32, 64, 128]


class Need(Record):
    """A condition on a call, such as an alignment."""

    holds: Formula
    field: str
    reason: str


class Launch(Record):
    entry: Identifier = "matmul"
    threads: int = Field(ge=1, le=MAX_THREADS)
    shared_bytes: int = Field(default=0, ge=0)
    cluster: int = Field(default=1, ge=1, le=MAX_CLUSTER)
    programmatic: bool = Field(default=False, description="May start before the previous kernel has ended.")
    blocks: Formula
    arguments: tuple[Scalar | Coefficient | TensorMap, ...]


class LaunchPlan(Launch):
    lanes: int = Field(default=32, description="The size of warp, wave or subgroup that the kernel was written for.")
    definitions: tuple[tuple[Identifier, Formula], ...] = Field(
        default=(), description="Each may read those before it."
    )
    pre_pass: Launch | None = Field(default=None, description="Another entry of the same binary, launched first.")
    scratch_bytes: Formula = Field(default="0", description="Scratch memory, with any content.")
    counter_bytes: Formula = Field(default="0", description="Scratch memory that is zero before and after a launch.")
    needs: tuple[Need, ...] = ()

    @property
    def launches(self) -> tuple[Launch, ...]:
        return (self.pre_pass, self) if self.pre_pass else (self,)

    def values(self, call: Call, workspace: Workspace = Workspace(), resident: int = 1) -> dict[str, int]:  # noqa: B008
        """What the formulas read. Refuses a call that the kernel cannot take."""
        values = {
            "m": call.m,
            "n": call.n,
            "k": call.k,
            "batch": call.batch,
            "resident": resident,
        } | workspace._asdict()
        for name, matrix in call.matrices.items():
            values |= {name: matrix.address, f"{name}_pitch": matrix.pitch, f"{name}_batch_pitch": matrix.batch_pitch}
        for name, formula in self.definitions:
            values[name] = evaluate(formula, values)
        for need in self.needs:
            if not evaluate(need.holds, values):
                raise Refusal(need.field, need.reason)
        return values

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        """Of the scratch memory and of the counters."""
        values = self.values(call)
        return evaluate(self.scratch_bytes, values), evaluate(self.counter_bytes, values)

    def check_limits(self, problem: Problem, target: Target) -> None:
        """At the problem's real size, which an emulated run never reaches."""
        call = Call.packed(problem)
        memory_bytes = problem.size_bytes + sum(self.workspace_bytes(call))
        limits = (
            ("bytes of shared memory", self.shared_bytes, target.shared_bytes),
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
