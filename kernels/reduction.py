"""Small problems that stand in for a real one: they keep its tails and alignment, and so its binary."""

import math

from tiletune.kernels.families.tiling import SPLITS, m_step, output_tile
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule

_LARGEST_TILE, _DEEPEST_TILE_BYTES = 256, 256
MINIATURE_MS = 1, 3, 19, 147, 531


def miniature(problem: Problem) -> Problem:
    """One small problem for all schedules: up to three of the largest tiles each way, and K enough for any split.

    Unless M decides the alignment of A, a whole range of M has only a few of these.
    """
    m = max(m for m in MINIATURE_MS if m <= problem.m)
    if problem.trans_a:
        m = _like(problem, problem.m, _LARGEST_TILE, 3)
    k = _like(problem, problem.k, 8 * _DEEPEST_TILE_BYTES // problem.dtype.bits, max(SPLITS) + 1)
    n = _like(problem, problem.n, _LARGEST_TILE, 3)
    return problem.resized(m=min(problem.m, m), n=min(problem.n, n), k=min(problem.k, k), batch=min(problem.batch, 2))


def reduced(problem: Problem, schedule: Schedule) -> Problem:
    """A few tiles each way, and enough of K to wrap the pipeline twice. No size grows."""
    tile_m, tile_n = _cluster_tile(problem, schedule)

    def shrunk(size: int, tile: int, tiles: int) -> int:
        return min(size, _like(problem, size, tile, tiles))

    # The emulator's three blocks take two tiles each. With eight, ping-pong comes round again and stream-K cuts some.
    return problem.resized(
        m=shrunk(problem.m, tile_m, 4 if schedule.pingpong or schedule.stream_k else 3),
        n=shrunk(problem.n, tile_n, 2),
        k=shrunk(problem.k, schedule.tile_k, _k_tiles(schedule)),
        batch=min(problem.batch, 2),
    )


def ragged(problem: Problem, schedule: Schedule) -> Problem:
    """A kernel serves any M and batch, so it is also checked in a batch, with M ending inside a tile and a long K."""
    tile_m, _ = _cluster_tile(problem, schedule)
    step = m_step(problem, schedule)
    k = _like(problem, problem.k, schedule.tile_k, _k_tiles(schedule) + 1)
    return reduced(problem, schedule).resized(m=(tile_m // step + 3) * step, k=k, batch=2)


def _like(problem: Problem, size: int, tile: int, tiles: int) -> int:
    """The least size with that many tiles that has the same tail and alignment."""
    least = (tiles - 1) * tile + 1
    return least + (size - least) % math.lcm(tile, 128 // problem.dtype.bits)


def _cluster_tile(problem: Problem, schedule: Schedule) -> tuple[int, int]:
    """Along the problem's own M and N."""
    rows, columns = output_tile(problem, schedule)
    return (columns, rows) if schedule.swap else (rows, columns)


def _k_tiles(schedule: Schedule) -> int:
    return (2 * schedule.stages + 1) * schedule.split_k
