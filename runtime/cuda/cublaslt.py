"""cuBLASLt: the baseline that workers race, and where the client routes a problem that it won."""

import ctypes
import functools
import weakref
from ctypes import byref, c_float, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import Call
from tiletune.kernels.problem import Problem, Storage
from tiletune.runtime.arguments import Workspace
from tiletune.runtime.device import DeviceFault

_MAX_ALGORITHMS = 16
_MAX_WORKSPACE_BYTES = 64 << 20

# From library_types.h, cublas_api.h and cublasLt.h.
_DATA_TYPES = {DType.F32: 0, DType.F16: 2, DType.BF16: 14}
_COMPUTE_32F = 68
_DESC_TRANSA, _DESC_TRANSB = 3, 4
_LAYOUT_BATCH_COUNT, _LAYOUT_BATCH_OFFSET = 5, 6
_PREF_MAX_WORKSPACE, _PREF_REDUCTION_MASK = 1, 3
_REDUCE_IN_COMPUTE_TYPE = 2


class _Heuristic(ctypes.Structure):
    _fields_ = (
        ("algo", c_uint64 * 8),
        ("workspace_bytes", c_size_t),
        ("state", c_int32),
        ("waves", c_float),
        ("reserved", c_int32 * 4),
    )


@functools.cache
def _library() -> Any:
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)
    except pathfinder.DynamicLibNotFoundError as error:
        raise MissingTool("cuBLASLt is not installed: pip install nvidia-cublas") from error


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), f"cublasLt{name}")(*arguments):
        raise DeviceFault(f"cublasLt{name} returned status {status}")


class _Object:
    """One of the library's opaque objects, which all have Create, SetAttribute and Destroy functions."""

    def __init__(self, kind: str, *arguments: object) -> None:
        self._kind, self._as_parameter_ = kind, c_void_p()
        _call(f"{kind}Create", byref(self._as_parameter_), *arguments)
        weakref.finalize(self, _call, f"{kind}Destroy", self._as_parameter_).atexit = False

    def set(self, attribute: int, value: Any) -> "_Object":
        _call(f"{self._kind}SetAttribute", self, attribute, byref(value), c_size_t(ctypes.sizeof(value)))
        return self


class Description:
    """A packed problem in the library's terms. It is column-major, so it computes C^T = B^T A^T."""

    def __init__(self, problem: Problem) -> None:
        def layout(matrix: Storage) -> _Object:
            sizes = c_uint64(matrix.columns), c_uint64(matrix.rows), c_int64(matrix.columns)
            return (
                _Object("MatrixLayout", _DATA_TYPES[matrix.dtype], *sizes)
                .set(_LAYOUT_BATCH_COUNT, c_int32(problem.batch))
                .set(_LAYOUT_BATCH_OFFSET, c_int64(matrix.rows * matrix.columns))
            )

        self.operation = (
            _Object("MatmulDesc", _COMPUTE_32F, _DATA_TYPES[DType.F32])
            .set(_DESC_TRANSA, c_int32(problem.trans_b))
            .set(_DESC_TRANSB, c_int32(problem.trans_a))
        )
        self.a, self.b, self.c = map(layout, problem.storage)
        # Equal numerics: like ours, its split-K may add partial sums only in f32.
        self.preference = (
            _Object("MatmulPreference")
            .set(_PREF_MAX_WORKSPACE, c_uint64(_MAX_WORKSPACE_BYTES))
            .set(_PREF_REDUCTION_MASK, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
        )


class Algorithm:
    """Takes packed operands of exactly its problem's size, on 256-byte boundaries."""

    def __init__(self, handle: _Object, description: Description, heuristic: _Heuristic, stream: int) -> None:
        self._handle, self._description, self._heuristic, self._stream = handle, description, heuristic, stream

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        return self._heuristic.workspace_bytes, 0

    def launch(self, call: Call, workspace: Workspace, stream: int | None = None) -> None:
        d = self._description
        a, b, c = (c_void_p(matrix.address) for matrix in (call.a, call.b, call.c))
        _call(
            "Matmul",
            *(self._handle, d.operation, byref(c_float(1)), b, d.b, a, d.a, byref(c_float(0)), c, d.c, c, d.c),
            *(self._heuristic.algo, c_void_p(workspace.partials), c_size_t(self._heuristic.workspace_bytes)),
            c_void_p(self._stream if stream is None else stream),
        )


def algorithms(problem: Problem, stream: int) -> list[Algorithm]:
    handle, d = _Object(""), Description(problem)
    results, count = (_Heuristic * _MAX_ALGORITHMS)(), c_int32()
    layouts = d.b, d.a, d.c, d.c
    _call("MatmulAlgoGetHeuristic", handle, d.operation, *layouts, d.preference, len(results), results, byref(count))
    return [Algorithm(handle, d, result, stream) for result in results[: count.value] if result.state == 0]
