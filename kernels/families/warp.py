"""The warp family (templates/warp.cu). It takes every shape and alignment."""

import itertools
import math
from collections.abc import Iterator

from tiletune.kernels import source as code
from tiletune.kernels.families import tiling
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target

# Powers of two, because shared-memory offsets are combined by XOR.
_TILE_SIDES = (16, 32, 64, 128, 256)
_WARP_GRIDS = ((1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (2, 4), (4, 2))
# An ldmatrix.x4 fills 16 rows or columns. Past 64x64, accumulators and two sets of fragments exceed 255 registers.
_WARP_SIDES = (16, 32, 64)
# A thread's share of a stage is unrolled: more copies than this cost registers and compile time.
_MAX_COPIES = 32


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    a_bytes, b_bytes = (math.gcd(matrix.row_bytes, 16) for matrix in problem.storage[:2])
    heights, widths = ([s for s in _TILE_SIDES if s < 2 * max(size, 32)] for size in (problem.m, problem.n))
    for tile_m, tile_n, tile_k, (warps_m, warps_n) in itertools.product(heights, widths, (32, 64, 128), _WARP_GRIDS):
        if tile_m // warps_m not in _WARP_SIDES or tile_n // warps_n not in _WARP_SIDES:
            continue
        threads = 32 * warps_m * warps_n
        copies = problem.dtype.size_bytes(tile_k) * (tile_m / a_bytes + tile_n / b_bytes) / threads
        # The block must cover at least one line of a tile in a pass; 4 bytes is the narrowest cp.async.
        if copies > _MAX_COPIES or problem.dtype.size_bytes(max(tile_m, tile_n, tile_k)) > 4 * threads:
            continue
        for stages in (2, 3, 4, 6):
            schedule = Schedule(
                intrinsic=record.name,
                tile_m=tile_m,
                tile_n=tile_n,
                tile_k=tile_k,
                warps_m=warps_m,
                warps_n=warps_n,
                stages=stages,
                a_vector_bytes=a_bytes,
                b_vector_bytes=b_bytes,
                store=tiling.direct_store(problem),
            )
            if footprint(problem, schedule).shared_bytes <= target.shared_bytes:
                yield from tiling.launch_variants(schedule, problem, target)


def footprint(problem: Problem, schedule: Schedule) -> tiling.Footprint:
    fragment_registers = (schedule.tile_m // schedule.warps_m + schedule.tile_n // schedule.warps_n) // 2
    return tiling.Footprint(
        threads=32 * schedule.warps_m * schedule.warps_n,
        shared_bytes=schedule.stages * problem.dtype.size_bytes((schedule.tile_m + schedule.tile_n) * schedule.tile_k),
        registers=schedule.accumulators + fragment_registers + 40,
    )


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    assert record.a and record.b
    constants = tiling.shared_constants(problem, schedule, record) | {
        "THREADS": footprint(problem, schedule).threads,
        "WARPS_N": schedule.warps_n,
        "A_K_MAJOR": not problem.trans_a,
        "B_K_MAJOR": problem.trans_b,
        "A_VECTOR_BYTES": schedule.a_vector_bytes,
        "B_VECTOR_BYTES": schedule.b_vector_bytes,
    }
    parts = [
        code.constants(constants),
        code.template("instructions.cuh"),
        code.lane_map("MapA", record.a),
        code.lane_map("MapB", record.b.transposed()),
        code.lane_map("MapC", record.accumulator),
        code.mma_wrapper(record),
        *map(code.template, ("tiles.cuh", "output.cuh", "warp.cu")),
    ]
    return "\n".join(parts)


def plan(problem: Problem, schedule: Schedule) -> LaunchPlan:
    threads, shared_bytes, _ = footprint(problem, schedule)
    partial_bytes, counter_bytes = tiling.workspace_formulas(schedule)
    return LaunchPlan(
        threads=threads,
        shared_bytes=shared_bytes,
        blocks=tiling.work_formula(schedule),
        arguments=(*tiling.matrix_arguments("a"), *tiling.matrix_arguments("b"), *tiling.trailing_arguments(schedule)),
        partial_bytes=partial_bytes,
        counter_bytes=counter_bytes,
        needs=tiling.needs(problem, schedule),
    )
