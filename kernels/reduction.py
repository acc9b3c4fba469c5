"""Small problems that stand in for a real one: they keep its tails and alignment, and so its binary."""

from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule


def reduced(problem: Problem, schedule: Schedule) -> Problem:
    """A few tiles each way, and enough of K to wrap the pipeline twice. No size grows."""
    tile_m, tile_n = _cluster_tile(schedule)
    # Five tiles or so: two emulated blocks then take several each, through both halves of a ping-pong.
    return problem.resized(
        m=_shrunk(problem.m, tile_m, 3),
        n=_shrunk(problem.n, tile_n, 2),
        k=_shrunk(problem.k, schedule.tile_k, _k_tiles(schedule)),
        batch=min(problem.batch, 2),
    )


def ragged(problem: Problem, schedule: Schedule) -> Problem:
    """A kernel serves any M and batch, so it is also checked in a batch, with M ending inside a tile and a long K."""
    tile_m, _ = _cluster_tile(schedule)
    # When A is stored [k,m], M decides its alignment.
    step = schedule.a_vector_bytes // problem.dtype.size_bytes() if problem.trans_a else 1
    k = _k_tiles(schedule) * schedule.tile_k + problem.k % schedule.tile_k
    return reduced(problem, schedule).resized(m=tile_m + 3 * step, k=k, batch=2)


def _cluster_tile(schedule: Schedule) -> tuple[int, int]:
    """Along the problem's own M and N."""
    rows, columns = schedule.tile_m * schedule.cluster_m, schedule.tile_n * schedule.cluster_n
    return (columns, rows) if schedule.swap else (rows, columns)


def _k_tiles(schedule: Schedule) -> int:
    return (2 * schedule.stages + 1) * schedule.split_k


def _shrunk(size: int, tile: int, tiles: int) -> int:
    return min(size, (tiles - 1) * tile + (size - 1) % tile + 1)
