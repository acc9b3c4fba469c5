"""Calls fetched kernels on the caller's arrays."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tiletune.client.placements import OnEmulator, OnGpu, Placement, Tuned
from tiletune.client.wire import Kernel
from tiletune.kernels.dtypes import DType, parse_dtype
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call, Matrix, Program
from tiletune.kernels.problem import MAX_SIZE

_CACHED_CHOICES = 1024
# An array's address, shape and byte strides: all that choosing and launching a kernel depend on.
View = tuple[int, tuple[int, ...], tuple[int, ...]]


class Kernels:
    """A set of tuned kernels. Each serves any M and batch for its N, K, types and layout."""

    def __init__(self, kernels: Sequence[tuple[Kernel, Program]]) -> None:
        self.records = [kernel for kernel, _ in kernels]
        self._by_weights: dict[tuple[int, int, DType], list[Tuned]] = defaultdict(list)
        for kernel, program in kernels:
            self._by_weights[kernel.problem.n, kernel.problem.k, kernel.problem.dtype].append(Tuned(kernel, program))
        self._placements: dict[int | None, Placement] = {}
        self._choose = functools.lru_cache(_CACHED_CHOICES)(self._choose_uncached)

    def matmul(self, a: Any, b: Any, *, out: Any = None) -> Any:
        """a [m,k] @ b [k,n], or [batch,m,k] @ [batch,k,n]. A transposed operand is a view, such as `w.T`.

        CuPy arrays run on their GPU, on the current stream. numpy arrays run on the emulator, which is slow.
        """
        placement = self._placement(a, b, out)
        if a.ndim not in (2, 3) or a.shape[:-2] != b.shape[:-2] or a.ndim != b.ndim or a.shape[-1] != b.shape[-2]:
            raise Refusal("b", f"cannot multiply {a.shape} by {b.shape}. Pass [m,k] and [k,n], or batches of both")
        if a.dtype != b.dtype:
            raise Refusal("b", f"a is {a.dtype} but b is {b.dtype}")
        shape, weights = (*a.shape[:-1], b.shape[-1]), (b.shape[-1], b.shape[-2], _dtype(a.dtype))
        if weights not in self._by_weights:
            tuned = "; ".join(str(kernel.problem) for kernel in self.records[:10])
            raise Refusal("b", f"no kernel was fetched for n={weights[0]}, k={weights[1]}, {weights[2]}. Here: {tuned}")
        if out is None:
            outputs = [tuned.record.problem.out_dtype for tuned in self._by_weights[weights]]
            out = placement.empty(shape, (weights[2] if weights[2] in outputs else outputs[0]).numpy_name)
        elif out.shape != shape:
            raise Refusal("out", f"must have the shape {shape}, not {out.shape}")
        if out.size:
            views = ((placement.address(array), array.shape, array.strides) for array in (a, b, out))
            placement.launch(*self._choose(placement, weights, _dtype(out.dtype), *views))
        return out

    def _placement(self, a: Any, b: Any, out: Any) -> Placement:
        ordinal = _ordinal("a", a)
        for name, array in ("b", b), ("out", out):
            if array is not None and _ordinal(name, array) != ordinal:
                raise Refusal(name, "is not on the same device as a")
        if ordinal not in self._placements:
            self._placements[ordinal] = OnEmulator() if ordinal is None else OnGpu(ordinal)
        return self._placements[ordinal]

    def _choose_uncached(
        self, placement: Placement, weights: tuple[int, int, DType], out_dtype: DType, a: View, b: View, out: View
    ) -> tuple[Tuned, Call]:
        """The kernel tuned nearest to this size, among those that can take these arrays."""
        n, k, _ = weights
        batch, m = (1, *out[1][:-1])[-2:]
        if max(m, batch) > MAX_SIZE:
            raise Refusal("a", f"m and batch may be at most {MAX_SIZE}")

        def distance(tuned: Tuned) -> float:
            return abs(math.log(tuned.record.problem.m / m)) + abs(math.log(tuned.record.problem.batch / batch))

        refusals = []
        for tuned in sorted(self._by_weights[weights], key=distance):
            problem = tuned.record.problem
            try:
                if problem.out_dtype != out_dtype:
                    raise Refusal("out", f"is {out_dtype}, but the kernel writes {problem.out_dtype}")
                inputs = (
                    _matrix("a", a, problem.trans_a, problem.dtype),
                    _matrix("b", b, problem.trans_b, problem.dtype),
                )
                call = Call(m, n, k, batch, *inputs, _matrix("out", out, False, out_dtype))
                _check_apart(call)
                tuned.program.plan.check_call(call)
                placement.check(tuned.record)
                return tuned, call
            except Refusal as refusal:
                refusals.append(refusal)
        raise refusals[0]


@functools.cache
def _dtype(dtype: np.dtype[Any]) -> DType:
    try:
        return parse_dtype(dtype)
    except ValueError as error:
        raise Refusal("dtype", str(error)) from None


def _ordinal(name: str, array: Any) -> int | None:
    """The array's GPU, or None for the host."""
    if isinstance(array, np.ndarray):
        return None
    if type(array).__module__.partition(".")[0] != "cupy":
        raise Refusal(name, f"is a {type(array).__name__}; pass a CuPy or a numpy array")
    return int(array.device.id)


def _matrix(name: str, view: View, transposed: bool, dtype: DType) -> Matrix:
    address, shape, strides = view
    (batch, rows, columns), (batch_pitch, pitch, step) = (1, *shape)[-3:], (0, *strides)[-3:]
    if transposed:
        rows, columns, pitch, step = columns, rows, step, pitch
    row_bytes = dtype.size_bytes(columns)
    # An axis of length 1 may report any stride.
    pitch = pitch if rows > 1 else row_bytes
    batch_pitch = batch_pitch if batch > 1 else rows * pitch
    if (columns > 1 and step != dtype.size_bytes()) or pitch < row_bytes or batch_pitch < rows * pitch:
        layout = "the transpose of a row-major array, such as w.T" if transposed else "a row-major array"
        raise Refusal(name, f"has the strides {strides}, but the kernel was tuned for {layout}")
    return Matrix(address, rows, row_bytes, pitch, batch_pitch)


def _check_apart(call: Call) -> None:
    def end(matrix: Matrix) -> int:
        return (
            matrix.address + (call.batch - 1) * matrix.batch_pitch + (matrix.rows - 1) * matrix.pitch + matrix.row_bytes
        )

    if any(operand.address < end(call.c) and call.c.address < end(operand) for operand in (call.a, call.b)):
        raise Refusal("out", "overlaps a or b")
