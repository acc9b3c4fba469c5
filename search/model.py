"""An analytic estimate of a schedule's time, for ranking only.

The rates are round figures from data sheets and from how the hardware is organised. They have not been fitted to
timings; the surrogate learns what they get wrong.
"""

import math

from tiletune.kernels.families.tiling import Footprint, sides, tile_count
from tiletune.kernels.formula import cdiv
from tiletune.kernels.intrinsics import INTRINSICS
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import footprint
from tiletune.kernels.targets import KIB, Target

# Dense 16-bit multiply-adds per SM and cycle.
_MACS_PER_CYCLE = {80: 1024, 90: 2048, 100: 1024}
_DEFAULT_MACS_PER_CYCLE = 512
_HOPPER_MMA_SYNC_SHARE = 0.6  # of wgmma's rate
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
_LAUNCH_US = {"hopper": 1.0, "warp": 2.0}  # programmatic launch hides part of it
_REGISTERS_PER_SM, _THREADS_PER_SM = 65536, 1536


def estimate_us(problem: Problem, target: Target, schedule: Schedule) -> float:
    family = INTRINSICS[schedule.intrinsic].family
    jobs = tile_count(problem, schedule) * schedule.split_k
    jobs_per_sm = cdiv(jobs, target.sm_count)
    blocks_per_sm = min(jobs_per_sm, _occupancy(footprint(problem, schedule), target))
    k_tiles = cdiv(cdiv(problem.k, schedule.tile_k), schedule.split_k)

    loop_cycles = k_tiles * _k_tile_cycles(problem, target, schedule, min(1, jobs / target.sm_count), blocks_per_sm)
    epilogue_cycles = _epilogue_cycles(problem, schedule)
    # A persistent block loads its next tile during the epilogue; an ordinary one starts from an empty pipeline.
    gap_cycles = epilogue_cycles + (_LOAD_LATENCY_CYCLES if family == "warp" else 0)
    if schedule.pingpong or blocks_per_sm > 1:
        job_cycles = _bottleneck(loop_cycles, (loop_cycles + gap_cycles) / 2)
    else:
        job_cycles = loop_cycles + gap_cycles
    busy_cycles = jobs_per_sm * job_cycles - (job_cycles - loop_cycles)
    fixed_cycles = _LOAD_LATENCY_CYCLES + epilogue_cycles + (_CLUSTER_CYCLES if schedule.cluster > 1 else 0)

    cycles_per_us = target.clock_mhz * _SUSTAINED_CLOCK_SHARE
    running = min(jobs, blocks_per_sm * target.sm_count) // schedule.split_k
    dram_us = _dram_bytes(problem, target, schedule, running) / (target.bandwidth_gb_s * _DRAM_SHARE * 1000)
    return _LAUNCH_US[family] + fixed_cycles / cycles_per_us + _bottleneck(busy_cycles / cycles_per_us, dram_us)


def _bottleneck(*costs: float) -> float:
    """A soft maximum: units that are nearly as busy as the busiest also slow it."""
    return float(sum(cost**4 for cost in costs) ** 0.25)


def _occupancy(block: Footprint, target: Target) -> int:
    by_shared = (target.shared_bytes + KIB) // (block.shared_bytes + KIB)
    by_registers = _REGISTERS_PER_SM // (block.threads * block.registers)
    return max(1, min(by_shared, by_registers, _THREADS_PER_SM // block.threads))


def _k_tile_cycles(problem: Problem, target: Target, s: Schedule, busy_share: float, blocks_per_sm: int) -> float:
    record = INTRINSICS[s.intrinsic]
    line_bytes = problem.dtype.size_bytes(s.tile_k)
    stage_bytes = (s.tile_m + s.tile_n) * line_bytes
    math_cycles = s.tile_m * s.tile_n * s.tile_k / _MACS_PER_CYCLE.get(target.capability, _DEFAULT_MACS_PER_CYCLE)
    if record.family == "hopper":
        read_bytes = s.tile_m // record.m * (record.m + s.tile_n) * line_bytes
        stages_loading = s.stages - 1.5  # wgmma holds one stage, and the next for part of the time
    else:
        warps = s.warps_m * s.warps_n
        read_bytes = (s.tile_m * s.warps_n + s.tile_n * s.warps_m) * line_bytes
        # Without cp.async, a load blocks its warp.
        stages_loading = s.stages - 1 if min(s.a_vector_bytes, s.b_vector_bytes) >= 4 else 0.75
        copies = (s.tile_m / s.a_vector_bytes + s.tile_n / s.b_vector_bytes) * line_bytes / 32
        # An SM has four tensor cores, and a warp uses one.
        math_cycles /= min(1, warps * blocks_per_sm / 4) * (_HOPPER_MMA_SYNC_SHARE if target.capability == 90 else 1)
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
    waste = {"tma": 1, "pair": 2, "scalar": 4}[s.store]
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
