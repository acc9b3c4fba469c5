"""Calls tuned kernels on the caller's arrays, and leaves to the caller's library what none of them can take."""

import contextlib
import itertools
import weakref
import zlib
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tiletune.client import fallback
from tiletune.client.choosing import Catalogue, Request, choose, read_request
from tiletune.client.frameworks import ARRAYS, BY_TYPE, Allocate, Arrays, Framework, Miss, framework_of
from tiletune.client.on_gpu import OnGpu
from tiletune.client.placements import Launch, OnHost, Placement, Tuned
from tiletune.client.views import View, extent_bytes
from tiletune.kernels.dtypes import parse_dtype
from tiletune.kernels.errors import MissingTool, Refusal
from tiletune.kernels.targets import Pool
from tiletune.runtime.device import ALIGNMENT_BYTES
from tiletune.runtime.gpu.device import PLATFORMS

_MAX_ROUTES, _MAX_REASONS = 4096, 1000  # a route takes about 16 KB
_MAX_INTEGER_COEFFICIENT = 1 << 24  # alpha and beta travel as f32
_ABSENT = 0, None

# Compiled PyTorch graphs name their kernels by handle.
BY_HANDLE: "weakref.WeakValueDictionary[str, Kernels]" = weakref.WeakValueDictionary()
_serial_numbers = itertools.count()


@dataclass(slots=True)
class _Count:
    calls: int = 0


@dataclass(slots=True)
class _Route:
    """What becomes of every call with the same types, shapes, strides, alignment and epilogue."""

    out_dtype: str
    weights: str  # names the problem in the reason for a miss
    miss: Miss | None = None
    count: _Count = None  # type: ignore[assignment]  # this and the rest are set unless it is a miss
    launch: Launch = None  # type: ignore[assignment]
    allocate: Allocate = None  # type: ignore[assignment]
    clearances: tuple[tuple[int, int, int], ...] = ()  # each input, and between which offsets from it `out` overlaps


