"""Where a caller's arrays live, and how a fetched kernel is launched there."""

import ctypes
import functools
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiletune.client.settings import Settings
from tiletune.client.wire import Evidence, Kernel
from tiletune.client.workload import MRange
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call, Matrix, Program, Workspace
from tiletune.kernels.targets import Pool, Target, version_text
from tiletune.runtime import datasets  # noqa: F401  (gives numpy its bfloat16)
from tiletune.runtime.device import ALIGNMENT_BYTES, Bytes, Device, Launcher
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.gpu import blaslt
from tiletune.runtime.gpu.device import Gpu, GpuKernel
from tiletune.runtime.pools import open_device, survey

_HOST_LAUNCH = threading.Lock()  # a Vulkan device is for one thread at a time


@dataclass(frozen=True, eq=False)
class Tuned:
    record: Kernel
    program: Program
    serves: MRange | None = None  # the values of M that it was chosen for; None: those nearest to its own


class Placement(Hashable, Protocol):
    def address(self, array: Any) -> int: ...
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any: ...
    def check(self, tuned: Tuned, call: Call) -> None: ...
    def launch(self, tuned: Tuned, call: Call) -> None: ...


def ordinal_of(name: str, array: Any) -> int | None:
    """The array's GPU, or None for the host."""
    if isinstance(array, np.ndarray):
        return None
    if type(array).__module__.partition(".")[0] != "cupy":
        raise Refusal(name, f"is a {type(array).__name__}; pass a CuPy or a numpy array")
    return int(array.device.id)


def check_loadable(kernel: Kernel, device: Target, driver: int) -> None:
    build = kernel.build
    if build.architecture != device.architecture:
        ours, theirs = f"{kernel.target} ({build.architecture})", f"{device.name} ({device.architecture})"
        raise Refusal("target", f"the kernel was built for {ours}, but this device is {theirs}. Tune for {device.name}")
    if driver < build.min_driver:
        needed, found = version_text(build.min_driver), version_text(driver)
        raise Refusal(
            "driver", f"the kernel needs a {kernel.pool} {needed} driver, but this one is for {found}. Update it"
        )


def routes_to_vendor(kernel: Kernel, call: Call) -> bool:
    """The library won a race at one exact size and layout in memory; for other calls, nothing says that it would."""
    addresses = {name: matrix.address for name, matrix in call.matrices.items()}
    aligned = not any(address % ALIGNMENT_BYTES for address in addresses.values())
    return kernel.vendor_wins and aligned and call._replace(alpha=1, beta=0) == Call.packed(kernel.problem, addresses)


class OnHost:
    """numpy arrays. They are copied to a Vulkan device and back, or to the emulator for an emulated kernel."""

    def __init__(self) -> None:
        self._loaded: dict[Tuned, tuple[Device, Launcher]] = {}

    def address(self, array: Any) -> int:
        return int(array.ctypes.data)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return np.empty(shape, dtype)

    def check(self, tuned: Tuned, call: Call) -> None:
        kernel = tuned.record
        # A deployment that forgot to move its arrays must not run thousands of times slower in silence.
        if kernel.pool != Pool.VULKAN and kernel.evidence != Evidence.EMULATED:
            raise Refusal("a", f"is a numpy array, but the kernel was measured on {kernel.target}. Pass CuPy arrays")
        tuned.program.plan.values(call._replace(**{name: _packed(m, 0) for name, m in call.matrices.items()}))  # type: ignore[arg-type]
        if tuned not in self._loaded:
            with _HOST_LAUNCH:
                device = (
                    _vulkan(kernel)
                    if kernel.pool == Pool.VULKAN
                    else Emulator(Settings().cache, kernel.build.architecture)
                )
                self._loaded[tuned] = device, device.load(tuned.program)

    def launch(self, tuned: Tuned, call: Call) -> None:
        device, kernel = self._loaded[tuned]
        arrays = {name: _bytes_at(matrix, call.batch) for name, matrix in call.matrices.items() if matrix.rows}
        with _HOST_LAUNCH:
            buffers = {name: device.allocate(array.size) for name, array in arrays.items()}
            for name, array in arrays.items():
                if name != "c" or call.beta:
                    device.write(buffers[name].address, np.ascontiguousarray(array))
            there = call._replace(**{name: _packed(call.matrices[name], buffers[name].address) for name in arrays})  # type: ignore[arg-type]
            scratch, counters = (device.allocate(size) for size in kernel.workspace_bytes(there))
            device.fill(counters.address, counters.size_bytes, 0)
            kernel.launch(there, Workspace(scratch.address, counters.address))
            arrays["c"][:] = device.read(there.c.address, arrays["c"].size).reshape(arrays["c"].shape)


