"""Picking schedules and building programs for tests."""

import pytest

from tests.conftest import CACHE
from tests.tools import missing
from tiletune.kernels.compilers import compile_cached
from tiletune.kernels.errors import MissingTool
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.reduction import ragged, reduced
from tiletune.kernels.space import generate
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.targets import KNOWN_TARGETS, Pool, find_target
from tiletune.runtime.emulator.device import Emulator
from tiletune.runtime.verify import Verifier

H100 = find_target("h100")
# The first model of each architecture.
REFERENCE_TARGETS = list({target.architecture: find_target(target.architecture) for target in KNOWN_TARGETS}.values())


def target_of(device):
    return find_target(device.architecture) if isinstance(device, Emulator) else device.target


def pick(problem, family, target=H100, **factors):
    """The first legal schedule with these factors, whose intrinsic's name starts with `family`."""
    for schedule in legal_schedules(problem, target, family if family in INTRINSICS else None):
        if schedule.intrinsic.startswith(family) and all(getattr(schedule, n) == v for n, v in factors.items()):
            return schedule
    if target not in KNOWN_TARGETS and target.pool != Pool.VULKAN:
        pytest.skip(f"needs another GPU than {target.name}")
    raise AssertionError(f"no legal {family} schedule of {problem} has {factors}")


def compiled(source, architecture):
    try:
        return compile_cached(source, architecture, CACHE)
    except MissingTool as error:
        missing(error)


def load(device, program):
    """Also compiles the program for the real target, so that no emulated test passes on source that cannot build."""
    binary = compiled(program.source, target_of(device).architecture)
    return device.load(program.model_copy(update={"binary": binary.code}))


def kernel_for(device, problem, family, **factors):
    return load(device, generate(problem, pick(problem, family, target_of(device), **factors)))


def check(device, problem, schedule, row_padding=0):
    """What a worker does before it stores an emulated kernel."""
    kernel = load(device, generate(problem, schedule))
    Verifier(reduced(problem, schedule), device, row_padding).verify(kernel)
    Verifier(ragged(problem, schedule), device).screen(kernel)


def edited(program, old, new):
    assert program.source.count(old) == 1, f"the source should hold {old!r} once"
    return program.model_copy(update={"source": program.source.replace(old, new)})
