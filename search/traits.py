"""What the model needs to know of a table of schedules, as columns. None of it depends on M."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.families import warp
from tiletune.kernels.families.tiling import Footprint, promotes, read_operands
from tiletune.kernels.intrinsics import intrinsic, intrinsics_of
from tiletune.kernels.problem import Problem
from tiletune.kernels.roofline import macs_per_cycle
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.space import footprint
from tiletune.kernels.targets import KIB, Pool, Target

Floats = NDArray[np.float64]

# Shares of the tensor cores' peak: mma.sync where a newer instruction has the peak, an instruction that the
# assembler emulates, one with a deeper twin, and WMMA with its bank conflicts.
_MMA_SYNC_SHARES = {"sm_90a": 0.6, "sm_100": 0.25}
_EMULATED_SHARE, _SHALLOW_SHARE, _OPAQUE_SHARE = 0.25, 0.75, 0.75
_STORE_WASTE = {"tma": 1, "staged": 2, "pair": 2, "scalar": 4}  # direct stores fill half a 32-byte sector at best
_REGISTERS_PER_SM = {Pool.CUDA: 65536, Pool.ROCM: 131072, Pool.VULKAN: 65536}
_THREADS_PER_SM = 1536


class Sharing(NamedTuple):
    """The factors that share the work out among blocks. Many rows of a table differ only in these."""

    split_k: Floats
    split_in_cluster: Floats
    stream_k: Floats
    band: Floats
    cluster_m: Floats
    cluster_n: Floats
    l2_hints: Floats


class Block(NamedTuple):
    """What the other factors make of one block. Each is a number for one schedule, or a column."""

    tile_m: Any
    tile_n: Any
    tile_k: Any
    swap: Any
    pingpong: Any
    pack_a: Any
    pack_b: Any
    is_hopper: Any
    promotes: Any
    occupancy: Any
    warps: Any
    math_cycles: Any  # this and the next three are for one K tile
    stage_bytes: Any
    read_bytes: Any  # from shared memory
    copies: Any  # warp-wide load instructions
    stages_loading: Any
    store_waste: Any


_sharing_of = operator.attrgetter(*Sharing._fields)
_others_of = operator.attrgetter(*(name for name in Schedule.model_fields if name not in Sharing._fields))


def columns(problem: Problem, target: Target, table: Sequence[Schedule]) -> tuple[Block, Sharing]:
    known, keys = _known_blocks(problem.resized(m=1), target), list(map(_others_of, table))
    distinct = dict(zip(keys, table, strict=True))
    for key in distinct.keys() - known.keys():
        known[key] = _block(problem, target, distinct[key])
    places = {key: place for place, key in enumerate(distinct)}
    blocks = np.array([known[key] for key in distinct], np.float64)[[places[key] for key in keys]]
    return Block(*blocks.T.copy()), Sharing(*np.array(list(map(_sharing_of, table)), np.float64).T.copy())


@functools.lru_cache(maxsize=4)
def _known_blocks(problem: Problem, target: Target) -> dict[tuple[object, ...], Block]:
    """A range asks about much the same blocks at every M."""
    return {}


def _block(problem: Problem, target: Target, s: Schedule) -> Block:
    record, line_bytes = intrinsic(s.intrinsic), problem.dtype.size_bytes(s.tile_k)
    if record.family == "hopper":
        read_bytes: float = s.tile_m // record.m * (record.m + s.tile_n) * line_bytes
        stages_loading, copies = s.stages - 1.5, 0.0  # wgmma holds one stage, and the next for part of the time
    else:
        a, b = read_operands(problem, s)
        # A load of less than a word to a lane costs as much as a word.
        a_waste, b_waste = (max(1, 4 / warp.read_bytes(record, name, x.k_major)) for name, x in (("a", a), ("b", b)))
        read_bytes = (s.tile_m * s.warps_n * a_waste + s.tile_n * s.warps_m * b_waste) * line_bytes
        # Without cp.async, a load has one K tile in which to arrive.
        stages_loading = s.stages - 1 if s.copy_async and min(a.vector_bytes, b.vector_bytes) >= 4 else 0.75
        copies = (s.tile_m / a.vector_bytes + s.tile_n / b.vector_bytes) * line_bytes / s.lanes
    return Block(
        *(s.tile_m, s.tile_n, s.tile_k, s.swap, s.pingpong, s.pack_a, s.pack_b),
        is_hopper=record.family == "hopper",
        promotes=promotes(record, problem),
        occupancy=_occupancy(footprint(problem, s), target),
        warps=s.warps_m * s.warps_n,
        math_cycles=s.tile_m * s.tile_n * s.tile_k / _macs_per_cycle(s.intrinsic, target),
        stage_bytes=(s.tile_m + s.tile_n) * line_bytes,
        read_bytes=read_bytes,
        copies=copies,
        stages_loading=stages_loading,
        store_waste=_STORE_WASTE[s.store],
    )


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
