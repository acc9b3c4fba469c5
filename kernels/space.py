"""From a schedule to its family: the legal table, the footprint, and the source with its plan."""

from collections.abc import Iterator
from typing import Protocol

from tiletune.kernels.families import hopper, warp
from tiletune.kernels.families.tiling import Footprint
from tiletune.kernels.intrinsics import INTRINSICS, Intrinsic
from tiletune.kernels.plan import LaunchPlan, Program
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target


class Family(Protocol):
    def schedules(self, record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]: ...
    def footprint(self, problem: Problem, schedule: Schedule) -> Footprint: ...
    def source(self, record: Intrinsic, problem: Problem, schedule: Schedule) -> str: ...
    def plan(self, problem: Problem, schedule: Schedule) -> LaunchPlan: ...


FAMILIES: dict[str, Family] = {"warp": warp, "hopper": hopper}


def schedules_of(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    return FAMILIES[record.family].schedules(record, problem, target)


def footprint(problem: Problem, schedule: Schedule) -> Footprint:
    return FAMILIES[INTRINSICS[schedule.intrinsic].family].footprint(problem, schedule)


def generate(problem: Problem, schedule: Schedule) -> Program:
    """The program has no binary yet."""
    record = INTRINSICS[schedule.intrinsic]
    family = FAMILIES[record.family]
    return Program(plan=family.plan(problem, schedule), source=family.source(record, problem, schedule))
