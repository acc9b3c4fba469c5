"""Where a caller's arrays live, and how a fetched kernel is launched there."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiletune.client.settings import Settings
from tiletune.client.wire import Evidence, Kernel
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call, Program
from tiletune.kernels.targets import Target
from tiletune.runtime import datasets  # noqa: F401  (gives numpy its bfloat16)
from tiletune.runtime.arguments import Workspace
from tiletune.runtime.cuda import cublaslt, driver
from tiletune.runtime.cuda.device import CudaDevice, CudaKernel
from tiletune.runtime.device import ALIGNMENT_BYTES
from tiletune.runtime.emulator.device import EmulatedKernel, Emulator


@dataclass(frozen=True, eq=False)
class Tuned:
    record: Kernel
    program: Program


class Placement(Hashable, Protocol):
    def address(self, array: Any) -> int: ...
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...
    def check(self, kernel: Kernel) -> None: ...
    def launch(self, tuned: Tuned, call: Call) -> None: ...


def check_loadable(kernel: Kernel, gpu: Target, driver_version: int) -> None:
    build = kernel.build
    if build.architecture != gpu.architecture:
        ours, theirs = f"{kernel.target} ({build.architecture})", f"{gpu.name} ({gpu.architecture})"
        raise Refusal("target", f"the kernel was built for {ours}, but this GPU is {theirs}. Tune for {gpu.name}")
    if driver_version < build.min_driver:
        needed, found = (f"{version // 1000}.{version % 1000 // 10}" for version in (build.min_driver, driver_version))
        raise Refusal("driver", f"the kernel needs a driver for CUDA {needed}, but this one is for {found}. Update it")


def routes_to_vendor(kernel: Kernel, call: Call) -> bool:
    """The library won a race at one exact size and layout in memory; for other calls, nothing says that it would."""
    addresses = call.a.address, call.b.address, call.c.address
    aligned = not any(address % ALIGNMENT_BYTES for address in addresses)
    return kernel.vendor_wins and aligned and call == Call.packed(kernel.problem, addresses)


class OnEmulator:
    def __init__(self) -> None:
        self._device = Emulator(Settings().cache)
        self._loaded: dict[Tuned, EmulatedKernel] = {}

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, dtype)

    def check(self, kernel: Kernel) -> None:
        # A deployment that forgot to move its arrays must not run thousands of times slower in silence.
        if kernel.evidence != Evidence.EMULATED:
            raise Refusal("a", f"is a numpy array, but the kernel was measured on {kernel.target}. Pass CuPy arrays")

    def launch(self, tuned: Tuned, call: Call) -> None:
        if tuned not in self._loaded:
            self._loaded[tuned] = self._device.load(tuned.program)
        kernel = self._loaded[tuned]
        partials, counters = (self._device.allocate(size) for size in kernel.workspace_bytes(call))
        self._device.fill(counters.address, counters.size_bytes, 0)
        kernel.launch(call, Workspace(partials.address, counters.address))


class OnGpu:
    def __init__(self, ordinal: int) -> None:
        import cupy

        self._cupy, self._cupy_device = cupy, cupy.cuda.Device(ordinal)
        self._device = CudaDevice(ordinal)
        self._loaded: dict[tuple[Tuned, bool], CudaKernel | cublaslt.Algorithm] = {}
        self._scratch: dict[int, tuple[Any, Any]] = {}  # by stream
        self._captured: list[tuple[Any, Any]] = []

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self._cupy_device:
            return self._cupy.empty(shape, np.dtype(dtype))

    def check(self, kernel: Kernel) -> None:
        check_loadable(kernel, self._device.target, driver.driver_version())

    def launch(self, tuned: Tuned, call: Call) -> None:
        key = tuned, tuned.record.vendor_wins and routes_to_vendor(tuned.record, call)
        with self._cupy_device, self._device.current():
            if key not in self._loaded:
                self._loaded[key] = self._load(*key)
            kernel, stream = self._loaded[key], self._cupy.cuda.get_current_stream()
            kernel.launch(call, self._workspace(stream, *kernel.workspace_bytes(call)), stream.ptr)

    def _load(self, tuned: Tuned, vendor: bool) -> CudaKernel | cublaslt.Algorithm:
        rank = tuned.record.vendor_rank or 0
        # Another version of the library may list fewer candidates.
        if vendor and (algorithms := self._device.vendor_kernels(tuned.record.problem)[rank:]):
            return algorithms[0]
        return self._device.load(tuned.program)

    def _workspace(self, stream: Any, partial_bytes: int, counter_bytes: int) -> Workspace:
        """Launches on one stream run in order, so they share scratch memory. A graph may run anywhere, at any time."""
        if not partial_bytes:
            return Workspace()
        capturing = stream.is_capturing()
        scratch = None if capturing else self._scratch.get(stream.ptr)
        held = (scratch[0].size, scratch[1].size) if scratch else (0, 0)
        if scratch is None or partial_bytes > held[0] or counter_bytes > held[1]:
            partials = self._cupy.empty(max(partial_bytes, held[0]), np.uint8)
            scratch = partials, self._cupy.zeros(max(counter_bytes, held[1], 1), np.uint8)
            if capturing:
                self._captured.append(scratch)
            else:
                self._scratch[stream.ptr] = scratch
        return Workspace(*map(self.address, scratch))
