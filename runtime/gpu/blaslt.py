"""cuBLASLt and hipBLASLt: the baseline that workers race, and where the client routes a problem that it won."""

import contextlib
import ctypes
import functools
import os
import struct
import weakref
from collections.abc import Callable
from ctypes import byref, c_float, c_int8, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from tiletune.kernels.dtypes import DType
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.problem import Problem, Storage
from tiletune.kernels.targets import Pool
from tiletune.runtime.arguments import Values, values_of
from tiletune.runtime.device import ALIGNMENT_BYTES, DeviceFault

_MAX_ALGORITHMS = 16
_MAX_WORKSPACE_BYTES = 64 << 20

# From library_types.h and the libraries' headers. These numbers are the same in both.
_DATA_TYPES = {
    **{DType.F32: 0, DType.TF32: 0, DType.F16: 2, DType.S8: 3, DType.S32: 10, DType.BF16: 14},
    **{DType.E4M3: 28, DType.E5M2: 29, DType.E4M3FNUZ: 1000, DType.E5M2FNUZ: 1001},
}
_ACTIVATIONS, _BIAS, _NO_EPILOGUE = {None: 0, "relu": 2, "gelu": 32}, 4, 1
_COEFFICIENT_FORMATS = {DType.F16: "e", DType.F32: "f", DType.TF32: "f", DType.S32: "i"}
_MAX_WORKSPACE = 1
_A_SCALE_MODE, _B_SCALE_MODE, _OUTER_VECTOR = 31, 32, 3
# cuBLASLt's alone.
_FAST_ACCUMULATION, _REDUCTION_MASK, _REDUCE_IN_COMPUTE_TYPE = 25, 3, 2


class _Dialect(NamedTuple):
    prefix: str
    compute_types: dict[DType, int]
    operations: tuple[int, int]  # as it is, and transposed
    attributes: dict[str, int]
    algorithm_words: int


_ATTRIBUTES = "trans_a", "trans_b", "epilogue", "bias", "a_scale", "b_scale", "batch_count", "batch_offset"
_BIAS_TYPE = {Pool.CUDA: 26, Pool.ROCM: 4}
_DIALECTS = {
    Pool.CUDA: _Dialect(
        prefix="cublasLt",
        compute_types={DType.F16: 64, DType.F32: 68, DType.TF32: 77, DType.S32: 72},
        operations=(0, 1),
        attributes=dict(zip(_ATTRIBUTES, (3, 4, 7, 8, 17, 18, 5, 6), strict=True)),
        algorithm_words=8,
    ),
    Pool.ROCM: _Dialect(
        prefix="hipblasLt",
        compute_types={DType.F32: 2, DType.TF32: 6, DType.S32: 9},
        operations=(111, 112),
        attributes=dict(zip(_ATTRIBUTES, (0, 1, 2, 3, 5, 6, 0, 1), strict=True)),
        algorithm_words=3,
    ),
}


@functools.cache
def load_library(pool: Pool) -> Any:
    try:
        if pool == Pool.ROCM:
            return ctypes.CDLL("libhipblaslt.so.1")
        with contextlib.suppress(OSError):  # the one that PyTorch or CuPy has loaded
            return ctypes.CDLL("libcublasLt.so.13", os.RTLD_NOLOAD)
        from cuda import pathfinder

        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublasLt").abs_path)
    except (ImportError, OSError, RuntimeError) as error:
        package = "ROCm's hipblaslt package" if pool == Pool.ROCM else "tiletune's `cuda` extra"
        raise MissingTool(f"{pool.vendor_library} is not installed. Install {package}") from error


def call_library(pool: Pool, name: str, *arguments: object) -> None:
    symbol = _DIALECTS[pool].prefix + name
    if status := getattr(load_library(pool), symbol)(*arguments):
        raise DeviceFault(f"{symbol} returned status {status}")


class _Object:
    """One of the library's opaque objects, which all have Create, SetAttribute and Destroy functions."""

    def __init__(self, pool: Pool, kind: str, *arguments: object) -> None:
        self._pool, self._kind, self._as_parameter_ = pool, kind, c_void_p()
        call_library(pool, f"{kind}Create", byref(self._as_parameter_), *arguments)
        weakref.finalize(self, call_library, pool, f"{kind}Destroy", self._as_parameter_).atexit = False

    def set(self, attribute: int | str, value: Any) -> "_Object":
        number = _DIALECTS[self._pool].attributes[attribute] if isinstance(attribute, str) else attribute
        call_library(
            self._pool, f"{self._kind}SetAttribute", self, number, byref(value), c_size_t(ctypes.sizeof(value))
        )
        return self


