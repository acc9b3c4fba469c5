"""The hopper family (templates/hopper.cu): wgmma fed by TMA."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from tiletune.kernels import source as code
from tiletune.kernels.families import tiling
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan, TensorMap
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import KIB, Target

_LINE_BYTES = 128  # the widest swizzle; one stage is this deep along K
_BARRIER_BYTES = 16  # a full and an empty mbarrier per stage
_WARP_ROWS = 16
_MAX_ACCUMULATORS = 192  # what fits the 232 registers of a consumer without spilling
_MIN_STAGES, _MAX_STAGES = 3, 16  # wgmma holds two stages, so a third must be loading
_MAX_SWAPPED_M = 256

# Tile rows, the warps that share them, and whether two such sets play ping-pong.
_CONSUMERS = ((64, 4, False), (128, 8, False), (256, 8, False), (64, 4, True), (128, 4, True))
_CLUSTERS = ((1, 1), (2, 1), (1, 2))


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    if any(matrix.row_bytes % 16 for matrix in problem.storage[:2]):  # TMA's strides are multiples of 16 bytes
        return
    for swap in (False, True) if problem.m <= min(_MAX_SWAPPED_M, problem.n) else (False,):
        rows, columns = tiling.sides(problem, swap)
        widths = range(16, min(record.n, columns + 15) + 1, 16)
        for (tile_m, warps_m, pingpong), tile_n, (cluster_m, cluster_n) in itertools.product(
            _CONSUMERS, widths, _CLUSTERS
        ):
            # At least half of a tile, and some of each block of a cluster, must lie inside the matrix.
            if tile_m >= 2 * max(rows, record.m) or rows <= (cluster_m - 1) * tile_m:
                continue
            if columns <= (cluster_n - 1) * tile_n or tile_m * tile_n > _MAX_ACCUMULATORS * 32 * warps_m:
                continue
            schedule = Schedule(
                intrinsic=record.name,
                tile_m=tile_m,
                tile_n=tile_n,
                tile_k=_LINE_BYTES // problem.dtype.size_bytes(),
                warps_m=warps_m,
                stages=0,
                swap=swap,
                pingpong=pingpong,
                cluster_m=cluster_m,
                cluster_n=cluster_n,
                store=_store(problem, swap),
            )
            for stages in _stage_choices(schedule, target):
                for variant in tiling.launch_variants(schedule.model_copy(update={"stages": stages}), problem, target):
                    # With one tile to a block, the second group would have nothing to do.
                    if not pingpong or tiling.tile_count(problem, variant) * variant.split_k > target.sm_count:
                        yield variant


def footprint(problem: Problem, schedule: Schedule) -> tiling.Footprint:
    consumer_threads = 32 * _consumer_warps(schedule)
    shared_bytes = schedule.stages * _stage_bytes(schedule) + _staging_bytes(schedule)
    if _rebalances(schedule):
        return tiling.Footprint(consumer_threads + 128, shared_bytes, registers=168)
    return tiling.Footprint(consumer_threads + 32, shared_bytes, registers=schedule.accumulators + 40)


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    threads, shared_bytes, _ = footprint(problem, schedule)
    x, y = _operand_maps(problem, schedule)
    constants = tiling.shared_constants(problem, schedule, record) | {
        "THREADS": threads,
        "SHARED_BYTES": shared_bytes,
        "PINGPONG": schedule.pingpong,
        "REBALANCE": _rebalances(schedule),
        "CLUSTER_M": schedule.cluster_m,
        "CLUSTER_N": schedule.cluster_n,
        "X_K_MAJOR": _is_k_major(problem, x.matrix),
        "Y_K_MAJOR": _is_k_major(problem, y.matrix),
        "X_SWIZZLE": x.swizzle_bytes,
        "Y_SWIZZLE": y.swizzle_bytes,
        "STORE_TMA": schedule.store == "tma",
        "STORE_SWIZZLE": _store_line_bytes(schedule),
    }
    parts = [
        code.constants(constants),
        *map(code.template, ("instructions.cuh", "instructions_sm90.cuh")),
        code.lane_map("MapC", record.accumulator),
        code.wgmma_wrapper(record, schedule.tile_n),
        *map(code.template, ("tiles.cuh", "output.cuh", "hopper.cu")),
    ]
    return "\n".join(parts)


def plan(problem: Problem, schedule: Schedule) -> LaunchPlan:
    threads, shared_bytes, _ = footprint(problem, schedule)
    partial_bytes, counter_bytes = tiling.workspace_formulas(schedule)
    x, y = _operand_maps(problem, schedule)
    # A direct store ignores its map, and its C may be too misaligned to have one.
    c = _tensor_map("c", 2, _store_line_bytes(schedule), _WARP_ROWS) if schedule.store == "tma" else x
    return LaunchPlan(
        threads=threads,
        shared_bytes=shared_bytes,
        cluster=schedule.cluster,
        programmatic=True,
        blocks=f"min({tiling.work_formula(schedule)}, resident) * {schedule.cluster}",
        arguments=(x, y, c, *tiling.trailing_arguments(schedule)),
        partial_bytes=partial_bytes,
        counter_bytes=counter_bytes,
        needs=tiling.needs(problem, schedule),
    )


def _store(problem: Problem, swap: bool) -> Literal["tma", "pair", "scalar"]:
    if swap:
        return "scalar"  # a lane's neighbouring accumulators fall in different rows of C
    # stmatrix moves 16-bit elements.
    return "tma" if problem.out_dtype.bits == 16 and problem.n % 8 == 0 else tiling.direct_store(problem)


def _stage_choices(schedule: Schedule, target: Target) -> list[int]:
    """As many as fit, and for small tiles as many as leave room for a second block on the SM."""
    budgets = [target.shared_bytes]
    if not _rebalances(schedule) and not schedule.pingpong:
        budgets.append((target.shared_bytes - KIB) // 2)  # the driver keeps 1 KiB for each block
    counts = (min(_MAX_STAGES, (budget - _staging_bytes(schedule)) // _stage_bytes(schedule)) for budget in budgets)
    return [count for count in dict.fromkeys(counts) if count >= _MIN_STAGES]


def _consumer_warps(schedule: Schedule) -> int:
    return schedule.warps_m * (2 if schedule.pingpong else 1)


def _rebalances(schedule: Schedule) -> bool:
    """Nine warps get 168 registers each. For more, a whole producer warpgroup must give up its own (setmaxnreg)."""
    return _consumer_warps(schedule) == 8 and schedule.accumulators > 96


def _stage_bytes(schedule: Schedule) -> int:
    return (schedule.tile_m + schedule.tile_n) * _LINE_BYTES + _BARRIER_BYTES


def _store_line_bytes(schedule: Schedule) -> int:
    return math.gcd(schedule.tile_n * 2, _LINE_BYTES)


def _staging_bytes(schedule: Schedule) -> int:
    return _consumer_warps(schedule) * 2 * _WARP_ROWS * _store_line_bytes(schedule) if schedule.store == "tma" else 0


def _is_k_major(problem: Problem, matrix: str) -> bool:
    return not problem.trans_a if matrix == "a" else problem.trans_b


def _operand_maps(problem: Problem, schedule: Schedule) -> tuple[TensorMap, TensorMap]:
    """Of X and Y. A box is the part of a tile, or of one slab of it, that one block loads."""
    element_bytes = problem.dtype.size_bytes()

    def operand(matrix: str, extent: int, sharers: int) -> TensorMap:
        if _is_k_major(problem, matrix):
            return _tensor_map(matrix, element_bytes, _LINE_BYTES, extent // sharers)
        line_bytes = math.gcd(extent * element_bytes, _LINE_BYTES)
        return _tensor_map(matrix, element_bytes, line_bytes, schedule.tile_k // sharers)

    x, y = ("b", "a") if schedule.swap else ("a", "b")
    return operand(x, schedule.tile_m, schedule.cluster_n), operand(y, schedule.tile_n, schedule.cluster_m)


def _tensor_map(matrix: str, element_bytes: int, line_bytes: int, lines: int) -> TensorMap:
    return TensorMap(
        matrix=matrix,
        element_bytes=element_bytes,
        box_columns=line_bytes // element_bytes,
        box_rows=lines,
        swizzle_bytes=line_bytes,
    )
