"""An analytic estimate of a schedule's time, for ranking only.

The rates are round figures from data sheets and from how the hardware is organised. They have not been fitted to
timings; the surrogate learns what they get wrong.
"""

import functools
import math

from tiletune.kernels.families import warp
from tiletune.kernels.families.tiling import Footprint, promotes, read_operands, sides, tile_count
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import intrinsic, intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.roofline import macs_per_cycle
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import footprint
from tiletune.kernels.targets import KIB, Pool, Target

# Shares of the tensor cores' peak: mma.sync where a newer instruction has the peak, an instruction that the
# assembler emulates, one with a deeper twin, WMMA with its bank conflicts, and fp8 that stops to be promoted.
_MMA_SYNC_SHARES = {"sm_90a": 0.6, "sm_100": 0.25}
_EMULATED_SHARE, _SHALLOW_SHARE, _OPAQUE_SHARE, _PROMOTED_SHARE = 0.25, 0.75, 0.75, 0.9
_SUSTAINED_CLOCK_SHARE = 0.85  # of the boost clock, under a tensor-core load
_DRAM_SHARE = 0.85  # of the data sheet's bandwidth
_SHARED_BYTES_PER_CYCLE = 128
_L2_BYTES_PER_CYCLE = 40  # per SM, when all are loading
_SM_BYTES_PER_CYCLE = 64  # the most that one SM can take in or send out
_LOAD_LATENCY_CYCLES = 900
_COPY_ISSUE_CYCLES = 2  # per warp-wide load instruction
_BARRIER_CYCLES = 40
_SPLIT_K_CYCLES = 1500  # a release, an atomic and a round trip to L2
_CLUSTER_CYCLES = 500
_LAUNCH_US = {"hopper": 1.0, "warp": 2.0, "coopmat": 2.0}  # programmatic launch hides part of it
_REGISTERS_PER_SM = {Pool.CUDA: 65536, Pool.ROCM: 131072, Pool.VULKAN: 65536}
_THREADS_PER_SM = 1536


def estimate_us(problem: Problem, target: Target, schedule: Schedule) -> float:
    family = intrinsic(schedule.intrinsic).family
    jobs = tile_count(problem, schedule) * schedule.split_k
    jobs_per_sm = cdiv(jobs, target.sm_count)
    blocks_per_sm = min(jobs_per_sm, _occupancy(footprint(problem, schedule), target))
    k_tiles = cdiv(cdiv(problem.k, schedule.tile_k), schedule.split_k)

    loop_cycles = k_tiles * _k_tile_cycles(problem, target, schedule, min(1, jobs / target.sm_count), blocks_per_sm)
    epilogue_cycles = _epilogue_cycles(problem, schedule)
    # A persistent block loads its next tile during the epilogue; an ordinary one starts from an empty pipeline.
    gap_cycles = epilogue_cycles + (_LOAD_LATENCY_CYCLES if family != "hopper" else 0)
    if schedule.pingpong or blocks_per_sm > 1:
        job_cycles = _bottleneck(loop_cycles, (loop_cycles + gap_cycles) / 2)
    else:
        job_cycles = loop_cycles + gap_cycles
    busy_cycles = jobs_per_sm * job_cycles - (job_cycles - loop_cycles)
    fixed_cycles = _LOAD_LATENCY_CYCLES + epilogue_cycles + (_CLUSTER_CYCLES if schedule.cluster > 1 else 0)

    cycles_per_us = target.clock_mhz * _SUSTAINED_CLOCK_SHARE
    running = min(jobs, blocks_per_sm * target.sm_count) // schedule.split_k
    bytes_per_us = target.bandwidth_gb_s * _DRAM_SHARE * 1000
    dram_us = _dram_bytes(problem, target, schedule, running) / bytes_per_us
    fixed_us = _LAUNCH_US[family] + fixed_cycles / cycles_per_us
    if packed := [name for name, packs in (("a", schedule.pack_a), ("b", schedule.pack_b)) if packs]:
        fixed_us += _LAUNCH_US["warp"] + 2 * sum(problem.storage[name].size_bytes for name in packed) / bytes_per_us
    return fixed_us + _bottleneck(busy_cycles / cycles_per_us, dram_us)


def _bottleneck(*costs: float) -> float:
    """A soft maximum: units that are nearly as busy as the busiest also slow it."""
    return float(sum(cost**4 for cost in costs) ** 0.25)


