"""The warp family (templates/warp.cu), for CUDA and HIP. It takes every shape, layout and alignment."""

import itertools
from collections.abc import Iterator

from tiletune.kernels import source as code
from tiletune.kernels.dtypes import DType
from tiletune.kernels.families import packing, planning, tiling
from tiletune.kernels.families.tiling import Operand
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.layout import Layout, quads
from tiletune.kernels.plan import MAX_INT32, LaunchPlan
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Pool, Target

# Powers of two, because shared-memory offsets are combined by XOR.
_TILE_SIDES, _LINE_BYTES = (16, 32, 64, 128, 256), (64, 128, 256)
_WARP_GRIDS = ((1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (2, 4), (4, 2))
_MAX_ACCUMULATORS, _MAX_REGISTERS = 128, 255
# A thread's share of a stage and the steps of a K tile are unrolled: more than this costs registers and compile time.
_MAX_COPIES, _MAX_K_STEPS = 32, 16
_MAX_HIP_THREADS = (1 << 32) - 1  # in a grid


def schedules(record: Intrinsic, problem: Problem, target: Target) -> Iterator[Schedule]:
    copy_async, promotes = target.capability >= 80, tiling.promotes(record, problem)
    least_m, least_n = max(16, record.m), max(16, record.n * problem.b_parts)
    heights, widths = (
        [side for side in _TILE_SIDES if side < 2 * max(size, 2 * least, 32 // problem.dtype.bits * 8)]
        for size, least in zip(tiling.sides(problem, False), (least_m, least_n), strict=True)
    )
    depths = [
        depth
        for depth in (8 * size // problem.dtype.bits for size in _LINE_BYTES)
        if 2 <= depth // record.k <= _MAX_K_STEPS and not (promotes and depth > 128)
    ]
    neighbours = _accumulator(record).element_bits[0] == (0, 1)
    for packs, tile_m, tile_n, tile_k, (warps_m, warps_n) in itertools.product(
        _pack_choices(record, problem), heights, widths, depths, _WARP_GRIDS
    ):
        warp_m, warp_n = tile_m // warps_m, tile_n // warps_n
        if not (least_m <= warp_m <= 2 * target.lanes and least_n <= warp_n <= 2 * target.lanes):
            continue
        schedule = Schedule(
            intrinsic=record.name,
            tile_m=tile_m,
            tile_n=tile_n,
            tile_k=tile_k,
            warps_m=warps_m,
            warps_n=warps_n,
            lanes=target.lanes,
            stages=2,
            copy_async=copy_async,
            store=tiling.direct_store(problem) if neighbours else "scalar",
            **tiling.load_factors(problem, *packs),
        )
        block = footprint(record, problem, schedule)
        # With one wave to a SIMD, CDNA has a second file of registers for the accumulators.
        second_file = schedule.accumulators if target.lanes == 64 and warps_m * warps_n <= 4 else 0
        if schedule.accumulators > _MAX_ACCUMULATORS or block.registers > _MAX_REGISTERS + second_file:
            continue
        if _can_copy(problem, schedule, block.threads):
            # A tile that goes through registers is one stage ahead at most, so further stages would idle.
            for stages in (2, 3, 4, 6) if copy_async else (2,):
                if block.shared_bytes // 2 * stages <= target.shared_bytes:
                    yield from tiling.launch_variants(schedule.varied(stages=stages), problem, target)


def footprint(record: Intrinsic, problem: Problem, schedule: Schedule) -> tiling.Footprint:
    threads, line_bytes = (
        schedule.lanes * schedule.warps_m * schedule.warps_n,
        problem.dtype.size_bytes(schedule.tile_k),
    )
    a, b = _operand_registers(record)
    fragments = (
        schedule.tile_m // schedule.warps_m // record.m * a + schedule.tile_n // schedule.warps_n // record.n * b
    )
    # A narrow load needs a register of its own until it is merged, and each load needs an address.
    staged = sum(
        extent * line_bytes // min(4, operand.vector_bytes) // threads
        for extent, operand in zip(
            (schedule.tile_m, schedule.tile_n), tiling.read_operands(problem, schedule), strict=True
        )
        if not schedule.copy_async or operand.vector_bytes < 4
    )
    return tiling.Footprint(
        threads=threads,
        shared_bytes=schedule.stages * (schedule.tile_m + schedule.tile_n) * line_bytes,
        registers=schedule.accumulators * (1 + tiling.promotes(record, problem)) + 2 * fragments + 3 * staged // 2 + 45,
    )


def source(record: Intrinsic, problem: Problem, schedule: Schedule) -> str:
    a, b = tiling.read_operands(problem, schedule)
    constants = tiling.shared_constants(record, problem, schedule, footprint(record, problem, schedule))
    constants |= tiling.operand_constants(a, b) | {"COPY_ASYNC": schedule.copy_async, "OPAQUE": record.a is None}
    accumulator = _accumulator(record)
    acc_registers = record.acc_dtype.size_bytes(accumulator.elements * record.acc_stride) // 4
    orders = "row" if a.k_major else "col", "col" if b.k_major else "row"
    instruction = tiling.instruction(record, problem, layouts=".".join(orders))
    parts = [
        code.constants(constants),
        code.templates("instructions_amd.cuh" if record.pool == Pool.ROCM else "instructions.cuh", "basics.cuh"),
        _operand_map(record, "a", a, orders[0]),
        _operand_map(record, "b", b, orders[1]),
        code.lane_map("MapC", accumulator, "" if record.accumulator else code.wmma_store(record, acc_registers)),
        code.mma_wrapper(record, instruction, *_operand_registers(record), acc_registers),
        code.templates("tiles.cuh", "sums.cuh", "output.cuh", "warp_operand.cuh", "warp.cu"),
        packing.source(problem, schedule),
    ]
    return "\n".join(parts)


def plan(record: Intrinsic, problem: Problem, schedule: Schedule) -> LaunchPlan:
    block = footprint(record, problem, schedule)
    arguments = planning.operand_arguments, planning.output_arguments, planning.order_arguments
    return planning.launch_plan(
        problem,
        schedule,
        block,
        max_blocks=_MAX_HIP_THREADS // max(block.threads, 256) if record.pool == Pool.ROCM else MAX_INT32,
        blocks="work",
        arguments=[argument for part in arguments for argument in part(schedule)],
    )


def read_bytes(record: Intrinsic, operand: str, k_major: bool) -> float:
    """What one lane gets from one load of shared memory."""
    layout = _operand_layout(record, operand)
    if layout is None or _takes_ldmatrix(record, layout, k_major):
        return 16
    return min(16, layout.run(axis=k_major) * record.dtype.bits / 8)


def _pack_choices(record: Intrinsic, problem: Problem) -> list[tuple[bool, bool]]:
    """Operands are read as they are, or those that load slowly are packed."""
    operands = dict(zip("ab", tiling.stored_operands(problem), strict=True))
    a, b = (
        operand.vector_bytes < 4 or (not operand.k_major and read_bytes(record, name, False) < 4)
        for name, operand in operands.items()
    )
    # WMMA loads 4-bit fragments only along K.
    needs_a, needs_b = (record.a is None and record.dtype == DType.S4 and not x.k_major for x in operands.values())
    return list(dict.fromkeys([(needs_a, needs_b), (a or needs_a, b or needs_b)]))


def _can_copy(problem: Problem, schedule: Schedule, threads: int) -> bool:
    loads = 0
    extents = schedule.tile_m, schedule.tile_n // problem.b_parts
    for extent, parts, operand in zip(
        extents, (1, problem.b_parts), tiling.read_operands(problem, schedule), strict=True
    ):
        line_bytes = problem.dtype.size_bytes(schedule.tile_k if operand.k_major else extent)
        # A line is whole chunks, and the block covers one in a pass even with the narrowest cp.async.
        if not 16 <= line_bytes <= 4 * threads:
            return False
        loads += parts * cdiv(problem.dtype.size_bytes(extent * schedule.tile_k), threads * operand.vector_bytes)
    return loads <= _MAX_COPIES * (2 if problem.dtype.bits <= 8 else 1)


def _operand_layout(record: Intrinsic, operand: str) -> Layout | None:
    """As (m or n, k)."""
    return record.a if operand == "a" else record.b and record.b.transposed()


def _operand_registers(record: Intrinsic) -> tuple[int, int]:
    if record.a and record.b:
        return record.dtype.size_bytes(record.a.elements) // 4, record.dtype.size_bytes(record.b.elements) // 4
    # WMMA's f16 fragments hold every element twice.
    count = record.dtype.size_bytes(record.m * record.k // 32) // 4 * (2 if record.dtype == DType.F16 else 1)
    return count, count


def _accumulator(record: Intrinsic) -> Layout:
    """The kernel puts WMMA's opaque accumulators in mma.sync's order."""
    return record.accumulator or quads(record.m, record.n, 2)


def _takes_ldmatrix(record: Intrinsic, layout: Layout, k_major: bool) -> bool:
    """It gives four lanes one 16-byte row, and can transpose only 16-bit elements."""
    fits = layout.lane_bits == quads(8, 128 // record.dtype.bits, 32 // record.dtype.bits).lane_bits
    return fits and (k_major or record.dtype.bits == 16)


def _operand_map(record: Intrinsic, name: str, operand: Operand, order: str) -> str:
    struct, layout = f"Map{name.upper()}", _operand_layout(record, name)
    if layout is None:
        registers = _operand_registers(record)[0]
        unknown = Layout((), ((0, 0),) * ((registers * 32 // record.dtype.bits).bit_length() - 1))
        return code.lane_map(struct, unknown, code.wmma_load(record, name, order, registers), LDMATRIX=False, RUN=0)
    run = min(layout.run(axis=operand.k_major), 128 // record.dtype.bits)
    return code.lane_map(struct, layout, LDMATRIX=_takes_ldmatrix(record, layout, operand.k_major), RUN=run)
