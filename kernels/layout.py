"""Which lane holds which element of a matrix fragment.

Each bit of the lane number and of the element number names one (row, column) step, and the steps of the set bits
are XORed. For the accumulator of mma.m16n8k16:

    lane bits     (0,2) (0,4) (1,0) (2,0) (4,0)
    element bits  (0,1) (8,0)

Lane 5 (bits 0 and 2) starts at (1,2), so its four elements are (1,2), (1,3), (9,2) and (9,3).
"""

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
        held = {self.position(lane, element) for lane in range(self.lanes) for element in range(self.elements)}
        return held == {(row, column) for row in range(rows) for column in range(columns)}

    def transposed(self) -> "Layout":
        return Layout(tuple((c, r) for r, c in self.lane_bits), tuple((c, r) for r, c in self.element_bits))
