"""The coopmat family (templates/coopmat.glsl): Vulkan's cooperative matrices."""

import itertools
from collections.abc import Iterator

from tiletune.kernels import source as code
from tiletune.kernels.families import planning, tiling
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target

_SUBGROUP_GRIDS = ((1, 1), (1, 2), (2, 2), (1, 4), (2, 4), (4, 2))
_FRAGMENTS = (1, 2, 4, 8)
_MAX_THREADS = 256
_MAX_CHUNKS = 8  # that a thread holds while it multiplies


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    rows, columns = tiling.sides(problem, False)
    # Few lanes mean a CPU, whose driver takes seconds to compile a large block.
    max_accumulators, least_n = min(4 * target.lanes, 128), record.n * problem.b_parts
    for (warps_m, warps_n), strips, fragments, steps in itertools.product(
        _SUBGROUP_GRIDS, _FRAGMENTS, _FRAGMENTS, (1, 2, 4)
    ):
        schedule = Schedule(
            intrinsic=record.name,
            tile_m=warps_m * strips * record.m,
            tile_n=warps_n * fragments * least_n,
            tile_k=steps * record.k,
            warps_m=warps_m,
            warps_n=warps_n,
            lanes=target.lanes,
            stages=2,
            copy_async=False,
            **tiling.load_factors(problem),
        )
        block = footprint(record, problem, schedule)
        stage_bytes = problem.dtype.size_bytes((schedule.tile_m + schedule.tile_n) * schedule.tile_k)
        if (
            schedule.tile_m < 2 * max(rows, record.m)
            and schedule.tile_n < 2 * max(columns, least_n)
            and schedule.accumulators <= max_accumulators
            and stage_bytes <= _MAX_CHUNKS * _chunk_bytes(record, problem) * block.threads
            and block.threads <= _MAX_THREADS
            and block.shared_bytes <= target.shared_bytes
        ):
            yield from tiling.launch_variants(schedule, problem, target, split=False)


def footprint(record: Intrinsic, problem: Problem, schedule: Schedule) -> tiling.Footprint:
    warps = schedule.warps_m * schedule.warps_n
    a_lines = schedule.tile_k if problem.trans_a else schedule.tile_m
    b_lines = schedule.tile_n if problem.trans_b else schedule.tile_k * problem.b_parts
    padding_bytes = (a_lines + b_lines) * _chunk_bytes(record, problem)
    stage_bytes = problem.dtype.size_bytes((schedule.tile_m + schedule.tile_n) * schedule.tile_k) + padding_bytes
    result_bytes = record.acc_dtype.size_bytes(warps * problem.b_parts * record.m * record.n)
    return tiling.Footprint(warps * schedule.lanes, 2 * stage_bytes + result_bytes, schedule.accumulators + 80)


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    """The push constants are full, so the band is compiled in."""
    constants = tiling.shared_constants(record, problem, schedule, footprint(record, problem, schedule))
    constants |= tiling.operand_constants(*tiling.read_operands(problem, schedule)) | {
        "BAND": schedule.band,
        "CHUNK_BYTES": _chunk_bytes(record, problem),
        "NV_DIALECT": record.instruction.endswith("NV"),
    }
    defines = "".join(f"#define {name} {int(value)}\n" for name, value in constants.items())
    return f"#version 460\n{defines}\n{code.templates('coopmat.glsl')}"


def plan(record: Intrinsic, problem: Problem, schedule: Schedule) -> LaunchPlan:
    """The arguments are push constants, and fill the 128 bytes that every device has."""
    arguments = *planning.operand_arguments(schedule), *planning.output_arguments(schedule)
    block = footprint(record, problem, schedule)
    return planning.launch_plan(problem, schedule, block, entry="main", blocks="work", arguments=arguments)


def _chunk_bytes(record: Intrinsic, problem: Problem) -> int:
    lines = record.m if problem.trans_a else record.k, record.k if problem.trans_b else record.n
    return min(16, problem.dtype.size_bytes(min(lines)))