class Description:
    """A packed problem in the library's terms. It is column-major, so it computes C^T = B^T A^T: its A is our B."""

    def __init__(self, pool: Pool, problem: Problem) -> None:
        def layout(matrix: Storage) -> _Object:
            sizes = c_uint64(matrix.columns), c_uint64(matrix.rows), c_int64(matrix.columns)
            return (
                _Object(pool, "MatrixLayout", _DATA_TYPES[matrix.dtype], *sizes)
                .set("batch_count", c_int32(problem.batch))
                .set("batch_offset", c_int64(matrix.rows * matrix.columns * (matrix.batch == problem.batch)))
            )

        self.pool, self.problem, dialect = pool, problem, _DIALECTS[pool]
        self.a, self.b, self.c = (layout(problem.storage[name]) for name in "abc")
        narrow = problem.accumulate == "f16" and problem.out_dtype == DType.F16 and DType.F16 in dialect.compute_types
        compute = DType.F16 if narrow else DType.TF32 if problem.dtype == DType.TF32 else problem.dtype.accumulator
        self.coefficient_type = compute if compute in (DType.F16, problem.out_dtype) else DType.F32
        self.operation = (
            _Object(pool, "MatmulDesc", dialect.compute_types[compute], _DATA_TYPES[self.coefficient_type])
            .set("trans_a", c_int32(dialect.operations[problem.trans_b]))
            .set("trans_b", c_int32(dialect.operations[problem.trans_a]))
            .set("epilogue", c_uint32(_ACTIVATIONS[problem.activation] + _BIAS * problem.bias or _NO_EPILOGUE))
        )
        if problem.bias:  # with fp8 operands, it would not default to the output's type
            self.operation.set(_BIAS_TYPE[pool], c_int32(_DATA_TYPES[problem.out_dtype]))
        if problem.scale == "row_column":
            self.operation.set(_A_SCALE_MODE, c_int32(_OUTER_VECTOR)).set(_B_SCALE_MODE, c_int32(_OUTER_VECTOR))
        # The heuristic looks at whether the pointers are set, and at their alignment.
        self.point_at(*(ALIGNMENT_BYTES * (name in problem.storage) for name in ("bias", "a_scale", "b_scale")))
        self.preference = _Object(pool, "MatmulPreference").set(_MAX_WORKSPACE, c_uint64(_MAX_WORKSPACE_BYTES))
        if pool == Pool.CUDA:  # equal numerics: its split-K may not add in the output type, nor its fp8 be fast unasked
            self.preference.set(_REDUCTION_MASK, c_uint32(_REDUCE_IN_COMPUTE_TYPE))
            self.operation.set(_FAST_ACCUMULATION, c_int8(problem.accumulate == "fast"))

    def point_at(self, bias: int, a_scale: int, b_scale: int) -> None:
        for attribute, address in ("bias", bias), ("a_scale", b_scale), ("b_scale", a_scale):
            if address:
                self.operation.set(attribute, c_void_p(address))


class Algorithm:
    """Takes packed operands of exactly its problem's size, on 256-byte boundaries."""

    def __init__(self, handle: _Object, description: Description, heuristic: Any, stream: int) -> None:
        self._handle, self._description, self._heuristic, self._stream = handle, description, heuristic, stream

    def workspace_bytes(self, call: Call) -> tuple[int, int]:
        return self._heuristic.workspace_bytes, 0

    def launch(self, call: Call, workspace: Workspace) -> None:
        self._relaunch(values_of(call, workspace), self._stream)

    def relauncher(self, call: Call, workspace: Workspace) -> Callable[[Values, int], None]:
        """With a description of its own, since that holds addresses. For one thread at a time."""
        return self._relauncher(Description(self._description.pool, self._description.problem))

    @functools.cached_property
    def _relaunch(self) -> Callable[[Values, int], None]:
        return self._relauncher(self._description)

    def _relauncher(self, d: Description) -> Callable[[Values, int], None]:
        a, b, c, scratch, on = (c_void_p() for _ in range(5))
        alpha, beta = ctypes.create_string_buffer(4), ctypes.create_string_buffer(4)
        pack = struct.Struct(_COEFFICIENT_FORMATS[d.coefficient_type]).pack_into
        number: Callable[[float], float] = int if d.coefficient_type.is_integer else float
        given = (
            *(self._handle, d.operation, alpha, b, d.b, a, d.a, beta, c, d.c, c, d.c),
            *(self._heuristic.algorithm, scratch, c_size_t(self._heuristic.workspace_bytes), on),
        )

        def relaunch(values: Values, stream: int) -> None:
            a.value, b.value, c.value, bias, a_scale, b_scale, scratch.value, _, alpha_value, beta_value = values
            on.value = stream
            pack(alpha, 0, number(alpha_value))
            pack(beta, 0, number(beta_value))
            if bias or a_scale:
                d.point_at(bias, a_scale, b_scale)
            call_library(d.pool, "Matmul", *given)

        return relaunch


def algorithms(pool: Pool, problem: Problem, stream: int) -> list[Algorithm]:
    """None where the library lacks the type or the epilogue."""
    if problem.dtype not in _DATA_TYPES or problem.activation not in _ACTIVATIONS:
        return []
    if problem.scale == "row_column" and problem.batch > 1:  # it is not told that each matrix has its own scales
        return []

    class Heuristic(ctypes.Structure):
        _fields_ = (
            *(("algorithm", c_uint64 * _DIALECTS[pool].algorithm_words), ("workspace_bytes", c_size_t)),
            *(("state", c_int32), ("waves", c_float), ("reserved", c_int32 * 4)),
        )

    handle, results, count = _Object(pool, ""), (Heuristic * _MAX_ALGORITHMS)(), c_int32()
    try:
        d = Description(pool, problem)
        layouts = d.b, d.a, d.c, d.c
        call_library(
            pool,
            "MatmulAlgoGetHeuristic",
            handle,
            d.operation,
            *layouts,
            d.preference,
            len(results),
            results,
            byref(count),
        )
    except DeviceFault:  # it answers "not supported" with an error
        return []
    return [Algorithm(handle, d, result, stream) for result in results[: count.value] if result.state == 0]
