"""Races tuned kernels and their peers in one process: in turns, in graphs, on cold random operands."""

import sys
from dataclasses import replace
from types import SimpleNamespace

from tiletune import Kernels
from tiletune.client.frameworks import BY_TYPE, MISALIGNMENT, Framework
from tiletune.client.views import View
from tiletune.kernels.targets import Pool
from tiletune.runtime.timing import Stopwatch

ROUNDS = 25


class Views(Framework):
    """The stopwatch's memory and stream as an array library, so that no other one need be installed."""

    name = "the stopwatch"

    def __init__(self, device):
        self._device = device

    def look(self, view):
        return view.address, (*view[1:], view.address & MISALIGNMENT)

    def view(self, view):
        return view

    def gpu(self, view):
        return self._device.pool, self._device.ordinal

    def is_writable(self, view):
        return True

    def stream_reader(self, ordinal):
        return lambda: self._device.stream

    def allocator(self, ordinal, shape, dtype):
        def scratch():
            buffer = self._device.allocate(shape[0])
            return SimpleNamespace(size=buffer.size_bytes, buffer=buffer), buffer.address

        return scratch


class Deployed:
    """Our own kernels, called as a user calls them. A miss is an error, and nothing goes to the vendor library."""

    def __init__(self, tuned, problem, device):
        own = [replace(each, record=each.record.model_copy(update={"vendor_time_us": None})) for each in tuned]
        self._kernels, self._problem = Kernels(own, strict=True), problem
        BY_TYPE[View] = Views(device)

    def workspace_bytes(self, call):
        return 0, 0

    def launch(self, call, workspace):
        views = {name: self._view(name, call.matrices[name], each) for name, each in self._problem.storage.items()}
        a, b, out = (views.pop(name) for name in "abc")
        self._kernels.matmul(
            a, b, out=out, activation=self._problem.activation, alpha=call.alpha, beta=call.beta, **views
        )

    def _view(self, name, matrix, storage):
        step = storage.dtype.size_bytes()
        axes = [(storage.batch, matrix.batch_pitch), (matrix.rows, matrix.pitch), (matrix.row_bytes // step, step)]
        if getattr(self._problem, f"trans_{name}", False):
            axes[1:] = axes[:0:-1]
        return View(matrix.address, storage.dtype.array_name, *zip(*axes, strict=True))


def ours(tuned, problem, device):
    """On Vulkan the client copies its arrays at every call, so there the one kernel is launched as a worker does."""
    return device.load(tuned[0].program) if device.target.pool == Pool.VULKAN else Deployed(tuned, problem, device)


def pytorch_peers(names, problem, device):
    if not names:
        return {}
    from torch_peers import Peer

    return {name: Peer(problem, device.stream, compiled=name == "Inductor") for name in names}


def times_us(device, problem, guess_us, contenders):
    """By name. One that cannot take the problem says so, and does not cost the others their times."""
    stopwatch, runners = Stopwatch(problem, device, device.target.l2_bytes, guess_us), {}
    for name, contender in contenders.items():
        try:
            runners[name] = stopwatch.enter(contender)
        except Exception as error:
            print(f"{name} cannot run {problem}: {error!r:.200}", file=sys.stderr)
    timings = stopwatch.race(list(runners.values()), ROUNDS)
    return {name: timing.time_us for name, timing in zip(runners, timings, strict=True)}
