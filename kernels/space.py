"""From a schedule to its family: the legal table, the footprint, and the source with its plan."""

from collections.abc import Iterator
from typing import Protocol

from tiletune.kernels.families import coopmat, hopper, warp
from tiletune.kernels.families.tiling import Footprint
from tiletune.kernels.intrinsics import Intrinsic, intrinsic
from tiletune.kernels.plan import LaunchPlan, Program
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target


class Family(Protocol):
    def schedules(self, record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]: ...
    def footprint(self, record: Intrinsic, problem: Problem, schedule: Schedule) -> Footprint: ...
    def source(self, record: Intrinsic, problem: Problem, schedule: Schedule) -> str: ...
    def plan(self, record: Intrinsic, problem: Problem, schedule: Schedule) -> LaunchPlan: ...


FAMILIES: dict[str, Family] = {"warp": warp, "hopper": hopper, "coopmat": coopmat}


def schedules_of(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    return FAMILIES[record.family].schedules(record, problem, target)


def footprint(problem: Problem, schedule: Schedule) -> Footprint:
    record = intrinsic(schedule.intrinsic)
    return FAMILIES[record.family].footprint(record, problem, schedule)


def generate(problem: Problem, schedule: Schedule) -> Program:
    """The program has no binary yet."""
    record = intrinsic(schedule.intrinsic)
    family = FAMILIES[record.family]
    return Program(plan=family.plan(record, problem, schedule), source=family.source(record, problem, schedule))