class Kernels:
    """A set of tuned kernels. Each serves any M and batch for its N, K, types, layout and epilogue.

    A call that none of them can take is a miss, which the arrays' own library computes. With `strict` it is refused.
    Any number of threads may call at once.
    """

    def __init__(self, tuned: Sequence[Tuned], strict: bool = False) -> None:
        self.tuned, self.strict = list(tuned), strict
        self.records = [kernel.record for kernel in tuned]
        self.catalogue = Catalogue(self.tuned)
        # PyTorch caches compiled graphs across processes, and the problems decide the types in a graph.
        problems = ";".join(record.problem.key for record in self.records)
        self.handle = f"{zlib.crc32(problems.encode()):08x}-{next(_serial_numbers)}"
        BY_HANDLE[self.handle] = self
        self._counts = {kernel: _Count() for kernel in self.tuned}
        self._misses: Counter[str] = Counter()
        self._routes: dict[Hashable, _Route] = {}
        self._host = OnHost()
        self._gpus: dict[tuple[Pool, int], OnGpu] = {}
        for pool in {record.pool for record in self.records} & PLATFORMS.keys():
            with contextlib.suppress(MissingTool):
                if (ordinal := PLATFORMS[pool].ordinal_in_use()) is not None:
                    self._on_gpu(pool, ordinal).load()

    def __deepcopy__(self, memo: object) -> "Kernels":
        return self  # a copy of a patched model calls the same kernels

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernels, (self.tuned, self.strict)

    def __repr__(self) -> str:
        return f"Kernels({len(self.tuned)} tuned, {self.hits} hits, {self.misses} misses)"

    @property
    def hits(self) -> int:
        return sum(self.hits_by_kernel)

    @property
    def hits_by_kernel(self) -> list[int]:
        """In the order of `records`."""
        return [self._counts[kernel].calls for kernel in self.tuned]

    @property
    def misses(self) -> int:
        return sum(self.miss_reasons.values())

    @property
    def miss_reasons(self) -> dict[str, int]:
        """How many calls missed for each reason, the commonest first."""
        return dict(self._misses.copy().most_common())

    def prepare(self, array: Any) -> None:
        """Loads the kernels on this array's GPU, and refuses them if they are for another.

        The first call outside a graph capture does so too.
        """
        if gpu := framework_of("array", array).gpu(array):
            _usable(self.tuned, placement := self._on_gpu(*gpu))
            placement.load()

    def matmul(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        bias: Any = None,
        activation: str | None = None,
        a_scale: Any = None,
        b_scale: Any = None,
        alpha: float = 1,
        beta: float = 0,
        out_dtype: Any = None,
    ) -> Any:
        """activation(alpha * a_scale * b_scale * (a @ b) + bias + beta * out).

        Shapes combine as in numpy's and PyTorch's matmul. A transposed operand is a view, such as `w.T`.
        s4 operands are uint8 arrays, with two values to a byte along the contiguous axis.

        PyTorch and CuPy arrays on a GPU run there, on the current stream. Arrays on the CPU run on Vulkan, or on the
        emulator.
        """
        framework, arrays = BY_TYPE.get(type(a)) or framework_of("a", a), (a, b, out, bias, a_scale, b_scale)
        if framework.is_watched(arrays):
            return framework.call_watched(self, arrays, activation, alpha, beta, out_dtype)
        return self.run(framework, arrays, activation, alpha, beta, out_dtype)

    def run(
        self, framework: Framework, arrays: Arrays, activation: str | None, alpha: float, beta: float, out_dtype: Any
    ) -> Any:
        """`matmul`, out of the library's sight. Every eager call takes this path, so it is written out flat."""
        a, b, out, bias, a_scale, b_scale = arrays
        look, key = framework.look, None
        try:
            a_at, a_look = look(a)
            b_at, b_look = look(b)
            out_at, out_look = _ABSENT if out is None else look(out)
            bias_at, bias_look = _ABSENT if bias is None else look(bias)
            a_scale_at, a_scale_look = _ABSENT if a_scale is None else look(a_scale)
            b_scale_at, b_scale_look = _ABSENT if b_scale is None else look(b_scale)
            epilogue = bias_look, a_scale_look, b_scale_look, activation, alpha != 1, beta != 0
            key = a_look, b_look, out_look, out_dtype, epilogue
            route = self._routes.get(key)
        except (AttributeError, RuntimeError, TypeError):  # an argument is no plain array, or no name
            key = route = None
        if route is None:
            route = self._route(key, framework, arrays, activation, alpha != 1, beta != 0, out_dtype)
        if (alpha != 1 or beta) and route.out_dtype == "int32":
            _check_whole(alpha=alpha, beta=beta)
        if route.miss:
            return self._miss(route, route.miss, framework, arrays, activation, alpha, beta)
        if out is None:
            out, out_at = route.allocate()
        else:
            starts = a_at, b_at, out_at, bias_at, a_scale_at, b_scale_at
            for slot, before, after in route.clearances:
                if before < out_at - starts[slot] < after:
                    miss = Miss("out", f"overlaps {ARRAYS[slot]}")
                    return self._miss(route, miss, framework, arrays, activation, alpha, beta)
            framework.mark_written(out)
        route.launch(a_at, b_at, out_at, bias_at, a_scale_at, b_scale_at, alpha, beta)
        route.count.calls += 1
        return out

    def count_miss(self, weights: str, miss: Miss) -> None:
        """Raises it if the kernels are strict."""
        reason = f"{weights}: {miss}"
        self._misses[reason if reason in self._misses or len(self._misses) < _MAX_REASONS else "other reasons"] += 1
        if self.strict:
            raise Miss(miss.field, f"{miss.reason} ({weights}), and these kernels are strict")

    def _miss(
        self,
        route: _Route,
        miss: Miss,
        framework: Framework,
        arrays: Arrays,
        activation: str | None,
        alpha: float,
        beta: float,
    ) -> Any:
        self.count_miss(route.weights, miss)
        result, out = fallback.compute(framework, arrays, activation, alpha, beta, route.out_dtype), arrays[2]
        if out is None:
            return result
        with framework.computing(out):
            out[...] = result
        return out

    def _route(
        self,
        key: Hashable,
        framework: Framework,
        arrays: Arrays,
        activation: str | None,
        alpha: bool,
        beta: bool,
        out_dtype: Any,
    ) -> _Route:
        request = read_request(_views(framework, arrays), activation, alpha, beta)
        dtype = request.views["a"].dtype
        route = _Route(self._output_type(request, out_dtype), f"n={request.n}, k={request.k}, {dtype}")
        gpu, lasts = framework.gpu(arrays[0]), key is not None
        try:
            if not gpu and framework.device(arrays[0]) != "cpu":
                raise Miss("a", f"is on {framework.device(arrays[0])}")
            placement = self._on_gpu(*gpu) if gpu else self._host
            candidates = self.catalogue.candidates(request.n, request.k, dtype)
            if candidates:
                candidates = _usable(candidates, placement)
            else:
                _usable(self.tuned, placement, any_will_do=True)
            lasts &= not isinstance(placement, OnGpu) or placement.is_ready(framework)
            request.views.setdefault("out", View.packed(ALIGNMENT_BYTES, route.out_dtype, request.shape))
            tuned, call = choose(request, candidates, placement)
            if key is None:
                raise Miss("a", "is not a plain dense array")
            route.launch, route.count = placement.launcher(tuned, call, framework), self._counts[tuned]
            route.allocate = framework.allocator(gpu[1] if gpu else None, request.shape, route.out_dtype)
            extents = [extent_bytes(matrix, call.batch) for matrix in call.matrices.values()]
            inputs = (slot for slot, name in enumerate(ARRAYS) if name != "out" and name in request.views)
            route.clearances = tuple((slot, -extent_bytes(call.c, call.batch), extents[slot]) for slot in inputs)
        except Miss as miss:
            route.miss = Miss(miss.field, miss.reason)  # without the traceback, which holds the caller's arrays
        if lasts:
            if len(self._routes) >= _MAX_ROUTES:
                self._routes = dict(list(self._routes.items())[_MAX_ROUTES // 2 :])
            self._routes[key] = route
        return route

    def _output_type(self, request: Request, asked: Any) -> str:
        views, name = request.views, None if asked is None else output_name(asked)
        if "out" in views and name not in (None, views["out"].dtype):
            raise Refusal("out_dtype", f"is {name}, but out is {views['out'].dtype}")
        if "out" in views or name:
            return name or views["out"].dtype
        bias_dtype = views["bias"].dtype if "bias" in views else None
        return self.catalogue.output_type(request.n, request.k, views["a"].dtype, bias_dtype)

    def _on_gpu(self, pool: Pool, ordinal: int) -> OnGpu:
        if (pool, ordinal) not in self._gpus:
            self._gpus.setdefault((pool, ordinal), OnGpu(pool, ordinal, self.tuned))
        return self._gpus[pool, ordinal]


def output_name(dtype: Any) -> str:
    """numpy's name for what a caller gave as `out_dtype`."""
    if (name := fallback.type_name(getattr(dtype, "__name__", dtype))) in ("float64", "complex64", "complex128"):
        return name
    try:
        return parse_dtype(dtype).array_name
    except ValueError as error:
        raise Refusal("out_dtype", str(error)) from None


def _views(framework: Framework, arrays: Arrays) -> dict[str, View]:
    views = {}
    for name, array in zip(ARRAYS, arrays, strict=True):
        if array is None and name != "b":
            continue
        if (other := framework_of(name, array)) is not framework:
            raise Refusal(name, f"is from {other.name}, but a is from {framework.name}")
        if framework.device(array) != framework.device(arrays[0]):
            raise Refusal(name, f"is on {framework.device(array)}, but a is on {framework.device(arrays[0])}")
        if name == "out" and not framework.is_writable(array):
            raise Refusal(name, "is read-only")
        views[name] = framework.view(array)
    return views


def _usable(kernels: list[Tuned], placement: Placement, any_will_do: bool = False) -> list[Tuned]:
    """Those that are for this device. It is a mistake, not a miss, if there are kernels and none of them is."""
    usable, refusals = [], []
    for tuned in kernels:
        try:
            placement.check_device(tuned)
        except Refusal as refusal:
            refusals.append(refusal)
        else:
            usable.append(tuned)
            if any_will_do:
                break
    if refusals and not usable:
        raise refusals[0]
    return usable


def _check_whole(**coefficients: float) -> None:
    for name, value in coefficients.items():
        if value % 1 or abs(value) > _MAX_INTEGER_COEFFICIENT:
            raise Refusal(name, f"must be a whole number up to 2^24 for an s32 result, not {value}")
