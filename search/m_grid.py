"""A range of M, cut into cells whose values share a kernel, and the values at which it is tuned and checked."""

import bisect
import itertools
import math
import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tiletune.kernels.problem import Problem

Spans = Sequence[tuple[int, int]]  # first and last values, ascending
_TUNED_WHOLE = 16  # a list this short is tuned at every value
_CELLS_PER_OCTAVE = 64
_WIDEST_LOAD_BITS = 128


class Cell(NamedTuple):
    first: int
    last: int
    alignment: int
    m: int  # its largest value that is in the range and has its alignment


class Grid:
    def __init__(self, problem: Problem, spans: Spans) -> None:
        self._spans, self.smallest, self.largest = spans, spans[0][0], spans[-1][1]
        self._widest = _WIDEST_LOAD_BITS // problem.dtype.bits if problem.trans_a else 1
        few = sum(last - first + 1 for first, last in spans) <= _TUNED_WHOLE
        listed = [m for first, last in spans for m in range(first, last + 1)] if few else []
        ends = sorted({self.smallest, self.largest, *listed, *_tile_edges(self.smallest, self.largest)})
        # By alignment, the widest first, and then by M.
        self.cells = [
            Cell(before + 1, last, alignment, m)
            for alignment in (self._widest >> shift for shift in range(self._widest.bit_length()))
            for before, last in itertools.pairwise([self.smallest - 1, *ends])
            if (m := next(self.values(before + 1, last, alignment), None))
        ]
        self._ends = [(-cell.alignment, cell.last) for cell in self.cells]
        # The first anchor's kernels can take every M: nothing is larger that is so little aligned.
        anchors = _coarse_to_fine(listed) if few else self.spread(per_octave=1)
        self.anchors = list(dict.fromkeys([self.cells[-1].m, self.largest, *anchors]))

    def alignment(self, m: int) -> int:
        """With trans_a, the elements that one load of A may take; otherwise 1."""
        return math.gcd(m, self._widest)

    def index(self, m: int) -> int:
        return bisect.bisect_left(self._ends, (-self.alignment(m), m))

    def values(self, first: int, last: int, alignment: int) -> Iterator[int]:
        """Those of the range, largest first."""
        for index in reversed(range(bisect.bisect_left(self._spans, (last + 1, 0)))):
            low, high = self._spans[index]
            if high < first:
                return
            yield from (m for m in range(min(high, last), max(low, first) - 1, -1) if self.alignment(m) == alignment)

    def samples(self, taken: Collection[int], rng: random.Random) -> list[int]:
        """A value at random from each half of an octave, where one is left that is not taken."""
        groups: dict[int, list[Cell]] = {}
        for cell in self.cells:
            groups.setdefault(math.ceil(2 * math.log2(cell.m)), []).append(cell)
        chosen = []
        for cells in groups.values():
            for cell in rng.sample(cells, len(cells)):
                values = itertools.islice(self.values(cell.first, cell.last, cell.alignment), _CELLS_PER_OCTAVE)
                if free := [m for m in values if m not in taken]:
                    chosen.append(rng.choice(free))
                    break
        return _coarse_to_fine(chosen)

    def spread(self, per_octave: int) -> list[int]:
        """The smallest value, and the largest of each part of an octave. Narrower alignments get a third as many."""
        largest: dict[tuple[int, int], int] = {}
        for cell in self.cells:
            octaves = 1 if cell.alignment == self.cells[0].alignment else 3
            largest[cell.alignment, math.ceil(math.log2(cell.m) * per_octave / octaves)] = cell.m
        return _coarse_to_fine([self.smallest, *largest.values()])


def _tile_edges(smallest: int, largest: int) -> Iterator[int]:
    """A kernel's time steps up where M passes a multiple of its tile, so these are the places to change kernels."""
    m = 1
    while m < largest:
        if m >= smallest:
            yield m
        m += min(m, max(8 if m < 64 else 16, (1 << m.bit_length() - 1) // _CELLS_PER_OCTAVE))


def _coarse_to_fine(values: Collection[int]) -> list[int]:
    """Each is the farthest from those before it, so that a budget may end the list anywhere."""
    distances, order = dict.fromkeys(sorted(values, reverse=True), math.inf), []
    while distances:
        order.append(far := max(distances, key=distances.__getitem__))
        distances = {m: min(distance, abs(math.log(m / far))) for m, distance in distances.items() if m != far}
    return order
