"""Which lane holds which element of a matrix fragment.

Each bit of the lane number and of the element number names one (row, column) step, and the steps of the set bits
are XORed. For the accumulator of mma.m16n8k16:

    lane bits     (0,2) (0,4) (1,0) (2,0) (4,0)
    element bits  (0,1) (8,0)

Lane 5 (bits 0 and 2) starts at (1,2), so its four elements are (1,2), (1,3), (9,2) and (9,3).
"""

import functools
from dataclasses import dataclass

Step = tuple[int, int]


@dataclass(frozen=True)
class Layout:
    lane_bits: tuple[Step, ...]
    element_bits: tuple[Step, ...]

    @property
    def lanes(self) -> int:
        return 1 << len(self.lane_bits)

    @property
    def elements(self) -> int:
        return 1 << len(self.element_bits)

    def position(self, lane: int, element: int) -> Step:
        row = column = 0
        index = element * self.lanes + lane
        for bit, (row_step, column_step) in enumerate(self.lane_bits + self.element_bits):
            if index >> bit & 1:
                row, column = row ^ row_step, column ^ column_step
        return row, column

    def covers(self, rows: int, columns: int) -> bool:
        held = {(0, 0)}
        for row_step, column_step in self.lane_bits + self.element_bits:
            held |= {(row ^ row_step, column ^ column_step) for row, column in held}
        return held == {(row, column) for row in range(rows) for column in range(columns)}

    @functools.cache  # noqa: B019  (layouts live as long as the catalogue)
    def transposed(self) -> "Layout":
        return Layout(tuple((c, r) for r, c in self.lane_bits), tuple((c, r) for r, c in self.element_bits))

    def run(self, axis: int) -> int:
        """How many of a lane's consecutive elements are neighbours down a column (axis 0) or along a row (axis 1)."""
        count = 1
        for step in self.element_bits:
            if step != ((0, count) if axis else (count, 0)):
                break
            count *= 2
        return count


def down(first: int, end: int) -> tuple[Step, ...]:
    """Steps of first, 2 x first... rows, while they are less than `end`."""
    return tuple((1 << bit, 0) for bit in range(first.bit_length() - 1, end.bit_length() - 1))


def across(first: int, end: int) -> tuple[Step, ...]:
    return tuple((0, step) for step, _ in down(first, end))


@functools.cache
def quads(rows: int, columns: int, run: int) -> Layout:
    """NVIDIA's pattern: four lanes share a row and hold `run` neighbours each; it repeats down, and then across."""
    return Layout(across(run, 4 * run) + down(1, 8), across(1, run) + down(8, rows) + across(4 * run, columns))