def _occupancy(block: Footprint, target: Target) -> int:
    by_shared = (target.shared_bytes + KIB) // (block.shared_bytes + KIB)
    by_registers = _REGISTERS_PER_SM[target.pool] // (block.threads * block.registers)
    return max(1, min(by_shared, by_registers, _THREADS_PER_SM // block.threads))


@functools.lru_cache(maxsize=1024)
def _macs_per_cycle(name: str, target: Target) -> float:
    record = intrinsic(name)
    twins = [
        other
        for other in intrinsics_of(target)
        if (other.family, other.dtype, other.m) == (record.family, record.dtype, record.m)
    ]
    shares = (
        (record.family == "warp", _MMA_SYNC_SHARES.get(target.architecture, 1)),
        (not record.is_native(target.architecture), _EMULATED_SHARE),
        (any(other.k > record.k for other in twins if other.a), _SHALLOW_SHARE),
        (record.family == "warp" and record.a is None, _OPAQUE_SHARE),
    )
    return macs_per_cycle(target, record.dtype) * math.prod(share for applies, share in shares if applies)


def _k_tile_cycles(problem: Problem, target: Target, s: Schedule, busy_share: float, blocks_per_sm: int) -> float:
    record = intrinsic(s.intrinsic)
    line_bytes = problem.dtype.size_bytes(s.tile_k)
    stage_bytes = (s.tile_m + s.tile_n) * line_bytes
    math_cycles = s.tile_m * s.tile_n * s.tile_k / _macs_per_cycle(s.intrinsic, target)
    math_cycles /= _PROMOTED_SHARE if promotes(record, problem) else 1
    if record.family == "hopper":
        read_bytes: float = s.tile_m // record.m * (record.m + s.tile_n) * line_bytes
        stages_loading = s.stages - 1.5  # wgmma holds one stage, and the next for part of the time
    else:
        warps = s.warps_m * s.warps_n
        a, b = read_operands(problem, s)
        # A load of less than a word to a lane costs as much as a word.
        a_waste, b_waste = (max(1, 4 / warp.read_bytes(record, name, x.k_major)) for name, x in (("a", a), ("b", b)))
        read_bytes = (s.tile_m * s.warps_n * a_waste + s.tile_n * s.warps_m * b_waste) * line_bytes
        # Without cp.async, a load has one K tile in which to arrive.
        stages_loading = s.stages - 1 if s.copy_async and min(a.vector_bytes, b.vector_bytes) >= 4 else 0.75
        copies = (s.tile_m / a.vector_bytes + s.tile_n / b.vector_bytes) * line_bytes / s.lanes
        # An SM has four tensor cores, and a warp uses one.
        math_cycles /= min(1, warps * blocks_per_sm / 4)
        math_cycles += copies * _COPY_ISSUE_CYCLES / 4 + _BARRIER_CYCLES / blocks_per_sm
    l2_bytes = (s.tile_m / s.cluster_n + s.tile_n / s.cluster_m) * line_bytes
    return _bottleneck(
        math_cycles,
        0.8 * (read_bytes + stage_bytes) / _SHARED_BYTES_PER_CYCLE,
        0.8 * max(l2_bytes * busy_share / _L2_BYTES_PER_CYCLE, stage_bytes / _SM_BYTES_PER_CYCLE),
        _LOAD_LATENCY_CYCLES / (stages_loading * blocks_per_sm),
    )


def _epilogue_cycles(problem: Problem, s: Schedule) -> float:
    # Direct stores fill half a 32-byte sector at best.
    waste = {"tma": 1, "staged": 2, "pair": 2, "scalar": 4}[s.store]
    cycles = waste * problem.out_dtype.size_bytes(s.tile_m * s.tile_n) / _SM_BYTES_PER_CYCLE
    if s.split_k > 1:
        cycles += _SPLIT_K_CYCLES + (1 + s.split_k) * s.tile_m * s.tile_n * 4 / _SM_BYTES_PER_CYCLE
    return cycles


def _dram_bytes(problem: Problem, target: Target, s: Schedule, running_tiles: int) -> float:
    """Operands that do not stay in L2 are read again: the columns' for each band, the rows' for each wave in one."""
    rows, columns = sides(problem, s.swap)
    line_bytes = problem.dtype.size_bytes(problem.k)
    kept_bytes = target.l2_bytes / 2
    band_rows = min(rows, s.band * s.tile_m * s.cluster_m)
    wave_columns = max(1, running_tiles) * s.tile_m * s.tile_n / band_rows
    row_reads = 1 if band_rows * line_bytes <= kept_bytes else math.ceil(columns / wave_columns)
    column_reads = (
        1 if columns * line_bytes <= kept_bytes else math.ceil(rows / band_rows / max(1, wave_columns / columns))
    )
    operand_bytes = (rows * row_reads + columns * column_reads) * line_bytes
    return problem.batch * (operand_bytes + problem.out_dtype.size_bytes(rows * columns))
