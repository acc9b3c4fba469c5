"""An analytic estimate of the time of every schedule in a table at once, for ranking only."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.search.traits import Floats, columns

_NUDGE = 0.01
_SHARED_BYTES_PER_CYCLE = 128
_SIGMOIDS_PER_CYCLE = 8  # an SM has 16 special-function units, and a sigmoid takes two
_WIDE_CLUSTER_SHARE = (
    0.91  # of the SMs: a cluster stays in one group of them, and the groups hold uneven numbers of pairs
)


class Rates(NamedTuple):
    """Round figures from data sheets and from how the hardware is organised. They have not been fitted to timings.

    benchmarks/replay.py fits them to recorded ones. Until then the surrogate learns what they get wrong.
    """

    clock_share: float = 0.85  # of the boost clock, under a tensor-core load
    dram_share: float = 0.85  # of the data sheet's bandwidth
    promoted_share: float = 0.9  # of the tensor cores' peak, for fp8 that stops to be promoted
    streamed_share: float = 0.97  # stream-K's blocks are at different K, and so share less in L2
    shared_weight: float = 0.8  # how much of their time shared memory and L2 fail to hide
    l2_weight: float = 0.8
    l2_bytes_per_cycle: float = 40  # per SM, when all are loading
    sm_bytes_per_cycle: float = 64  # the most that one SM can take in or send out
    cluster_bytes_per_cycle: float = 32  # from another SM's shared memory
    latency_cycles: float = 900  # of a load
    hinted_share: float = 0.4  # of the first load's latency, after a prefetch
    copy_cycles: float = 0.5  # to issue a warp-wide load
    barrier_cycles: float = 40
    stage_cycles: float = 100  # the least that a Hopper block takes over one K tile
    workspace_cycles: float = 1500  # for slices to meet there: a release, an atomic and a round trip to L2
    meeting_cycles: float = 600  # and in a cluster
    cluster_cycles: float = 500  # to start one
    launch_us: float = 2.0
    programmatic_launch_us: float = 1.0
    beside_launch_us: float = 0.6  # where the SM has room for the next kernel's block beside this one's


RATES = Rates()


class Model:
    def __init__(self, problem: Problem, target: Target, table: Sequence[Schedule]) -> None:
        self._problem, self._target = problem, target
        self._block, self._sharing = columns(problem, target, table)

    def estimates_us(self, m: ArrayLike | None = None, rates: Rates = RATES) -> Floats:
        """For each schedule, at the problem's M. Other values of `m` broadcast against the schedules."""
        problem, target, b, s = self._problem, self._target, self._block, self._sharing
        m, width = np.asarray(problem.m if m is None else m, np.float64), problem.n * problem.b_parts
        rows, across = np.where(b.swap, width, m), np.where(b.swap, m, width)
        team = s.cluster_m * s.cluster_n
        cluster = team * np.where(s.split_in_cluster, s.split_k, 1)
        sms = np.where(cluster > 2, _WIDE_CLUSTER_SHARE * target.sm_count // cluster * cluster, target.sm_count)
        sms = np.where(s.stream_k, s.stream_k, np.maximum(sms, 1))
        teams = np.ceil(rows / (b.tile_m * s.cluster_m)) * np.ceil(across / (b.tile_n * s.cluster_n))
        jobs = problem.batch * teams * team * s.split_k
        k_tiles = np.ceil(np.ceil(problem.k / b.tile_k) / s.split_k)
        streams = (s.stream_k > 0) & (jobs % sms > 0)
        jobs_per_sm = np.where(streams, np.ceil(jobs * k_tiles / sms) / k_tiles, np.ceil(jobs / sms))
        blocks_per_sm = np.where(s.stream_k, 1, np.minimum(jobs_per_sm, b.occupancy))

        busy_share = np.minimum(1, np.where(streams, sms, jobs) / target.sm_count)
        loop_cycles = k_tiles * self._k_tile_cycles(busy_share, blocks_per_sm, rates)
        loop_cycles = loop_cycles / np.where(streams, rates.streamed_share, 1)
        epilogue_cycles = self._epilogue_cycles(rates) + self._slice_cycles(s.split_k, rates)
        # A persistent block loads its next tile during the epilogue; an ordinary one starts from an empty pipeline.
        gap_cycles = epilogue_cycles + rates.latency_cycles * (1 - b.is_hopper + s.split_in_cluster)
        overlaps = (b.pingpong > 0) | (blocks_per_sm > 1)
        job_cycles = np.where(
            overlaps, _bottleneck(loop_cycles, (loop_cycles + gap_cycles) / 2), loop_cycles + gap_cycles
        )
        busy_cycles = jobs_per_sm * loop_cycles + (np.ceil(jobs_per_sm) - 1) * (job_cycles - loop_cycles)
        fixed_cycles = (
            rates.latency_cycles * np.where(s.l2_hints, rates.hinted_share, 1)
            + epilogue_cycles
            + rates.cluster_cycles * (cluster > 1)
            + streams * self._slice_cycles(np.ceil(sms / jobs) + 1, rates)
        )

        cycles_per_us = target.clock_mhz * rates.clock_share
        bytes_per_us = target.bandwidth_gb_s * rates.dram_share * 1000
        running = np.maximum(1, np.minimum(jobs, blocks_per_sm * sms) // s.split_k)
        dram_us = self._dram_bytes(rows, across, running) / bytes_per_us
        a_bytes, b_bytes = problem.storage["a"].size_bytes / problem.m * m, problem.storage["b"].size_bytes
        packing_us = rates.launch_us + 2 * (b.pack_a * a_bytes + b.pack_b * b_bytes) / bytes_per_us
        early_us = np.where(b.occupancy > blocks_per_sm, rates.beside_launch_us, rates.programmatic_launch_us)
        launch_us = np.where(b.is_hopper, early_us, rates.launch_us)
        fixed_us = launch_us + fixed_cycles / cycles_per_us + np.maximum(b.pack_a, b.pack_b) * packing_us
        return np.asarray(fixed_us + _bottleneck(busy_cycles / cycles_per_us, dram_us))

    def sensitivities(self, rates: Rates = RATES) -> Floats:
        """[schedule, rate]: how each log estimate moves with each log rate."""
        logs = np.log(self.estimates_us(rates=rates))
        nudged = (rates._replace(**{name: value * np.exp(_NUDGE)}) for name, value in rates._asdict().items())
        return np.column_stack([(np.log(self.estimates_us(rates=each)) - logs) / _NUDGE for each in nudged])

    def _k_tile_cycles(self, busy_share: Floats, blocks_per_sm: Floats, rates: Rates) -> Floats:
        b, s = self._block, self._sharing
        # An SM has four tensor cores, and a warp uses one.
        math_cycles = b.math_cycles / np.minimum(1, b.warps * blocks_per_sm / 4)
        math_cycles = math_cycles / np.where(b.promotes, rates.promoted_share, 1)
        issue_cycles = b.copies * rates.copy_cycles + (1 - b.is_hopper) * rates.barrier_cycles / blocks_per_sm
        l2_bytes = b.stage_bytes * (b.tile_m / s.cluster_n + b.tile_n / s.cluster_m) / (b.tile_m + b.tile_n)
        load_cycles = np.maximum(
            l2_bytes * busy_share / rates.l2_bytes_per_cycle, b.stage_bytes / rates.sm_bytes_per_cycle
        )
        return _bottleneck(
            math_cycles + issue_cycles,
            rates.shared_weight * (b.read_bytes + b.stage_bytes) / _SHARED_BYTES_PER_CYCLE,
            rates.l2_weight * load_cycles,
            np.maximum(rates.latency_cycles / b.stages_loading, b.is_hopper * rates.stage_cycles) / blocks_per_sm,
        )

    def _epilogue_cycles(self, rates: Rates) -> Floats:
        problem, b = self._problem, self._block
        values = b.tile_m * b.tile_n / problem.b_parts
        store_cycles = b.store_waste * values * problem.out_dtype.size_bytes() / rates.sm_bytes_per_cycle
        return np.asarray(store_cycles + values / _SIGMOIDS_PER_CYCLE * (problem.activation not in (None, "relu")))

    def _slice_cycles(self, splits: Floats, rates: Rates) -> Floats:
        """In the workspace one block reads all the slices, but its own of two. In a cluster each reads a share."""
        slice_bytes, read = 4 * self._block.tile_m * self._block.tile_n, np.where(splits > 2, splits, 1)
        in_workspace = rates.workspace_cycles + (1 + read) * slice_bytes / rates.sm_bytes_per_cycle
        in_cluster = rates.meeting_cycles + read / splits * slice_bytes / rates.cluster_bytes_per_cycle
        return np.where(splits > 1, np.where(self._sharing.split_in_cluster, in_cluster, in_workspace), 0)

    def _dram_bytes(self, rows: Floats, across: Floats, running_tiles: Floats) -> Floats:
        """Operands that do not stay in L2 are read again: the columns' for each band, the rows' for each wave."""
        problem, b, s = self._problem, self._block, self._sharing
        line_bytes, kept_bytes = problem.dtype.size_bytes(problem.k), self._target.l2_bytes / 2
        band_rows = np.minimum(rows, s.band * b.tile_m * s.cluster_m)
        wave_columns = running_tiles * b.tile_m * b.tile_n / band_rows
        row_reads = np.where(band_rows * line_bytes <= kept_bytes, 1, np.ceil(across / wave_columns))
        bands = np.ceil(rows / band_rows / np.maximum(1, wave_columns / across))
        operand_bytes = (rows * row_reads + across * np.where(across * line_bytes <= kept_bytes, 1, bands)) * line_bytes
        c_bytes = rows * across / problem.b_parts * problem.out_dtype.size_bytes()
        return np.asarray(problem.batch * (operand_bytes + c_bytes))


def estimate_us(problem: Problem, target: Target, schedule: Schedule) -> float:
    return float(Model(problem, target, [schedule]).estimates_us()[0])


def ranked(problem: Problem, target: Target, table: Sequence[Schedule]) -> list[Schedule]:
    """The fastest first, by the model."""
    return [table[row] for row in Model(problem, target, table).estimates_us().argsort(kind="stable")]


def _bottleneck(*costs: Floats) -> Floats:
    """A soft maximum: units that are nearly as busy as the busiest also slow it."""
    return np.sqrt(np.sqrt(sum(np.square(np.square(cost)) for cost in costs)))
