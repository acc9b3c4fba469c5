"""Where a caller's arrays live, and how a fetched kernel is launched there."""

import ctypes
import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tiletune.client.frameworks import Framework
from tiletune.client.settings import Settings
from tiletune.client.wire import Evidence, Kernel
from tiletune.client.workload import MRange
from tiletune.kernels.errors import Refusal
from tiletune.kernels.plan import Call, Matrix, Program, Workspace
from tiletune.kernels.targets import Pool, Target, version_text
from tiletune.runtime.device import ALIGNMENT_BYTES, Bytes, Device, Launcher
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.pools import open_device, survey

Launch = Callable[[int, int, int, int, int, int, float, float], None]  # a call's six addresses, alpha and beta

_HOST_LAUNCH = threading.Lock()  # a Vulkan device is for one thread at a time


@dataclass(frozen=True, eq=False)
class Tuned:
    record: Kernel
    program: Program
    serves: MRange | None = None  # the values of M that it was chosen for; None: those nearest to its own


class Placement(Protocol):
    def check_device(self, tuned: Tuned) -> None:
        """Refuses a kernel that is not for this device."""

    def check_call(self, tuned: Tuned, call: Call) -> None:
        """Refuses a call that the kernel cannot take."""

    def launcher(self, tuned: Tuned, call: Call, framework: Framework) -> Launch:
        """For every call that has this one's sizes, strides and alignment."""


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


def moved(call: Call, *values: Any) -> Call:
    """With the values of a `Launch`."""
    *addresses, alpha, beta = values
    matrices = (m._replace(address=address) for m, address in zip(call.matrices.values(), addresses, strict=True))
    return Call._make((call.m, call.n, call.k, call.batch, *matrices, alpha, beta))


class OnHost:
    """Arrays in the host's memory. They are copied to a Vulkan device and back, or to the emulator."""

    def __init__(self) -> None:
        self._loaded: dict[Tuned, tuple[Device, Launcher]] = {}

    def check_device(self, tuned: Tuned) -> None:
        kernel = tuned.record
        if kernel.pool == Pool.VULKAN:
            _vulkan_ordinal(kernel)
        # A deployment that forgot to move its arrays must not run thousands of times slower in silence.
        elif kernel.evidence != Evidence.EMULATED:
            raise Refusal("a", f"is on the CPU, but the kernel was measured on {kernel.target}. Move it to that GPU")

    def check_call(self, tuned: Tuned, call: Call) -> None:
        tuned.program.plan.values(call._replace(**{name: _packed(m, 0) for name, m in call.matrices.items()}))  # type: ignore[arg-type]

    def launcher(self, tuned: Tuned, call: Call, framework: Framework) -> Launch:
        kernel = tuned.record
        with _HOST_LAUNCH:
            if tuned not in self._loaded:
                device: Device = (
                    _open_once(Pool.VULKAN, _vulkan_ordinal(kernel))
                    if kernel.pool == Pool.VULKAN
                    else Emulator(Settings().cache, kernel.build.architecture)
                )
                self._loaded[tuned] = device, device.load(tuned.program)
        return lambda *values: self._launch(tuned, moved(call, *values))

    def _launch(self, tuned: Tuned, call: Call) -> None:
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


def _vulkan_ordinal(kernel: Kernel) -> int:
    devices = survey(Pool.VULKAN)
    if not devices.found:
        raise Refusal("target", f"the kernel needs {kernel.target}: {'; '.join(devices.unusable) or devices.absence}")
    found = max(devices.found, key=lambda each: each.target.architecture == kernel.build.architecture)
    check_loadable(kernel, found.target, found.driver)
    return found.ordinal
