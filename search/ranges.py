"""Chooses a few kernels for a range of M, and which of them serves each value.

A schedule's time at any M is the model's estimate, corrected by its times at the nearest values where it was raced.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tiletune.kernels.families.tiling import m_step
from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.search.m_grid import Grid
from tiletune.search.model import Model, estimate_us, ranked
from tiletune.search.traits import Floats

PROMISE = 0.03  # how much slower than the best for its M a table's kernel may be
MAX_KERNELS = 24
_AIM = math.log(1.025)  # the rest of the promise is for what the candidates and the predictions miss
_TIE = math.log(1.01)
_DOUBT_PER_OCTAVE = 0.01  # between an M and the nearest at which the schedule was timed
_SHORTLISTED = 3  # of the model's best at each M that is scouted
_MISS, _UNSERVED = 0.05, 1e6  # what it costs to miss the aim at all, and to have no kernel


class Stretch(NamedTuple):
    first: int
    last: int
    alignment: int
    schedule: Schedule


class Cover:
    """`table` gives the legal schedules at an M. With `timed`, what is observed are times and not estimates."""

    def __init__(
        self, problem: Problem, target: Target, grid: Grid, table: Callable[[int], Sequence[Schedule]], timed: bool
    ) -> None:
        self._problem, self._target, self._grid, self._table, self._timed = problem, target, grid, table, timed
        self._values = [cell.m for cell in grid.cells]
        self._octaves = np.log2(self._values)
        self._weights = np.log2([(cell.last + 1) / cell.first for cell in grid.cells])
        self._alignments = np.array([cell.alignment for cell in grid.cells])
        self._estimates: dict[Schedule, Floats] = {}  # the logarithm, in each cell
        self._estimates_us: dict[tuple[Schedule, int], float] = {}  # at single values of M
        self._shortlist: set[Schedule] = set()
        self._gaps_tried: set[int] = set()
        self._banned: set[Schedule] = set()
        self._costs_us: dict[int, dict[Schedule, float]] = {}  # by M

    @property
    def tuned(self) -> list[int]:
        return sorted(self._costs_us)

    def estimate_us(self, schedule: Schedule, m: int) -> float:
        if (schedule, m) not in self._estimates_us:
            self._estimates_us[schedule, m] = estimate_us(self._problem.resized(m=m), self._target, schedule)
        return self._estimates_us[schedule, m]

    def observe(self, m: int, costs_us: Mapping[Schedule, float]) -> None:
        """The times of one race, or without a device the estimates. Its schedules become candidates for every M."""
        if costs_us:
            self._costs_us[m] = dict(costs_us)

    def favourites(self, m: int) -> dict[Schedule, float]:
        """The model's best few of the whole legal table at this M, with their estimates."""
        table = self._table(m)
        allowed = filter(self.allows, ranked(self._problem.resized(m=m), self._target, table) if table else ())
        return {schedule: self.estimate_us(schedule, m) for schedule in itertools.islice(allowed, _SHORTLISTED)}

    def scout(self, m: int) -> None:
        """Asks only the model, for `gap`."""
        for schedule in self.favourites(m):
            self._shortlist.add(schedule)
            self._estimated(schedule)

    def gap(self) -> int | None:
        """The M where, by the model, the candidates fall furthest short of a scouted schedule. Each is given once.

        Between the powers of two, other tiles fill the last wave of blocks better.
        """
        scouted = [self._estimated(schedule) for schedule in self._shortlist - self._banned]
        observed = [self._estimated(schedule) for m in self.tuned for schedule in self.costs_us(m)]
        if not scouted or not observed:
            return None
        shortfalls = np.nan_to_num(np.min(observed, axis=0), posinf=_UNSERVED) - np.min(scouted, axis=0)
        shortfalls[[*self._gaps_tried, *map(self._grid.index, self.tuned)]] = 0
        index = int(shortfalls.argmax())
        self._gaps_tried.add(index)
        return self._grid.cells[index].m if shortfalls[index] > (_AIM if self._timed else _TIE / 2) else None

    def costs_us(self, m: int) -> dict[Schedule, float]:
        return {schedule: cost for schedule, cost in self._costs_us.get(m, {}).items() if self.allows(schedule)}

    def ban(self, schedule: Schedule) -> None:
        self._banned.add(schedule)

    def allows(self, schedule: Schedule) -> bool:
        return schedule not in self._banned

    def contenders(self, m: int) -> list[Schedule]:
        """The candidates that can take this M, the most promising first."""
        index = self._grid.index(m)
        logs = {schedule: row[index] for schedule, row in self._predicted().items() if row[index] < np.inf}
        return sorted(logs, key=logs.__getitem__)

    def choose(self, given: Sequence[Schedule] = ()) -> list[Schedule]:
        """As few as keep every cell near its best, the most useful first. The first can take every M.

        Those `given` cost nothing more, and so are preferred. Empty if the candidates leave some M without a kernel.
        """
        predicted = self._predicted()
        if not predicted:
            return []
        schedules, logs = list(predicted), np.array(list(predicted.values()))
        best = logs.min(axis=0)
        if np.isinf(best).any():
            return []
        beyond = logs - best - _AIM
        losses = np.where(beyond > 0, np.minimum(beyond + _MISS, _UNSERVED), 0) * self._weights

        def loss(rows: Sequence[int]) -> float:
            return float(losses[list(rows)].min(axis=0).sum()) if rows else math.inf

        def grown(rows: list[int], among: Sequence[int], limit: int) -> list[int]:
            while loss(rows) > 0 and len(rows) < limit:
                so_far = losses[rows].min(axis=0) if rows else np.inf
                rows = [*rows, among[int(np.minimum(losses[list(among)], so_far).sum(axis=1).argmin())]]
            return rows

        # The first picks are compromises, which later ones often make needless.
        rows = grown([row for row, each in enumerate(schedules) if each in given], range(len(logs)), len(logs))
        while len(rows) > 1:
            fewer = min(([other for other in rows if other != row] for row in reversed(rows)), key=loss)
            if loss(fewer) > 0 and len(rows) <= MAX_KERNELS:
                break
            rows = fewer
        return [schedules[row] for row in dict.fromkeys(grown([], rows, len(rows)))]

    def assign(self, kernels: Sequence[Schedule], homes: Mapping[int, Schedule] | None = None) -> list[Stretch]:
        """For each alignment, the widest first. A kernel keeps its home's M. Empty if some M would have no kernel."""
        predicted = self._predicted()
        if not kernels or np.isinf((logs := np.array([predicted[each] for each in kernels])).min(axis=0)).any():
            return []
        fastest, best = logs.min(axis=0), np.min(list(predicted.values()), axis=0)
        good_enough = logs <= np.maximum(fastest, np.minimum(fastest + _TIE, best + _AIM))
        fixed = {self._grid.index(m): kernels.index(each) for m, each in (homes or {}).items() if each in kernels}
        rows: list[int] = []
        for index in range(len(fastest)):
            stays = rows and good_enough[rows[-1], index]
            rows.append(fixed.get(index, rows[-1] if stays else int(logs[:, index].argmin())))
        runs = itertools.groupby(
            zip(self._grid.cells, rows, strict=True), key=lambda pair: (pair[0].alignment, pair[1])
        )
        return [
            Stretch(cells[0].first, cells[-1].last, alignment, kernels[row])
            for (alignment, row), run in runs
            for cells in [[cell for cell, _ in run]]
        ]

    def serving(self, stretches: Sequence[Stretch], m: int) -> Schedule:
        return next(s.schedule for s in stretches if s.first <= m <= s.last and m % s.alignment == 0)

    def ends(self, stretches: Sequence[Stretch], schedule: Schedule) -> list[int]:
        """The smallest and the largest M that it serves, for each alignment."""
        values: dict[int, list[int]] = {}
        for first, last, alignment, _ in (stretch for stretch in stretches if stretch.schedule == schedule):
            cells = [c for c in self._grid.cells if c.alignment == alignment and first <= c.m <= last]
            values.setdefault(alignment, []).extend((*self._grid.values(*cells[0][:3]), cells[-1].m))
        return sorted({end(each) for each in values.values() for end in (min, max)})

    def home(self, stretches: Sequence[Stretch], schedule: Schedule) -> int:
        """The M at which a kernel is verified in full and raced with the vendor library."""
        anchors = [m for m in self._grid.anchors if self.serving(stretches, m) == schedule]
        return max(anchors or self.ends(stretches, schedule))

    def _estimated(self, schedule: Schedule) -> Floats:
        if schedule not in self._estimates:
            logs = np.log(Model(self._problem, self._target, [schedule]).estimates_us(self._values))
            self._estimates[schedule] = np.where(self._alignments % m_step(self._problem, schedule) == 0, logs, np.inf)
        return self._estimates[schedule]

    def _predicted(self) -> dict[Schedule, Floats]:
        # In a fixed order, so that equal times give equal tables.
        allowed = {s: self._estimated(s) for m in self.tuned for s in self.costs_us(m)}
        if not self._timed or not allowed:
            return allowed
        errors = {
            m: {schedule: math.log(cost / self.estimate_us(schedule, m)) for schedule, cost in costs.items()}
            for m in self.tuned
            if (costs := self.costs_us(m))
        }
        # What the model gets wrong for all schedules at an M is kept apart from what it gets wrong for one.
        shared = {m: float(np.median(list(each.values()))) for m, each in errors.items()}
        trend = np.interp(self._octaves, np.log2(list(shared)), list(shared.values()))
        for schedule, logs in allowed.items():
            own = {m: each[schedule] - shared[m] for m, each in errors.items() if schedule in each}
            octaves = np.log2(list(own))
            doubt = _DOUBT_PER_OCTAVE * np.abs(self._octaves[:, None] - octaves).min(axis=1)
            allowed[schedule] = logs + trend + np.interp(self._octaves, octaves, list(own.values())) + doubt
        return allowed
