"""Launches on a caller's GPU and stream, also while that stream is being captured in a graph."""

import ctypes
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tiletune.client.frameworks import Framework, Miss
from tiletune.client.placements import Launch, Tuned, check_loadable, moved, routes_to_vendor
from tiletune.kernels.errors import MissingTool, Refusal
from tiletune.kernels.formula import cdiv
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.targets import KIB, MIB, Pool
from tiletune.runtime.gpu import blaslt
from tiletune.runtime.gpu.device import Gpu, GpuKernel, Relaunch

_COUNTER_BYTES, _COUNTER_STEP_BYTES = 16 * MIB, 2 * KIB
_PER_THREAD_STREAM = 2  # one handle, in CUDA and HIP, that means another stream in each thread
_LOADING = threading.Lock()


class _Counters:
    """Zeroed memory, which split-K kernels count in and leave zeroed.

    Launches that run in order share a piece: those of one stream, or of one stream in one capture, since a graph may
    be replayed on any stream. A piece is never taken back, so a graph needs no node to clear it.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._memory, self._used = gpu.allocate(_COUNTER_BYTES), 0
        gpu.fill(self._memory.address, _COUNTER_BYTES, 0)
        gpu.api.synchronize(gpu.stream)
        self._pieces: dict[Hashable, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def piece(self, queue: Hashable, size_bytes: int) -> int:
        """Its address, or 0 when there is no room left."""
        address, held = self._pieces.get(queue, (0, 0))
        if held >= size_bytes:
            return address
        size_bytes = cdiv(max(size_bytes, 2 * held), _COUNTER_STEP_BYTES) * _COUNTER_STEP_BYTES
        with self._lock:
            if self._used + size_bytes > _COUNTER_BYTES:
                return 0
            address, self._used = self._memory.address + self._used, self._used + size_bytes
            self._pieces[queue] = address, size_bytes
        return address


# These live as long as the process, because a caller's graph may outlive the kernels that it was captured from.
_gpu = functools.cache(Gpu)
_counters = functools.cache(_Counters)
_captured_memory: dict[Hashable, list[tuple[Any, int]]] = {}


class OnGpu:
    def __init__(self, pool: Pool, ordinal: int, tuned: Sequence[Tuned]) -> None:
        with _LOADING:
            self._gpu = _gpu(pool, ordinal)
        self._tuned, self._driver = tuned, self._gpu.platform.driver_version()
        self._loaded: dict[Tuned, tuple[GpuKernel, blaslt.Algorithm | None]] = {}
        self._is_ready = False

    def check_device(self, tuned: Tuned) -> None:
        check_loadable(tuned.record, self._gpu.target, self._driver)

    def check_call(self, tuned: Tuned, call: Call) -> None:
        tuned.program.plan.values(call)

    def load(self) -> None:
        """Loads every kernel that is for this GPU, so that none has to be loaded during a capture."""
        gpu = self._gpu
        with _LOADING, gpu.current(), gpu.beside_captures():
            for tuned in self._tuned:
                try:
                    self.check_device(tuned)
                except Refusal:  # a call that needs it says so
                    continue
                if tuned not in self._loaded:
                    self._loaded[tuned] = gpu.load(tuned.program), self._vendor_kernel(tuned)
                    if tuned.record.schedule.needs_counters:
                        _counters(gpu)
            self._is_ready = True

    def is_ready(self, framework: Framework) -> bool:
        """Loads the kernels, unless the caller's stream is being captured."""
        if not self._is_ready:
            with self._gpu.current():
                capture = self._gpu.capture_reader()(framework.stream_reader(self._gpu.ordinal)())
            if capture is None:
                self.load()
        return self._is_ready

    def launcher(self, tuned: Tuned, call: Call, framework: Framework) -> Launch:
        if tuned not in self._loaded:
            raise Miss("a", "is on a GPU whose first call came during a capture. Call prepare(a) before it")
        gpu, (ours, vendors) = self._gpu, self._loaded[tuned]
        kernel = vendors if vendors and routes_to_vendor(tuned.record, call) else ours
        sizes = kernel.workspace_bytes(call)
        workspace = self._workspace(framework, *sizes) if any(sizes) else None
        current_stream, lock = framework.stream_reader(gpu.ordinal), threading.Lock()
        context, wanted = ctypes.c_uint64(), gpu.context
        read_context = functools.partial(gpu.api.bare("get_current"), ctypes.byref(context))
        relaunch: Relaunch | None = None

        def launch(a: int, b: int, c: int, bias: int, a_scale: int, b_scale: int, alpha: float, beta: float) -> None:
            nonlocal relaunch
            with lock:  # the driver copies the arguments, so they are free again when it returns
                if not read_context() and context.value == wanted:
                    stream = current_stream()
                    scratch, counters, _memory = workspace(stream) if workspace else (0, 0, None)
                    if relaunch is None:
                        first = moved(call, a, b, c, bias, a_scale, b_scale, alpha, beta)
                        relaunch = kernel.relauncher(first, Workspace(scratch, counters))
                    return relaunch((a, b, c, bias, a_scale, b_scale, scratch, counters, alpha, beta), stream)
            with gpu.current():
                return launch(a, b, c, bias, a_scale, b_scale, alpha, beta)

        return launch

    def _vendor_kernel(self, tuned: Tuned) -> blaslt.Algorithm | None:
        """The one that beat ours, if its library is installed. Another version of it may list fewer candidates."""
        if not tuned.record.vendor_wins:
            return None
        try:
            return next(iter(self._gpu.vendor_kernels(tuned.record.problem)[tuned.record.vendor_rank or 0 :]), None)
        except MissingTool:
            return None

    def _workspace(
        self, framework: Framework, scratch_bytes: int, counter_bytes: int
    ) -> Callable[[int], tuple[int, int, object]]:
        """For a stream: the two addresses, and memory that must be held until the launch has been made.

        Scratch memory comes from the caller's allocator at each call, which orders its reuse by stream.
        """
        gpu, keeps = self._gpu, not framework.frees_safely_in_capture
        piece = _counters(gpu).piece if counter_bytes else None
        counters_at = cdiv(scratch_bytes, _COUNTER_STEP_BYTES) * _COUNTER_STEP_BYTES
        size_bytes = counters_at + counter_bytes
        allocate, capture_of = framework.allocator(gpu.ordinal, (size_bytes,), "uint8"), gpu.capture_reader()

        def workspace(stream: int) -> tuple[int, int, object]:
            capture = capture_of(stream)
            queue = stream, capture, stream == _PER_THREAD_STREAM and threading.get_ident()
            if keeps and capture is not None:
                kept = _captured_memory.setdefault((gpu, queue, threading.get_ident()), [])
                if not kept or kept[-1][0].size < size_bytes:
                    kept.append(allocate())
                memory, scratch = kept[-1]
            else:
                memory, scratch = allocate()
            counters = piece(queue, counter_bytes) if piece else 0
            if piece and not counters:
                gpu.api.fill(counters := scratch + counters_at, 0, counter_bytes, stream)
            return scratch, counters, memory

        return workspace
