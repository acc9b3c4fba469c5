"""What verification and timing need from a device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.errors import TiletuneError
from tiletune.kernels.plan import Call, Program, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.targets import Target

Bytes = NDArray[np.uint8]
Replay = Callable[[], None]
ALIGNMENT_BYTES = 256


class DeviceFault(TiletuneError):
    """A launch failed. A GPU's context is unusable afterwards."""


class Found(NamedTuple):
    """A device of this machine."""

    ordinal: int
    uuid: str
    driver: int  # as `Build.min_driver` counts
    target: Target


@dataclass(frozen=True)
class Buffer:
    """Device memory, which is freed with its owner."""

    address: int
    size_bytes: int
    owner: object = field(repr=False)


class Launcher(Protocol):
    """One of our kernels, or one of the vendor library's."""

    def workspace_bytes(self, call: Call, /) -> tuple[int, int]: ...
    def launch(self, call: Call, workspace: Workspace) -> None: ...


class Device(Protocol):
    """Operations take effect in the order they are made; `read` waits for all before it."""

    def allocate(self, size_bytes: int) -> Buffer: ...
    def fill(self, address: int, size_bytes: int, byte: int) -> None: ...
    def write(self, address: int, data: Bytes) -> None: ...
    def read(self, address: int, size_bytes: int) -> Bytes: ...
    def load(self, program: Program) -> Launcher: ...


@runtime_checkable
class TimedDevice(Device, Protocol):
    """Real hardware. The emulator has no clock, so no time can come from it."""

    def copy(self, to: int, source: int, size_bytes: int) -> None: ...

    def record(self, launches: Callable[[], None]) -> Replay:
        """Captures the launches as a graph."""

    def time_us(self, replays: Sequence[Replay], before_each: Replay) -> list[float]:
        """Runs the replays back to back and gives each one's time by the device's own clock."""

    def vendor_kernels(self, problem: Problem) -> Sequence[Launcher]:
        """The vendor library's candidates, its own first choice first."""
