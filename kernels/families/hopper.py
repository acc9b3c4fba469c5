"""The hopper family (templates/hopper.cu): wgmma fed by TMA."""

import itertools
import math
from collections.abc import Iterator
from typing import Literal

from tiletune.kernels import source as code
from tiletune.kernels.families import hopper_registers, packing, planning, tiling
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.plan import MAX_CLUSTER, LaunchPlan, TensorMap
from tiletune.kernels.problem import Problem
from tiletune.kernels.roofline import floor_us
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import KIB, Target

_LINE_BYTES = 128  # the widest swizzle; a stage is one or two of these deep along K
_BARRIER_BYTES = 16  # a full and an empty mbarrier per stage
_WARP_ROWS = 16
_MIN_STAGES, _MAX_STAGES = 3, 16  # wgmma holds two stages, so a third must be loading
_MAX_SWAPPED_M = 256
_MAX_DEEP_LINES = 192  # of X and Y together: a larger tile has work enough between two barriers
_MIN_STREAMED_K_TILES, _MIN_IDLE_SHARE = 8, 0.02  # below these, evening out the waves cannot pay for the slices
_MAX_HINTED_US = 100  # hints can save about a microsecond

# Tile rows, the warps that share them, and whether two such sets play ping-pong.
_CONSUMERS = ((64, 4, False), (128, 8, False), (192, 12, False), (256, 8, False), (64, 4, True), (128, 4, True))
# Where the rows are a gated B's, a warpgroup needs one strip of the gate and one of the up half.
_GATED_CONSUMERS = ((128, 4, False), (256, 8, False), (128, 4, True))
_CLUSTERS = ((1, 1), (2, 1), (1, 2), (2, 2))


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    hinted = (floor_us(problem, target) or 0) < _MAX_HINTED_US
    for schedule in _tiles(record, problem, target):
        for variant in _ways_to_share(schedule, problem, target):
            yield variant
            if hinted and not variant.pack_b:  # a pre-pass leaves B in L2
                yield variant.varied(l2_hints=True)


