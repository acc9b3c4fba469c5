"""Picking schedules and building programs for tests."""

import pytest

from tests.conftest import CACHE
from tiletune.kernels.nvrtc import compile_cached
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import find_target
from tiletune.runtime.cuda.device import CudaDevice

H100 = find_target("h100")


def target_of(device):
    return device.target if isinstance(device, CudaDevice) else H100


def pick(problem, family, target=H100, **factors):
    """The first legal schedule with these factors."""
    for schedule in legal_schedules(problem, target):
        if schedule.intrinsic.startswith(family) and all(getattr(schedule, n) == v for n, v in factors.items()):
            return schedule
    if target != H100:
        pytest.skip(f"needs another GPU than {target.name}")
    raise AssertionError(f"no legal {family} schedule of {problem} has {factors}")


def load(device, program):
    """Also compiles the program for the real target, so that no emulated test passes on source that NVRTC refuses."""
    binary = compile_cached(program.source, target_of(device).architecture, CACHE)
    return device.load(program.model_copy(update={"binary": binary.code}))


def kernel_for(device, problem, family, **factors):
    return load(device, generate(problem, pick(problem, family, target_of(device), **factors)))


def edited(program, old, new):
    assert program.source.count(old) == 1, f"the source should hold {old!r} once"
    return program.model_copy(update={"source": program.source.replace(old, new)})
