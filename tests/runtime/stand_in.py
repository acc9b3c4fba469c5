"""The emulator with an invented clock, for testing how times are used. Nothing here measures anything.

A kernel's time is the number in a `// stand-in time: ` comment of its source.
"""

import ctypes
import random
import re

from tests.conftest import CACHE
from tests.programs import H100
from tests.runtime.numpy_kernel import NumpyKernel
from tiletune.runtime.emulator.device import Emulator
from tiletune.workers.stations import Station

VENDOR_TIMES_US = 130, 110, 50  # the last is also wrong
STATION = Station(
    opener=f"{__name__}:StandInGpu",
    ordinal=0,
    uuid="stand-in",
    driver=13000,
    target=H100.model_copy(update={"name": "stand-in", "l2_bytes": 1 << 16}),
)


def with_time(program, time_us):
    return program.model_copy(update={"source": f"{program.source}// stand-in time: {time_us}\n"})


class Clocked:
    def __init__(self, gpu, kernel, time_us):
        self.gpu, self.kernel, self.time_us = gpu, kernel, time_us
        self.workspace_bytes = kernel.workspace_bytes

    def launch(self, call, workspace):
        if self.gpu.recording is None:
            self.kernel.launch(call, workspace)
        else:
            self.gpu.recording.append((self.time_us, call))


class StandInGpu(Emulator):
    def __init__(self, pool=None, ordinal=0, noise=0.0, drift=0.0, seed=0):
        super().__init__(CACHE)
        self.noise, self.drift, self.rng = noise, drift, random.Random(seed)
        self.recording = None

    def load(self, program):
        source, time_us = re.fullmatch(r"(.*)// stand-in time: (\S+)\n", program.source, re.DOTALL).groups()
        return Clocked(self, super().load(program.model_copy(update={"source": source})), float(time_us))

    def vendor_kernels(self, problem):
        kernels = NumpyKernel(problem), NumpyKernel(problem), NumpyKernel(problem, lambda a, b: a @ b + 1)
        return [Clocked(self, *pair) for pair in zip(kernels, VENDOR_TIMES_US, strict=True)]

    def copy(self, to, source, size_bytes):
        ctypes.memmove(to, source, size_bytes)

    def record(self, launches):
        self.recording = graph = []
        launches()
        self.recording = None
        return lambda: graph

    def time_us(self, replays, before_each):
        """Over one call the clock slows by `drift`."""
        times_us = []
        for index, replay in enumerate(replays):
            before_each()
            factor = (1 + self.drift * index / len(replays)) * self.rng.gauss(1, self.noise)
            times_us.append(sum(time_us for time_us, _ in replay()) * factor)
        return times_us