def _packed(matrix: Matrix, address: int) -> Matrix:
    batch_pitch = matrix.rows * matrix.row_bytes if matrix.batch_pitch else 0
    return matrix._replace(address=address, pitch=matrix.row_bytes, batch_pitch=batch_pitch)


def _bytes_at(matrix: Matrix, batch: int) -> Bytes:
    first = np.ctypeslib.as_array((ctypes.c_uint8 * 1).from_address(matrix.address))
    shape = batch if matrix.batch_pitch else 1, matrix.rows, matrix.row_bytes
    return np.lib.stride_tricks.as_strided(first, shape, (matrix.batch_pitch, matrix.pitch, 1))


_open_once = functools.cache(open_device)


def _vulkan(kernel: Kernel) -> Device:
    devices = survey(Pool.VULKAN)
    if not devices.found:
        raise Refusal("target", f"the kernel needs {kernel.target}: {'; '.join(devices.unusable) or devices.absence}")
    found = max(devices.found, key=lambda each: each.target.architecture == kernel.build.architecture)
    check_loadable(kernel, found.target, found.driver)
    return _open_once(Pool.VULKAN, found.ordinal)


class OnGpu:
    def __init__(self, ordinal: int) -> None:
        import cupy

        self._cupy, self._cupy_device = cupy, cupy.cuda.Device(ordinal)
        self._device = Gpu(Pool.ROCM if cupy.cuda.runtime.is_hip else Pool.CUDA, ordinal)
        self._loaded: dict[tuple[Tuned, bool], GpuKernel | blaslt.Algorithm] = {}
        self._scratch: dict[int, tuple[Any, Any]] = {}  # by stream
        self._captured: list[tuple[Any, Any]] = []

    def address(self, array: Any) -> int:
        return int(array.data.ptr)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self._cupy_device:
            return self._cupy.empty(shape, np.dtype(dtype))

    def check(self, tuned: Tuned, call: Call) -> None:
        check_loadable(tuned.record, self._device.target, self._device.platform.driver_version())
        tuned.program.plan.values(call)

    def launch(self, tuned: Tuned, call: Call) -> None:
        key = tuned, tuned.record.vendor_wins and routes_to_vendor(tuned.record, call)
        with self._cupy_device, self._device.current():
            if key not in self._loaded:
                self._loaded[key] = self._load(*key)
            kernel, stream = self._loaded[key], self._cupy.cuda.get_current_stream().ptr
            kernel.launch(call, self._workspace(stream, *kernel.workspace_bytes(call)), stream)

    def _load(self, tuned: Tuned, vendor: bool) -> GpuKernel | blaslt.Algorithm:
        rank = tuned.record.vendor_rank or 0
        # Another version of the library may list fewer candidates.
        if vendor and (algorithms := self._device.vendor_kernels(tuned.record.problem)[rank:]):
            return algorithms[0]
        return self._device.load(tuned.program)

    def _workspace(self, stream: int, scratch_bytes: int, counter_bytes: int) -> Workspace:
        """Launches on one stream run in order, so they share scratch memory. A graph may run anywhere, at any time."""
        if not scratch_bytes:
            return Workspace()
        capturing = self._device.api.is_capturing(stream)
        arrays = None if capturing else self._scratch.get(stream)
        held = (arrays[0].size, arrays[1].size) if arrays else (0, 0)
        if arrays is None or scratch_bytes > held[0] or counter_bytes > held[1]:
            scratch = self._cupy.empty(max(scratch_bytes, held[0]), np.uint8)
            arrays = scratch, self._cupy.zeros(max(counter_bytes, held[1], 1), np.uint8)
            if capturing:
                self._captured.append(arrays)
            else:
                self._scratch[stream] = arrays
        return Workspace(*map(self.address, arrays))
