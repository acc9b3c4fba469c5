"""The hopper family (templates/hopper.cu): wgmma fed by TMA."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from tiletune.kernels import source as code
from tiletune.kernels.families import packing, planning, tiling
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import LaunchPlan, TensorMap
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import KIB, Target

_LINE_BYTES = 128  # the widest swizzle; one stage is this deep along K
_BARRIER_BYTES = 16  # a full and an empty mbarrier per stage
_WARP_ROWS = 16
_MAX_SUM_REGISTERS = 192  # what fits the 232 registers of a consumer without spilling
_MIN_STAGES, _MAX_STAGES = 3, 16  # wgmma holds two stages, so a third must be loading
_MAX_SWAPPED_M = 256

# Tile rows, the warps that share them, and whether two such sets play ping-pong.
_CONSUMERS = ((64, 4, False), (128, 8, False), (256, 8, False), (64, 4, True), (128, 4, True))
# Where the rows are a gated B's, a warpgroup needs one strip of the gate and one of the up half.
_GATED_CONSUMERS = ((128, 4, False), (256, 8, False), (128, 4, True))
_CLUSTERS = ((1, 1), (2, 1), (1, 2))


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    # TMA's strides are multiples of 16 bytes, and wgmma transposes only 16-bit types. Other operands are packed.
    packs = (x.vector_bytes < 16 or not (x.k_major or record.dtype.bits == 16) for x in tiling.stored_operands(problem))
    loads = tiling.load_factors(problem, *packs)
    for swap in (False, True) if problem.m <= min(_MAX_SWAPPED_M, problem.n) else (False,):
        rows, columns = tiling.sides(problem, swap)
        row_parts, column_parts = _parts(problem, swap)
        step = 16 * column_parts
        for (tile_m, warps_m, pingpong), tile_n, (cluster_m, cluster_n), store in itertools.product(
            _GATED_CONSUMERS if row_parts > 1 else _CONSUMERS,
            range(step, min(record.n, columns + step - 1) + 1, step),
            _CLUSTERS,
            _stores(problem, swap),
        ):
            # At least half of a tile, and some of each block of a cluster, must lie inside the matrix.
            if tile_m >= 2 * max(rows, record.m * row_parts) or rows <= (cluster_m - 1) * tile_m:
                continue
            if columns <= (cluster_n - 1) * tile_n:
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
                store=store,
                **loads,
            )
            if _sum_registers(record, problem, schedule) > _MAX_SUM_REGISTERS:
                continue
            for stages in _stage_choices(record, problem, schedule, target):
                for variant in tiling.launch_variants(schedule.model_copy(update={"stages": stages}), problem, target):
                    # With one tile to a block, the second group would have nothing to do.
                    if not pingpong or tiling.tile_count(problem, variant) * variant.split_k > target.sm_count:
                        yield variant


def footprint(record: Intrinsic, problem: Problem, schedule: Schedule) -> tiling.Footprint:
    consumer_threads = 32 * _consumer_warps(schedule)
    shared_bytes = schedule.stages * _stage_bytes(schedule) + _staging_bytes(problem, schedule)
    if _rebalances(record, problem, schedule):
        return tiling.Footprint(consumer_threads + 128, shared_bytes, registers=168)
    return tiling.Footprint(
        consumer_threads + 32, shared_bytes, registers=_sum_registers(record, problem, schedule) + 40
    )


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    assert record.accumulator
    x, y = _operand_maps(problem, schedule)
    x_k_major, y_k_major = [operand.k_major for operand in tiling.read_operands(problem, schedule)][_order(schedule)]
    constants = tiling.shared_constants(record, problem, schedule, footprint(record, problem, schedule)) | {
        "PINGPONG": schedule.pingpong,
        "REBALANCE": _rebalances(record, problem, schedule),
        "CLUSTER_M": schedule.cluster_m,
        "CLUSTER_N": schedule.cluster_n,
        "X_K_MAJOR": x_k_major,
        "Y_K_MAJOR": y_k_major,
        "X_SWIZZLE": x.swizzle_bytes,
        "Y_SWIZZLE": y.swizzle_bytes,
        "STORE_STAGED": _staging_bytes(problem, schedule) > 0,
        "STORE_TMA": schedule.store == "tma",
        "STORE_SWIZZLE": _store_line_bytes(problem, schedule),
    }
    instruction = tiling.instruction(record, problem, schedule.swap, n=schedule.tile_n)
    parts = [
        code.constants(constants),
        code.templates("instructions.cuh", "instructions_sm90.cuh", "basics.cuh"),
        code.lane_map("MapC", record.accumulator),
        code.wgmma_wrapper(record, instruction, schedule.tile_n, (not x_k_major, not y_k_major)),
        code.templates("tiles.cuh", "sums.cuh", "output.cuh", "hopper.cu"),
        packing.source(problem, schedule),
    ]
    return "\n".join(parts)


def plan(record: Intrinsic, problem: Problem, schedule: Schedule) -> LaunchPlan:
    x, y = _operand_maps(problem, schedule)
    # Other stores ignore their map, and their C may be too misaligned to have one.
    c = (
        _tensor_map("c", ("n", "m"), 2, _store_line_bytes(problem, schedule), _WARP_ROWS)
        if schedule.store == "tma"
        else x
    )
    batch_steps = planning.integers(*(f"min({name}_batch_pitch, 1)" for name in "ab"[_order(schedule)]))
    return planning.launch_plan(
        problem,
        schedule,
        footprint(record, problem, schedule),
        cluster=schedule.cluster,
        programmatic=True,
        blocks=f"min(work, resident) * {schedule.cluster}",
        arguments=(x, y, c, *batch_steps, *planning.output_arguments(schedule), *planning.order_arguments(schedule)),
    )


def _order(schedule: Schedule) -> slice:
    """Turns (A, B) into (X, Y)."""
    return slice(None, None, -1 if schedule.swap else 1)


def _parts(problem: Problem, swap: bool) -> tuple[int, int]:
    return (problem.b_parts, 1) if swap else (1, problem.b_parts)


def _stores(problem: Problem, swap: bool) -> list[Literal["tma", "staged", "pair", "scalar"]]:
    if swap:
        return ["scalar"]  # a lane's neighbouring accumulators fall in different rows of C
    if problem.out_dtype.bits != 16:  # stmatrix moves 16-bit elements
        return [tiling.direct_store(problem)]
    return ["tma"] if problem.n % 8 == 0 else ["staged"] if problem.n % 2 else ["staged", "pair"]


def _stage_choices(record: Intrinsic, problem: Problem, schedule: Schedule, target: Target) -> list[int]:
    """As many as fit, and for small tiles as many as leave room for a second block on the SM."""
    budgets = [target.shared_bytes]
    if not _rebalances(record, problem, schedule) and not schedule.pingpong:
        budgets.append((target.shared_bytes - KIB) // 2)  # the driver keeps 1 KiB for each block
    staging_bytes = _staging_bytes(problem, schedule)
    counts = (min(_MAX_STAGES, (budget - staging_bytes) // _stage_bytes(schedule)) for budget in budgets)
    return [count for count in dict.fromkeys(counts) if count >= _MIN_STAGES]


def _consumer_warps(schedule: Schedule) -> int:
    return schedule.warps_m * (2 if schedule.pingpong else 1)


def _sum_registers(record: Intrinsic, problem: Problem, schedule: Schedule) -> int:
    return schedule.accumulators * (1 + tiling.promotes(record, problem))


def _rebalances(record: Intrinsic, problem: Problem, schedule: Schedule) -> bool:
    """Nine warps get 168 registers each. For more, a whole producer warpgroup must give up its own (setmaxnreg)."""
    return _consumer_warps(schedule) == 8 and _sum_registers(record, problem, schedule) > 96


def _stage_bytes(schedule: Schedule) -> int:
    return (schedule.tile_m + schedule.tile_n) * _LINE_BYTES + _BARRIER_BYTES


def _store_line_bytes(problem: Problem, schedule: Schedule) -> int:
    return math.gcd(schedule.tile_n // _parts(problem, schedule.swap)[1] * 2, _LINE_BYTES)


def _staging_bytes(problem: Problem, schedule: Schedule) -> int:
    staged = schedule.store in ("tma", "staged")
    return _consumer_warps(schedule) * 2 * _WARP_ROWS * _store_line_bytes(problem, schedule) * staged


def _operand_maps(problem: Problem, schedule: Schedule) -> tuple[TensorMap, TensorMap]:
    """Of X and Y. A box is the share of one slab that one block loads."""
    element_bytes, order = problem.dtype.size_bytes(), _order(schedule)
    row_parts, column_parts = _parts(problem, schedule.swap)

    def operand(name: str, k_major: bool, extent: int, sharers: int) -> TensorMap:
        matrix, side = packing.read_name(schedule, name), "m" if name == "a" else "b_side"
        if k_major:
            return _tensor_map(matrix, ("k", side), element_bytes, _LINE_BYTES, extent // sharers)
        line_bytes = math.gcd(extent * element_bytes, _LINE_BYTES)
        return _tensor_map(matrix, (side, "k"), element_bytes, line_bytes, schedule.tile_k // sharers)

    (x_name, y_name), (x, y) = ["a", "b"][order], list(tiling.read_operands(problem, schedule))[order]
    return (
        operand(x_name, x.k_major, schedule.tile_m // row_parts, schedule.cluster_n),
        operand(y_name, y.k_major, schedule.tile_n // column_parts, schedule.cluster_m),
    )


def _tensor_map(matrix: str, sides: tuple[str, str], element_bytes: int, line_bytes: int, lines: int) -> TensorMap:
    """`sides` are its columns and rows. A map has no stride of 0: a shared matrix is a batch of one."""
    return TensorMap(
        address=matrix,
        sizes=(*sides, packing.matrix_count(matrix)),
        pitches=(f"{matrix}_pitch", f"max({matrix}_batch_pitch, {matrix}_pitch * {sides[1]})"),
        element_bytes=element_bytes,
        box_columns=line_bytes // element_bytes,
        box_rows=lines,
        swizzle_bytes=line_bytes,
    )
