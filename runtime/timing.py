"""Times kernels as they run in a model: back to back in a graph, on random data that is not in L2."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from tiletune.kernels.formula import cdiv
from tiletune.kernels.plan import Call, Workspace
from tiletune.kernels.problem import Problem
from tiletune.kernels.record import Record
from tiletune.kernels.reduction import MINIATURE_MS, miniature
from tiletune.runtime.datasets import random_values, stored_bytes
from tiletune.runtime.device import ALIGNMENT_BYTES, Launcher, Replay, TimedDevice

_ROTATED_L2S = 3
_MAX_OPERAND_SETS = 128
_GRAPH_US = 400  # long enough that starting a graph, a few microseconds, hardly counts
_MIN_MARGIN = 0.01
_random_values = functools.lru_cache(len(MINIATURE_MS))(random_values)


class Timing(Record):
    time_us: float  # the median
    spread_us: float  # the interquartile range
    samples: int

    @classmethod
    def of(cls, samples_us: Sequence[float]) -> "Timing":
        low, median, high = statistics.quantiles(samples_us, method="inclusive")
        return cls(time_us=median, spread_us=high - low, samples=len(samples_us))

    def beats(self, other: "Timing") -> bool:
        """By more than 1% and more than two standard errors. Anything less is a tie."""
        # For normal noise, the standard error of a median is 0.93 IQR / sqrt(n).
        error_us = math.hypot(*(0.93 * t.spread_us / math.sqrt(t.samples) for t in (self, other)))
        return other.time_us - self.time_us > max(_MIN_MARGIN * other.time_us, 2 * error_us)


class Runner(NamedTuple):
    replay: Replay
    launches: int
    memory: object  # what the graph uses


class Stopwatch:
    def __init__(self, problem: Problem, device: TimedDevice, l2_bytes: int, guess_us: float) -> None:
        self._device, operands = device, _random_values(miniature(problem))
        sizes = (cdiv(each.size_bytes, ALIGNMENT_BYTES) * ALIGNMENT_BYTES for each in problem.storage.values())
        *offsets, set_bytes = itertools.accumulate(sizes, initial=0)
        wanted = cdiv(_ROTATED_L2S * l2_bytes, set_bytes)
        sets = min(wanted, _MAX_OPERAND_SETS)
        self._arena = device.allocate(sets * set_bytes)
        starts = range(self._arena.address, self._arena.address + sets * set_bytes, set_bytes)
        addresses = [{name: start + at for name, at in zip(problem.storage, offsets, strict=True)} for start in starts]
        for name, array in operands.arrays.items():
            device.write(addresses[0][name], data := stored_bytes(array))
            self._repeat(addresses[0][name], data.nbytes, problem.storage[name].size_bytes)
        self._repeat(starts[0], set_bytes, sets * set_bytes)
        calls = [Call.packed(problem, each)._replace(alpha=operands.alpha, beta=operands.beta) for each in addresses]
        self._calls = calls * math.ceil(_GRAPH_US / guess_us / sets)
        # Tiny operands would take thousands of sets to overflow L2, so it is overwritten before each graph instead.
        self._evictor = device.allocate(2 * l2_bytes) if sets < wanted else None
        self.launches = len(self._calls)  # in one graph

    def enter(self, kernel: Launcher) -> Runner:
        scratch, counters = (self._device.allocate(size) for size in kernel.workspace_bytes(self._calls[0]))
        self._device.fill(counters.address, counters.size_bytes, 0)
        workspace = Workspace(scratch.address, counters.address)

        def launch_all() -> None:
            for call in self._calls:
                kernel.launch(call, workspace)

        kernel.launch(self._calls[0], workspace)  # a library loads and allocates at its first call, and a graph cannot
        return Runner(self._device.record(launch_all), len(self._calls), (kernel, scratch, counters))

    def race(self, runners: Sequence[Runner], rounds: int) -> list[Timing]:
        """The runners take turns, so that drifting clocks and heat reach all alike. The first round is a warm-up."""
        count = len(runners)
        order = [(turn + position) % count for turn in range(rounds + 1) for position in range(count)]
        times_us = self._device.time_us([runners[index].replay for index in order], self._evict)
        samples_us: list[list[float]] = [[] for _ in runners]
        for index, time_us in zip(order[count:], times_us[count:], strict=True):
            samples_us[index].append(time_us / runners[index].launches)
        return [Timing.of(samples) for samples in samples_us]

    def _repeat(self, address: int, filled_bytes: int, size_bytes: int) -> None:
        """On the device, which does it many times faster than the host could send the data."""
        while (count := min(filled_bytes, size_bytes - filled_bytes)) > 0:
            self._device.copy(address + filled_bytes, address, count)
            filled_bytes += count

    def _evict(self) -> None:
        if self._evictor:
            self._device.fill(self._evictor.address, self._evictor.size_bytes, 0)
