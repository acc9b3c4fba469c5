import pytest

from tests.runtime.numpy_kernel import NumpyKernel, view
from tests.runtime.stand_in import Clocked, StandInGpu
from tiletune.kernels.problem import Problem
from tiletune.kernels.reduction import miniature
from tiletune.runtime.datasets import random_values
from tiletune.runtime.device import TimedDevice
from tiletune.runtime.timing import Stopwatch

PROBLEM = Problem(m=16, n=64, k=128, dtype="f16")
L2_BYTES = 1 << 17


def race(gpu, *times_us):
    stopwatch = Stopwatch(PROBLEM, gpu, L2_BYTES, guess_us=100)
    return stopwatch.race([stopwatch.enter(Clocked(gpu, NumpyKernel(PROBLEM), t)) for t in times_us], 101)


def test_the_emulator_cannot_give_a_time(emulator):
    assert not isinstance(emulator, TimedDevice)
    assert isinstance(StandInGpu(), TimedDevice)


def test_a_graph_rotates_random_operands_through_twice_the_l2():
    gpu, operands = StandInGpu(), random_values(miniature(PROBLEM))
    stopwatch = Stopwatch(PROBLEM, gpu, L2_BYTES, guess_us=100)
    calls = {call for _, call in stopwatch.enter(Clocked(gpu, NumpyKernel(PROBLEM), 1)).replay()}
    assert len(calls) * PROBLEM.size_bytes >= 2 * L2_BYTES
    assert all((view(call.b, 1, PROBLEM.dtype) == operands.arrays["b"]).all() for call in calls)


def test_large_operands_are_random_to_their_last_row():
    problem, gpu = Problem(m=1500, n=1100, k=72, batch=3, dtype="f16", beta=True), StandInGpu()
    stopwatch = Stopwatch(problem, gpu, 1 << 23, guess_us=400)
    calls = [call for _, call in stopwatch.enter(Clocked(gpu, NumpyKernel(problem, lambda a, b: 0), 1)).replay()]
    assert len(calls) > 1
    for matrix in calls[-1].a, calls[-1].b, calls[-1].c:
        values = view(matrix, problem.batch, problem.dtype).astype("f4")
        assert abs(values).max() <= 1
        assert values.std(axis=2).min() > 0.3


@pytest.mark.parametrize("seed", range(10))
def test_turns_find_the_faster_kernel_through_noise_and_drift(seed):
    slow, fast = race(StandInGpu(noise=0.1, drift=0.2, seed=seed), 105, 100)
    assert fast.time_us < slow.time_us
    assert not slow.beats(fast)


def test_only_a_clear_lead_is_a_win():
    incumbent, equal, ahead = race(StandInGpu(noise=0.002), 100, 99.5, 98)
    assert not equal.beats(incumbent)
    assert ahead.beats(incumbent)
    noisy_incumbent, noisy_ahead = race(StandInGpu(noise=0.3), 100, 98)
    assert not noisy_ahead.beats(noisy_incumbent)
