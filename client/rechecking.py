"""Verifies and times a bundle's kernels again, on a device of this machine."""

from collections.abc import Iterator

from tiletune.client.bundle import Bundle
from tiletune.client.placements import Tuned
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record
from tiletune.runtime.device import DeviceFault, Found, TimedDevice
from tiletune.runtime.pools import open_device
from tiletune.runtime.timing import Stopwatch
from tiletune.runtime.verify import Verifier

_ROUNDS = 9


class Recheck(Record):
    kernel_id: int
    problem: Problem
    tuned_time_us: float | None
    time_us: float | None = None
    fault: str | None = None


def recheck(bundle: Bundle, found: Found) -> Iterator[Recheck]:
    """Each in full at its own M, and exactly at the ends of its span. A fault ends it: the context is then dead."""
    device = open_device(found.target.pool, found.ordinal)
    for tuned in bundle.tuned:
        record = tuned.record
        result = Recheck(kernel_id=record.id, problem=record.problem, tuned_time_us=record.time_us)
        try:
            yield result.model_copy(update={"time_us": _verified_time_us(tuned, device, found.target.l2_bytes)})
        except (WrongResult, DeviceFault) as error:
            yield result.model_copy(update={"fault": str(error)})
            if isinstance(error, DeviceFault):
                return


def _verified_time_us(tuned: Tuned, device: TimedDevice, l2_bytes: int) -> float:
    problem, kernel = tuned.record.problem, device.load(tuned.program)
    Verifier(problem, device).verify(kernel)
    for m in {tuned.serves.smallest, tuned.serves.largest} - {problem.m} if tuned.serves else ():
        Verifier(problem.resized(m=m), device).screen(kernel)
    stopwatch = Stopwatch(problem, device, l2_bytes, tuned.record.estimate_us)
    return stopwatch.race([stopwatch.enter(kernel)], _ROUNDS)[0].time_us
