"""How a Hopper block's registers are shared out. The margins are what ptxas was found to need, to avoid spills."""

from typing import NamedTuple

from tiletune.kernels.schedule import Schedule

# Beside its sums: the least that a consumer needs, and enough for any epilogue, and for adding slices too.
_LEAST_OTHERS, _AMPLE_OTHERS, _SLICING_OTHERS = 40, 72, 80
_PRODUCER_FAVOUR = 16  # what the consumers can spare of that, for a producer that has many boxes to place
_WGMMA_OTHERS = 26  # one wgmma must also fit in the registers that a thread starts with
_MAX_SLICED_SUMS = {4: 160, 8: 160, 12: 56}  # by the warps of a tile


class Budget(NamedTuple):
    """Of each thread. With setmaxnreg, a whole producer warpgroup gives up some of its own to the consumers."""

    at_launch: int
    consumer: int = 0  # this and the next are 0 without setmaxnreg
    producer: int = 0


# By consumer warps: the most at launch, where a quarter of the SM's registers must hold a quarter of the warps,
# rounded up; and the share-outs that are kinder to the producer and to the consumers.
_BUDGETS = {
    4: (Budget(232),),
    8: (Budget(168), Budget(168, 224, 56), Budget(168, 232, 40)),
    12: (Budget(128), Budget(128, 152, 56), Budget(128, 160, 32)),
}


def consumer_warps(schedule: Schedule) -> int:
    return schedule.warps_m * (2 if schedule.pingpong else 1)


def budget(schedule: Schedule, promotes: bool) -> Budget | None:
    """None if the sums do not fit. Promoted ones are held twice."""
    sums, (plain, *shared) = schedule.accumulators * (1 + promotes), _BUDGETS[consumer_warps(schedule)]
    most = shared[-1].consumer if shared else plain.at_launch
    if sums + _LEAST_OTHERS > most or schedule.tile_n // 2 + _WGMMA_OTHERS > plain.at_launch:
        return None
    ample = sums + (_SLICING_OTHERS if schedule.split_k > 1 or schedule.stream_k else _AMPLE_OTHERS)
    if not shared or ample <= plain.at_launch:
        return Budget(sums + _LEAST_OTHERS)  # an estimate, as only the compiler knows
    return shared[0] if ample - _PRODUCER_FAVOUR <= shared[0].consumer else shared[1]


def can_slice(schedule: Schedule) -> bool:
    return schedule.accumulators <= _MAX_SLICED_SUMS[schedule.warps_m]
