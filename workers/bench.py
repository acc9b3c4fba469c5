"""One problem on one device, as the tuning loop sees it: every call is sandboxed and has a time limit."""

import contextlib
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from tiletune.kernels.errors import TiletuneError
from tiletune.workers import on_device
from tiletune.workers.on_device import Setup
from tiletune.workers.sandbox import Failure, Sandbox

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_START_S = 120  # opening a GPU, or building the emulator
# A large problem gets more time, generously: for numpy to read its data, and for its launches.
_SECONDS_PER_BYTE, _LAUNCHES = 5e-8, 500


class Bench:
    def __init__(self, sandbox: Sandbox, setup: Setup, timeout_s: float) -> None:
        self._sandbox, self.setup = sandbox, setup
        self._timeout_s, self._prepared = timeout_s, False
        if setup.station:
            self._timeout_s += setup.problem.size_bytes * _SECONDS_PER_BYTE + setup.guess_us / 1e6 * _LAUNCHES

    def prepare(self) -> None:
        """A failure here is no candidate's fault, and ends the task."""
        if not (self._prepared and self._sandbox.running):
            try:
                self._sandbox.call(_START_S + self._timeout_s, on_device.prepare, self.setup)
            except Failure as failure:
                raise TiletuneError(f"the device could not be prepared: {failure}") from None
            self._prepared = True

    def run(
        self,
        function: Callable[Concatenate[Setup, Parameters], Result],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Result:
        self.prepare()
        return self._sandbox.call(self._timeout_s, function, self.setup, *args, **kwargs)

    def vendor_rank(self, library: str | None, note: Callable[[str], object]) -> int | None:
        """Which of the library's kernels to race. If the library fails, that is noted and tuning goes on."""
        try:
            return self.run(on_device.choose_vendor) if library else None
        except Failure as failure:
            note(f"{library} was not raced: {failure}")
            return None

    def release(self) -> None:
        if self._sandbox.running:
            with contextlib.suppress(Failure):  # the child is gone, and its memory with it
                self._sandbox.call(self._timeout_s, on_device.release)
