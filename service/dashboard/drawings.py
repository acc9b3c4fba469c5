"""The geometry of the two drawings: a kernel's tiles, and the lanes of a fragment."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass

from tiletune.client.wording import counted
from tiletune.kernels.families import tiling
from tiletune.kernels.intrinsics import Intrinsic
from tiletune.kernels.layout import Layout, Step
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule

_BOX_WIDTH, _BOX_HEIGHT, _THINNEST = 200, 130, 14
_FINEST_GRID = 2.5  # closer lines would merge
_WARPS_IN_GROUP = 4
_DIGIT_WIDTH = 0.28  # of a square


@dataclass(frozen=True)
class Level:
    """A rectangle of sums, cut into the pieces of the next level. The last pieces may hang over its edge."""

    name: str
    rows: int
    columns: int
    piece_rows: int
    piece_columns: int
    piece: str
    remark: str

    @property
    def down(self) -> int:
        return math.ceil(self.rows / self.piece_rows)

    @property
    def across(self) -> int:
        return math.ceil(self.columns / self.piece_columns)

    @property
    def box(self) -> tuple[float, float]:
        """The width and height of all the pieces: to scale, unless a side would be too thin to see."""
        width, height = self.across * self.piece_columns, self.down * self.piece_rows
        scale = min(_BOX_WIDTH / width, _BOX_HEIGHT / height)
        return max(_THINNEST, width * scale), max(_THINNEST, height * scale)

    @property
    def cell(self) -> tuple[float, float]:
        return self.box[0] / self.across, self.box[1] / self.down

    @property
    def covered(self) -> tuple[float, float]:
        return self.cell[0] * self.columns / self.piece_columns, self.cell[1] * self.rows / self.piece_rows

    @property
    def grid(self) -> str:
        """An SVG path."""
        (width, height), (step_x, step_y) = self.box, self.cell
        xs = range(0, self.across, math.ceil(_FINEST_GRID / step_x))
        ys = range(0, self.down, math.ceil(_FINEST_GRID / step_y))
        return "".join(
            [f"M{x * step_x:.1f} 0v{height:.1f}" for x in xs] + [f"M0 {y * step_y:.1f}h{width:.1f}" for y in ys]
        )


def tile_levels(problem: Problem, schedule: Schedule, record: Intrinsic) -> list[Level]:
    """On Hopper an instruction belongs to four warps together, and is as wide as the tile."""
    grouped = record.family == "hopper"
    unit = "warpgroup" if grouped else "warp"
    tile = schedule.tile_m, schedule.tile_n
    share = (
        schedule.tile_m // (schedule.warps_m // _WARPS_IN_GROUP if grouped else schedule.warps_m),
        schedule.tile_n // schedule.warps_n,
    )
    instruction = record.m, share[1] if grouped else record.n
    steps = math.ceil(problem.k / schedule.tile_k)
    slices = f", split {schedule.split_k} ways" if schedule.split_k > 1 else ""
    slices += f", evened out over {schedule.stream_k} blocks" if schedule.stream_k else ""
    return [
        Level(
            "C transposed" if schedule.swap else "C",
            *tiling.sides(problem, schedule.swap),
            *tile,
            piece="block",
            remark=f"K = {problem.k} in {counted(steps, 'step')}{slices}",
        ),
        Level("Block", *tile, *share, unit, f"{schedule.tile_k} of K a step, {counted(schedule.stages, 'stage')}"),
        Level(unit.title(), *share, *instruction, "instruction", f"{schedule.tile_k // record.k} deep for each step"),
    ]


@dataclass(frozen=True)
class Fragment:
    name: str
    rows: int
    columns: int
    layout: Layout | None

    @functools.cached_property
    def places(self) -> list[list[Step]]:
        """Each lane's rows and columns, in the order of its elements."""
        if not (layout := self.layout):
            return []
        return [[layout.position(lane, element) for element in range(layout.elements)] for lane in range(layout.lanes)]

    @functools.cached_property
    def patches(self) -> list[tuple[int, str]]:
        """An SVG path of unit squares for each lane. Where several hold an element, the lowest is drawn last."""
        paths = ("".join(f"M{column} {row}h1v1h-1z" for row, column in held) for held in self.places)
        return list(enumerate(paths))[::-1]

    @functools.cached_property
    def numbers(self) -> list[tuple[str, str]]:
        """For each row, its lanes' digits and where each digit stands: an SVG element for each number is slow."""
        lowest = {place: str(lane) for lane, held in reversed(list(enumerate(self.places))) for place in held}
        rows = [[lowest[row, column] for column in range(self.columns)] for row in range(self.rows)]
        return [("".join(lanes), " ".join(_digit_places(lanes))) for lanes in rows]

    def colour(self, lane: int) -> str:
        """The hue goes once round the lanes, and neighbours differ in lightness."""
        assert self.layout
        return f"oklch({0.86 - 0.08 * (lane % 2):.2f} 0.1 {20 + 330 * lane // self.layout.lanes})"


def _digit_places(lanes: list[str]) -> Iterator[str]:
    for column, lane in enumerate(lanes):
        yield from (f"{column + 0.5 + (digit - (len(lane) - 1) / 2) * _DIGIT_WIDTH:.2f}" for digit in range(len(lane)))


@functools.lru_cache(256)
def fragments(record: Intrinsic) -> tuple[Fragment, Fragment, Fragment]:
    return (
        Fragment("A", record.m, record.k, record.a),
        Fragment("B", record.k, record.n, record.b),
        Fragment("Accumulator", record.m, record.fragment_n, record.accumulator),
    )
