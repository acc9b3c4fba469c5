"""One NVIDIA or AMD GPU: memory, graphs and events, and kernels launched by their plan."""

import contextlib
import ctypes
import functools
import uuid
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np

from tiletune.kernels.plan import Call, LaunchPlan, Program, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Pool
from tiletune.runtime.arguments import Values, address_slots, bind, mover, values_of
from tiletune.runtime.device import ALIGNMENT_BYTES, Buffer, Bytes, DeviceFault, Found, Replay
from tiletune.runtime.gpu import blaslt, cuda, hip
from tiletune.runtime.gpu.driver import Platform

PLATFORMS: dict[Pool, Platform] = {Pool.CUDA: cuda, Pool.ROCM: hip}
Relaunch = Callable[[Values, int], None]  # on a stream
_NON_BLOCKING_STREAM, _RELAXED_CAPTURE, _NOT_CAPTURING = 1, 2, 0  # the same in CUDA and HIP


class _Owned:
    """A driver object that is destroyed with this one. After a fault the driver refuses even that."""

    def __init__(self, handle: int, destroy: Callable[[int], object]) -> None:
        self.handle = handle
        weakref.finalize(self, self._destroy, destroy, handle).atexit = False

    @staticmethod
    def _destroy(destroy: Callable[[int], object], handle: int) -> None:
        with contextlib.suppress(DeviceFault):
            destroy(handle)


def describe_gpu(pool: Pool, ordinal: int) -> Found:
    platform, identity = PLATFORMS[pool], ctypes.create_string_buffer(16)
    platform.api().device_uuid(identity, platform.api().device(ordinal))
    return Found(ordinal, str(uuid.UUID(bytes=identity.raw)), platform.driver_version(), platform.describe(ordinal))


class Gpu:
    """It must be the thread's current one while it is used: see `current` and `exclusive`."""

    def __init__(self, pool: Pool, ordinal: int) -> None:
        self.pool, self.ordinal, self.platform = pool, ordinal, PLATFORMS[pool]
        self.api, self.context = self.platform.api(), self.platform.context(ordinal)
        self.target = self.platform.describe(ordinal)
        with self.current():
            self.stream: int = self.api.create_stream(_NON_BLOCKING_STREAM)
        # Never unloaded: a caller's graph may outlive the kernel object that it was captured from.
        self._modules: dict[bytes, int] = {}

    @classmethod
    def exclusive(cls, pool: Pool, ordinal: int) -> "Gpu":
        """For a thread that works with this GPU alone."""
        device = cls(pool, ordinal)
        device.api.set_current(device.context)
        return device

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = self.api.get_current()
        self.api.set_current(self.context)
        try:
            yield
        finally:
            self.api.set_current(previous)

    @contextlib.contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Lets this thread allocate without spoiling a capture that another one has begun."""
        mode = ctypes.byref(ctypes.c_int(_RELAXED_CAPTURE))
        self.api.swap_capture_mode(mode)
        try:
            yield
        finally:
            self.api.swap_capture_mode(mode)

    def capture_reader(self) -> Callable[[int], int | None]:
        """For one thread at a time. It gives the number of the capture that a stream is in, if it is in one."""
        stream, state, number = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_uint64()
        given = stream, ctypes.byref(state), ctypes.byref(number), None, None, None
        ask = functools.partial(self.api.bare("capture_info"), *given)

        def capture_of(handle: int) -> int | None:
            stream.value = handle
            if status := ask():
                self.api.fail("capture_info", status)
            return None if state.value == _NOT_CAPTURING else number.value

        return capture_of

    def allocate(self, size_bytes: int) -> Buffer:
        memory = _Owned(self.api.allocate(max(size_bytes, 1)), self.api.free)
        return Buffer(memory.handle, size_bytes, owner=memory)

    def fill(self, address: int, size_bytes: int, byte: int) -> None:
        if size_bytes:
            self.api.fill(address, byte, size_bytes, self.stream)

    def copy(self, to: int, source: int, size_bytes: int) -> None:
        self.api.copy(to, source, size_bytes, self.stream)

    def write(self, address: int, data: Bytes) -> None:
        self.api.write(address, data.ctypes.data, data.nbytes, self.stream)
        self.api.synchronize(self.stream)

    def read(self, address: int, size_bytes: int) -> Bytes:
        data = np.empty(size_bytes, np.uint8)
        if size_bytes:
            self.api.read(data.ctypes.data, address, size_bytes, self.stream)
        self.api.synchronize(self.stream)
        return data

    def load(self, program: Program) -> "GpuKernel":
        if program.binary not in self._modules:
            self._modules[program.binary] = self.api.load_module(program.binary)
        return GpuKernel(self._modules[program.binary], program.plan, self)

    def vendor_kernels(self, problem: Problem) -> list[blaslt.Algorithm]:
        return blaslt.algorithms(self.pool, problem, self.stream)

    def record(self, launches: Callable[[], None]) -> Replay:
        self.api.begin_capture(self.stream, _RELAXED_CAPTURE)
        try:
            launches()
        finally:
            graph = _Owned(self.api.end_capture(self.stream), self.api.destroy_graph)
        executable = _Owned(self.api.instantiate(graph.handle, 0), self.api.destroy_executable)

        def replay() -> None:
            self.api.launch_graph(executable.handle, self.stream)

        return replay

    def time_us(self, replays: Sequence[Replay], before_each: Replay) -> list[float]:
        api = self.api
        events = [[_Owned(api.create_event(0), api.destroy_event) for _ in range(2)] for _ in replays]
        for replay, (start, end) in zip(replays, events, strict=True):
            before_each()
            api.record_event(start.handle, self.stream)
            replay()
            api.record_event(end.handle, self.stream)
        api.synchronize(self.stream)
        return [1000 * api.elapsed_ms(start.handle, end.handle) for start, end in events]


class GpuKernel:
    def __init__(self, module: int, plan: LaunchPlan, device: Gpu) -> None:
        self._plan, self._platform, self._stream = plan, device.platform, device.stream
        self._slots, self._fail = address_slots(plan), device.api.fail
        self._functions = [device.api.function(module, launch.entry.encode()) for launch in plan.launches]
        self._resident = device.platform.prepare(self._functions[-1], plan, device.ordinal)
        if self._resident == 0:
            raise DeviceFault(f"not one cluster of this kernel fits on {device.target.name}")
        self.workspace_bytes = plan.workspace_bytes
        self._relaunchers: dict[Hashable, Relaunch] = {}

    def launch(self, call: Call, workspace: Workspace) -> None:
        """Encoding tensor maps and arguments takes longer than a small matmul, so they are moved where they can be."""
        layout = call[:4], *((matrix.address % ALIGNMENT_BYTES, *matrix[1:]) for matrix in call.matrices.values())
        if layout not in self._relaunchers:
            self._relaunchers[layout] = self.relauncher(call, workspace)
        self._relaunchers[layout](values_of(call, workspace), self._stream)

    def relauncher(self, call: Call, workspace: Workspace) -> Relaunch:
        """Launches calls that differ from this one only in their values. For one thread at a time."""
        bound, fail = bind(self._plan, call, workspace, self._resident, self._platform.encode_tensor_map), self._fail
        starts = list(map(self._platform.launcher, self._functions, bound))
        move = mover(bound, self._slots, call, workspace, self._platform.move_tensor_map)

        def relaunch(values: Values, stream: int) -> None:
            move(values)
            for on, start in starts:
                on.value = stream
                if status := start():
                    fail("launch", status)

        return relaunch