def _tiles(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    # TMA's strides are multiples of 16 bytes, and wgmma transposes only 16-bit types. Other operands are packed.
    packs = (x.vector_bytes < 16 or not (x.k_major or record.dtype.bits == 16) for x in tiling.stored_operands(problem))
    loads, line_k = tiling.load_factors(problem, *packs), _LINE_BYTES // problem.dtype.size_bytes()
    # Promoted sums are taken after each line.
    may_deepen = min(problem.m, problem.n) <= _MAX_DEEP_LINES and not tiling.promotes(record, problem)
    for swap in (False, True) if problem.m <= min(_MAX_SWAPPED_M, problem.n) else (False,):
        rows, columns = tiling.sides(problem, swap)
        row_parts, column_parts = _parts(problem, swap)
        step = 16 * column_parts
        # The narrowest wgmma has 8 columns. That is too few for a transposed line, or to share between blocks.
        narrowest = [8] * (swap and columns <= 8 and (loads["pack_a"] or not problem.trans_a))
        for (tile_m, warps_m, pingpong), tile_n, store, layers in itertools.product(
            _GATED_CONSUMERS if row_parts > 1 else _CONSUMERS,
            [*range(step, min(record.n, columns + step - 1) + 1, step), *narrowest],
            _stores(problem, swap),
            (1, 2) if may_deepen else (1,),
        ):
            # At least half of a tile must lie inside the matrix.
            if tile_m >= 2 * max(rows, record.m * row_parts) or (layers > 1 and tile_m + tile_n > _MAX_DEEP_LINES):
                continue
            schedule = Schedule(
                intrinsic=record.name,
                tile_m=tile_m,
                tile_n=tile_n,
                tile_k=layers * line_k,
                warps_m=warps_m,
                stages=0,
                swap=swap,
                pingpong=pingpong,
                store=store,
                **loads,
            )
            if not hopper_registers.budget(schedule, tiling.promotes(record, problem)):
                continue
            for (cluster_m, cluster_n), stages in itertools.product(
                _CLUSTERS if tile_n > 8 else _CLUSTERS[:1], _stage_choices(record, problem, schedule, target)
            ):
                # So must some of each block of a team.
                if rows > (cluster_m - 1) * tile_m and columns > (cluster_n - 1) * tile_n:
                    yield schedule.varied(stages=stages, cluster_m=cluster_m, cluster_n=cluster_n)


def _ways_to_share(schedule: Schedule, problem: Problem, target: Target) -> Iterator[Schedule]:
    """Of the work among the SMs: in whole tiles, in slices of K, or by stream-K."""
    tiles, k_tiles = tiling.tile_count(problem, schedule), cdiv(problem.k, schedule.tile_k)
    # Clusters of four leave some SMs idle, which is what slicing K is there to avoid.
    for variant in tiling.launch_variants(schedule, problem, target, split=schedule.team <= 2):
        # With one tile to a block, the second group would have nothing to do.
        if not schedule.pingpong or tiles * variant.split_k > target.sm_count:
            yield variant
    if schedule.team > 2 or not hopper_registers.can_slice(schedule):
        return
    sums_fit_stages = 4 * schedule.tile_m * schedule.tile_n <= schedule.stages * _tile_bytes(problem, schedule)
    if sums_fit_stages and not schedule.pingpong:
        for splits in tiling.useful_splits(schedule, problem, target):
            if splits * schedule.team <= MAX_CLUSTER:
                yield schedule.varied(split_k=splits, split_in_cluster=True)
    blocks = target.sm_count - target.sm_count % schedule.team
    uneven = 1 - tiles / (cdiv(tiles, blocks) * blocks) > _MIN_IDLE_SHARE
    if uneven and tiles > blocks // (1 if schedule.pingpong else 4) and k_tiles >= _MIN_STREAMED_K_TILES:
        yield schedule.varied(stream_k=blocks)


def footprint(record: Intrinsic, problem: Problem, schedule: Schedule) -> tiling.Footprint:
    registers = _registers(record, problem, schedule)
    threads = 32 * hopper_registers.consumer_warps(schedule) + (128 if registers.producer else 32)
    shared_bytes = schedule.stages * _stage_bytes(problem, schedule) + _staging_bytes(problem, schedule)
    return tiling.Footprint(threads, shared_bytes, registers.at_launch)


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    assert record.accumulator
    (x, y), registers = _operand_maps(problem, schedule), _registers(record, problem, schedule)
    x_k_major, y_k_major = [operand.k_major for operand in tiling.read_operands(problem, schedule)][_order(schedule)]
    constants = tiling.shared_constants(record, problem, schedule, footprint(record, problem, schedule)) | {
        "PINGPONG": schedule.pingpong,
        "CONSUMER_REGISTERS": registers.consumer,
        "PRODUCER_REGISTERS": registers.producer,
        "STREAM_K": schedule.stream_k > 0,
        "CLUSTER_K": schedule.cluster // schedule.team,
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
        code.templates("tiles.cuh", "sums.cuh", "output.cuh"),
        code.templates("hopper_stages.cuh", "hopper_turns.cuh", "hopper_slices.cuh", "hopper_store.cuh", "hopper.cu"),
        packing.source(problem, schedule),
    ]
    return "\n".join(parts)


def plan(record: Intrinsic, problem: Problem, schedule: Schedule) -> LaunchPlan:
    x, y = _operand_maps(problem, schedule)
    # Other stores ignore their map, and their C may be too misaligned to have one.
    c = (
        _tensor_map("c", ("n", "m"), problem.out_dtype.size_bytes(), _store_line_bytes(problem, schedule), _WARP_ROWS)
        if schedule.store == "tma"
        else x
    )
    batch_steps = (f"min({name}_batch_pitch, 1)" for name in "ab"[_order(schedule)])
    loading = planning.integers(*batch_steps, int(schedule.l2_hints))
    return planning.launch_plan(
        problem,
        schedule,
        footprint(record, problem, schedule),
        cluster=schedule.cluster,
        programmatic=True,
        blocks=f"{_teams(schedule)} * {schedule.team}",
        arguments=(x, y, c, *loading, *planning.output_arguments(schedule), *planning.order_arguments(schedule)),
    )


def _teams(schedule: Schedule) -> str:
    """How many to launch. Each must have work, and one that adds slices in its stages can take only one tile."""
    if schedule.stream_k:
        return f"min(tiles * cdiv(k, {schedule.tile_k}), min(resident, {schedule.stream_k // schedule.team}))"
    return "work" if schedule.split_in_cluster else "min(work, resident)"


def _order(schedule: Schedule) -> slice:
    """Turns (A, B) into (X, Y)."""
    return slice(None, None, -1 if schedule.swap else 1)


def _parts(problem: Problem, swap: bool) -> tuple[int, int]:
    return (problem.b_parts, 1) if swap else (1, problem.b_parts)


def _stores(problem: Problem, swap: bool) -> list[Literal["tma", "staged", "pair", "scalar"]]:
    if swap:
        return ["scalar"]  # a lane's neighbouring accumulators fall in different rows of C
    if problem.out_dtype.bits == 32:  # a direct store of these fills its sectors
        return ["pair", "tma"] if problem.n % 4 == 0 else [tiling.direct_store(problem)]
    return ["tma"] if problem.n % 8 == 0 else ["staged"] if problem.n % 2 else ["staged", "pair"]


def _stage_choices(record: Intrinsic, problem: Problem, schedule: Schedule, target: Target) -> list[int]:
    """As many as fit, and for small tiles as many as leave room for a second block on the SM."""
    budgets = [target.shared_bytes]
    if not _registers(record, problem, schedule).producer and not schedule.pingpong:
        budgets.append((target.shared_bytes - KIB) // 2)  # the driver keeps 1 KiB for each block
    staging_bytes = _staging_bytes(problem, schedule)
    counts = (min(_MAX_STAGES, (budget - staging_bytes) // _stage_bytes(problem, schedule)) for budget in budgets)
    return [count for count in dict.fromkeys(counts) if count >= _MIN_STAGES]


def _registers(record: Intrinsic, problem: Problem, schedule: Schedule) -> hopper_registers.Budget:
    registers = hopper_registers.budget(schedule, tiling.promotes(record, problem))
    assert registers
    return registers


def _tile_bytes(problem: Problem, schedule: Schedule) -> int:
    return (schedule.tile_m + schedule.tile_n) * problem.dtype.size_bytes(schedule.tile_k)


def _stage_bytes(problem: Problem, schedule: Schedule) -> int:
    return _tile_bytes(problem, schedule) + _BARRIER_BYTES


def _store_line_bytes(problem: Problem, schedule: Schedule) -> int:
    """It also sets how many columns a direct store takes at a time."""
    element_bytes = problem.out_dtype.size_bytes() if schedule.store == "tma" else 2
    return math.gcd(schedule.tile_n // _parts(problem, schedule.swap)[1] * element_bytes, _LINE_BYTES)


def _staging_bytes(problem: Problem, schedule: Schedule) -> int:
    staged = schedule.store in ("tma", "staged")
    return hopper_registers.consumer_warps(schedule) * 2 * _WARP_ROWS * _store_line_bytes(problem, schedule) * staged


def _operand_maps(problem: Problem, schedule: Schedule) -> tuple[TensorMap, TensorMap]:
    """Of X and Y. A box is the share of one layer's slab that one block loads."""
    element_bytes, order = problem.dtype.size_bytes(), _order(schedule)
    row_parts, column_parts = _parts(problem, schedule.swap)

    def operand(name: str, k_major: bool, extent: int, sharers: int) -> TensorMap:
        matrix, side = packing.read_name(schedule, name), "m" if name == "a" else "b_side"
        if k_major:
            return _tensor_map(matrix, ("k", side), element_bytes, _LINE_BYTES, extent // sharers)
        line_bytes = math.gcd(extent * element_bytes, _LINE_BYTES)
        return _tensor_map(matrix, (side, "k"), element_bytes, line_bytes, _LINE_BYTES // element_bytes // sharers)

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
