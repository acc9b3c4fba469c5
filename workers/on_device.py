"""The functions that touch a device. They run in the sandbox's child, which keeps one problem's data between calls."""

import functools
import pkgutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from tiletune.kernels.errors import TiletuneError, WrongResult
from tiletune.kernels.plan import Program
from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record
from tiletune.kernels.reduction import MINIATURE_MS, miniature, ragged, reduced
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.verification import Checked
from tiletune.runtime.device import Device, DeviceFault, Launcher, TimedDevice
from tiletune.runtime.emulator.build import load_machine
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.timing import Stopwatch, Timing
from tiletune.runtime.verify import Verifier
from tiletune.workers.stations import Station

_QUICK_ROUNDS, _CLOSER_ROUNDS, _MAX_RACE_ROUNDS = 2, 7, 101
_CONTENDER_RATIO = 1.15  # slower than this beside the best, and a candidate gets no closer look


class Setup(Record):
    station: Station | None  # None: the emulator
    architecture: str
    problem: Problem
    guess_us: float
    cache: Path
    timed: bool = True
    verified: bool = Field(default=True, description="False while candidates are only timed, which needs no reference.")


class _Session:
    def __init__(self, setup: Setup) -> None:
        assert setup.station
        self.device = _open(setup.station)
        self._problem = setup.problem
        if setup.timed:
            self.screener = _screener(setup.station, miniature(setup.problem))
            self.stopwatch = Stopwatch(setup.problem, self.device, setup.station.target.l2_bytes, setup.guess_us)
        if setup.verified:
            self.verifier = Verifier(setup.problem, self.device)
        # Not beside the timing: a thread that held the GIL could stall a launch between its two events.
        if setup.timed and setup.verified:
            self.verifier.prepare()

    @functools.cached_property
    def vendor_kernels(self) -> Sequence[Launcher]:
        return self.device.vendor_kernels(self._problem)


_session = functools.lru_cache(maxsize=1)(_Session)


@functools.lru_cache(len(MINIATURE_MS))
def _screener(station: Station, problem: Problem) -> Verifier:
    return Verifier(problem, _open(station))


@functools.cache
def _open(station: Station) -> TimedDevice:
    device: TimedDevice = pkgutil.resolve_name(station.opener)(station.target.pool, station.ordinal)
    return device


def prepare(setup: Setup) -> None:
    if setup.station:
        _session(setup)
    else:
        load_machine(setup.cache)


def release() -> None:
    """Gives the device's memory back."""
    _session.cache_clear()


def verify(setup: Setup, program: Program, schedule: Schedule) -> list[Checked]:
    device, verifier = _verifier(setup, schedule)
    kernel = device.load(program)
    return [*verifier.verify(kernel), Verifier(ragged(setup.problem, schedule), device).screen(kernel)]


def screen(setup: Setup, program: Program, schedule: Schedule) -> Checked:
    device, verifier = _verifier(setup, schedule)
    return verifier.screen(device.load(program))


def _verifier(setup: Setup, schedule: Schedule) -> tuple[Device, Verifier]:
    if setup.station:
        return _session(setup).device, _session(setup).verifier
    device = Emulator(setup.cache, setup.architecture)
    return device, Verifier(reduced(setup.problem, schedule), device)


def measure(setup: Setup, program: Program, best_us: float | None) -> Timing:
    """Only a kernel that gets a small problem exactly right is timed."""
    session = _session(setup)
    kernel = session.device.load(program)
    session.screener.screen(kernel)
    runners = [session.stopwatch.enter(kernel)]
    (timing,) = session.stopwatch.race(runners, _QUICK_ROUNDS)
    if best_us is None or timing.time_us < _CONTENDER_RATIO * best_us:
        (timing,) = session.stopwatch.race(runners, _CLOSER_ROUNDS)
    return timing


def choose_vendor(setup: Setup) -> int:
    """The rank of the library's fastest candidate that passes the same verification as ours."""
    session = _session(setup)
    if not session.vendor_kernels:
        raise TiletuneError("it has no kernel for these types, layout and epilogue")
    runners = {}
    for rank, kernel in enumerate(session.vendor_kernels):
        try:
            runners[rank] = session.stopwatch.enter(kernel)
        except DeviceFault:  # its heuristic may offer an algorithm that then refuses the problem
            continue
    timings = dict(zip(runners, session.stopwatch.race(list(runners.values()), _QUICK_ROUNDS + 1), strict=True))
    reason = "none of its algorithms would run"
    for rank in sorted(timings, key=lambda rank: timings[rank].time_us):
        try:
            session.verifier.verify(session.vendor_kernels[rank])
            return rank
        except WrongResult as error:
            reason = str(error)
    raise TiletuneError(reason)


def race(
    setup: Setup, programs: list[Program], vendor_rank: int | None, duration_s: float, guess_us: float
) -> list[Timing]:
    """The vendor's timing, if it runs, comes last."""
    session = _session(setup)
    kernels = [session.device.load(program) for program in programs]
    if vendor_rank is not None:
        kernels.append(session.vendor_kernels[vendor_rank])
    rounds = int(duration_s * 1e6 / (len(kernels) * session.stopwatch.launches * guess_us))
    runners = [session.stopwatch.enter(kernel) for kernel in kernels]
    return session.stopwatch.race(runners, min(max(rounds, _QUICK_ROUNDS + 1), _MAX_RACE_ROUNDS))
