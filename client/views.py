"""From the shapes and strides of a caller's arrays to the matrices of a launch."""

import itertools
import math
from typing import NamedTuple

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import MATRICES, Matrix
from tiletune.kernels.problem import Problem, Storage
from tiletune.runtime.numpy_types import named

_ITEM_BYTES = {dtype.array_name: dtype.size_bytes() for dtype in DType}


class View(NamedTuple):
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes

    @classmethod
    def packed(cls, address: int, dtype: str, shape: tuple[int, ...]) -> "View":
        step = _ITEM_BYTES.get(dtype) or named(dtype).itemsize
        return cls(address, dtype, shape, tuple(step * math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    def merged(self, start: int, stop: int) -> "View | None":
        """With the axes of this slice as one, if they lie evenly in memory. An empty slice adds an axis of 1."""
        axes = [axis for axis in zip(self.shape[start:stop], self.strides[start:stop], strict=True) if axis[0] != 1]
        if any(outer != size * inner for (_, outer), (size, inner) in itertools.pairwise(axes)):
            return None
        stride = axes[-1][1] if axes else max(self.strides, default=0)
        return self._replace(
            shape=(*self.shape[:start], math.prod(self.shape[start:stop]), *self.shape[stop:]),
            strides=(*self.strides[:start], stride, *self.strides[stop:]),
        )

    @property
    def logical_shape(self) -> tuple[int, ...]:
        """A uint8 array holds two s4 values to a byte, along the last axis unless it is transposed."""
        if self.dtype != "uint8" or not self.shape:
            return self.shape
        axis = len(self.shape) - 1 - self.is_transposed
        return *self.shape[:axis], 2 * self.shape[axis], *self.shape[axis + 1 :]

    @property
    def is_transposed(self) -> bool:
        return len(self.shape) > 1 and self.strides[-2] < self.strides[-1]


def matrices_of(problem: Problem, views: dict[str, View]) -> list[Matrix]:
    """In the order of a call's fields. `problem` has the call's own M and batch."""
    storage, matrices = problem.storage, {}
    for name in MATRICES:
        argument = "out" if name == "c" else name
        if (view := views.get(argument)) is None or name not in storage:
            if view is not None or name in storage:
                raise Refusal(argument, "is missing" if view is None else "was given, but the kernel has none")
            continue
        if view.dtype != storage[name].dtype.array_name:
            raise Refusal(argument, f"is {view.dtype}, but the kernel takes {storage[name].dtype.array_name}")
        if name in ("a", "b", "c"):
            matrices[name] = _matrix(argument, view, storage[name], getattr(problem, f"trans_{name}", False))
        else:
            matrices[name] = _vectors(name, view, storage[name], problem)
    return [matrices.get(name, Matrix()) for name in MATRICES]


def _matrix(name: str, view: View, storage: Storage, transposed: bool) -> Matrix:
    (batch, rows, columns), (batch_pitch, pitch, step) = (1, *view.shape)[-3:], (0, *view.strides)[-3:]
    if transposed:
        rows, columns, pitch, step = columns, rows, step, pitch
    element_bytes = storage.dtype.size_bytes()
    # An axis of length 1 may report any stride.
    pitch, batch_pitch = pitch if rows > 1 else storage.row_bytes, batch_pitch if batch > 1 else 0
    repeats = batch == 1 or (batch_pitch == 0 and name != "out")
    if (
        (rows, columns * element_bytes) != (storage.rows, storage.row_bytes)
        or (columns > 1 and step != element_bytes)
        or pitch < storage.row_bytes
        or not (repeats or batch_pitch >= rows * pitch)
    ):
        layout = "the transpose of a row-major array, such as w.T" if transposed else "a row-major array"
        raise Refusal(name, f"has other strides than the kernel takes: those of {layout}")
    return Matrix(view.address, rows, storage.row_bytes, pitch, batch_pitch)


def _vectors(name: str, view: View, storage: Storage, problem: Problem) -> Matrix:
    """One vector, or where each matrix of the batch may have its own, one for each. Axes of length 1 do not count."""
    axes = [(size, stride) for size, stride in zip(view.shape, view.strides, strict=True) if size != 1]
    sizes, own = [size for size, _ in axes], name != "bias" and problem.scale == "row_column"
    shapes = [[storage.columns]] + [[problem.batch, storage.columns]] * own
    step = storage.dtype.size_bytes()
    if sizes not in ([size for size in shape if size != 1] for shape in shapes):
        raise Refusal(name, f"does not have the shape that the kernel takes with scale={problem.scale}")
    if any(stride != step * math.prod(sizes[axis + 1 :]) for axis, (_, stride) in enumerate(axes)):
        raise Refusal(name, "must be contiguous")
    return Matrix(
        view.address, 1, storage.row_bytes, storage.row_bytes, storage.row_bytes * (math.prod(sizes) > storage.columns)
    )


def extent_bytes(matrix: Matrix, batch: int) -> int:
    return (batch - 1) * matrix.batch_pitch + (matrix.rows - 1) * matrix.pitch + matrix.row_bytes
