"""The host's own time in a tune on an H100: what would be left if the GPU and its driver took none. Prints Markdown.

The worker's real loop, compilers, sandbox, numpy references and launch arguments run against an idle device.
Every check does its work, and its verdict is dropped. Every kernel gets the same time, and nothing is stored.
A repeated search may reach new kernels, so the warm figure is that of the first run that compiles none.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import cases
import numpy as np

from tiletune.client.settings import Settings
from tiletune.client.worker_wire import Lease
from tiletune.client.workload import MRange
from tiletune.kernels.errors import WrongResult
from tiletune.kernels.targets import find_target
from tiletune.kernels.verification import Checked
from tiletune.runtime.device import ALIGNMENT_BYTES, Buffer
from tiletune.runtime.gpu import cuda
from tiletune.runtime.gpu.device import GpuKernel
from tiletune.runtime.gpu.driver import Start
from tiletune.runtime.verify import Verifier
from tiletune.workers.compile_pool import CompilePool
from tiletune.workers.equipment import Equipment
from tiletune.workers.range_tuning import RangeTuning
from tiletune.workers.sandbox import Sandbox
from tiletune.workers.stations import Station
from tiletune.workers.tuning import Tuning

H100 = find_target("h100")
STATION = Station(opener="host_share:IdleGpu", ordinal=0, uuid="idle", driver=13000, target=H100)


def nothing(*_):
    return 0


class IdleGpu:
    """Its memory remembers only the byte that it was last filled with."""

    stream = ordinal = 0
    write = copy = staticmethod(nothing)
    api = SimpleNamespace(function=nothing, fail=nothing)
    platform = SimpleNamespace(
        prepare=lambda _, plan, __: H100.sm_count // plan.cluster,
        launcher=lambda _, arguments: Start(cuda._config(arguments.launch, arguments.blocks), nothing),
        encode_tensor_map=nothing,
        move_tensor_map=nothing,
    )

    def __init__(self, *_):
        self._end, self._fills, judge = ALIGNMENT_BYTES, {}, Verifier._judge

        def judge_in_vain(verifier, data, *evidence):
            with contextlib.suppress(WrongResult):
                judge(verifier, data, *evidence)
            return Checked(data=data, problem=verifier.problem, error=0, tolerance=0)

        Verifier._judge = judge_in_vain

    def allocate(self, size_bytes):
        start, self._end = self._end, self._end + size_bytes + -size_bytes % ALIGNMENT_BYTES
        return Buffer(start, size_bytes, None)

    def fill(self, address, size_bytes, byte):
        self._fills[address, size_bytes] = byte

    def read(self, address, size_bytes):
        return np.full(size_bytes, self._fills.get((address, size_bytes), 0xFF), np.uint8)

    def load(self, program):
        return GpuKernel(0, program.plan, self)

    def vendor_kernels(self, problem):
        return [SimpleNamespace(workspace_bytes=lambda _: (0, 0), launch=nothing)]

    def record(self, launches):
        return launches()

    def time_us(self, replays, before_each):
        return [400.0] * len(replays)


def seconds(equipment, problem, m_range=None):
    progress = SimpleNamespace(plan=nothing, record=nothing, should_stop=nothing)
    lease = Lease(task_id=1, epoch=1, lease_s=60, problem=problem, target=H100, m_range=m_range)
    started = time.perf_counter()
    ending = (RangeTuning if m_range else Tuning)(lease, equipment, progress).run()
    assert ending.winners, ending.message
    return time.perf_counter() - started


def main():
    parser = cases.options(__doc__)
    parser.add_argument("--m", type=MRange.parse, help="tune this range of M instead of each case's own")
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # the sandbox imports the device
    cases.header("case", "from an empty cache, s", "warm, s")
    for _, name, problem in cases.chosen(arguments):
        with tempfile.TemporaryDirectory() as cache:
            equipment = Equipment(Settings(cache=cache), STATION, CompilePool(Path(cache)), Sandbox())
            try:
                problem = problem.resized(m=arguments.m.largest) if arguments.m else problem
                times_s, binaries = [], []
                while len(binaries) < 2 or binaries[-1] > binaries[-2]:
                    times_s.append(seconds(equipment, problem, arguments.m))
                    binaries.append(len(list(Path(cache).rglob("*.json"))))
                cases.row(name, times_s[0], times_s[-1])
            finally:
                equipment.stop()


if __name__ == "__main__":
    main()
