"""One task with a range of M: tune some values, cover the range with verified kernels, and check it at others."""

import math
import random
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeVar

from tiletune.client.wire import MAX_TRIALS, Point, Span, TableFinding
from tiletune.client.worker_wire import Covering, Ending, Lease, Winner
from tiletune.client.workload import MRange
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.verification import Checked
from tiletune.search.m_grid import Grid
from tiletune.search.ranges import PROMISE, Stretch
from tiletune.workers.equipment import Equipment, Progress
from tiletune.workers.probing import Prober

TRIALS_AT_EACH_M = 12
_CHECK_TRIALS, _CONTENDERS = 3, 3
_SCOUTS_PER_OCTAVE = 12
_ROUNDS = 3  # of checks; after all but the last, the values that missed are tuned
_MAX_FAILURES_WITHOUT_A_KERNEL = 8
# Shares of the budget by which each stage ends. Without a device, tuning is only arithmetic.
_MEASURED_STAGES, _EMULATED_STAGES = (0.35, 0.4, 0.55, 0.85), (0.15, 0.33, 0.45, 0.9)

Item = TypeVar("Item")


class _Check(NamedTuple):
    schedule: Schedule
    costs_us: dict[Schedule, float]

    @property
    def excess(self) -> float:
        return self.costs_us[self.schedule] / min(self.costs_us.values()) - 1


class RangeTuning:
    def __init__(self, lease: Lease, equipment: Equipment, progress: Progress) -> None:
        assert lease.m_range
        started, budget_s = time.monotonic(), lease.budget_s or math.inf
        self._lease, self._range, self._progress = lease, lease.m_range, progress
        self._grid = Grid(lease.problem, lease.m_range.spans)
        self._prober = Prober(lease, equipment, progress, self._grid)
        self._cover = self._prober.cover
        shares = _MEASURED_STAGES if self._prober.measures else _EMULATED_STAGES
        self._tuned_by, self._scouted_by, self._filled_by, self._proved_by = (started + s * budget_s for s in shares)
        self._deadline = started + budget_s
        # Half of a task's trials are for the anchors, and the rest for the gaps and the checks.
        most = max(1, MAX_TRIALS // (2 * len(self._grid.anchors)))
        self._trials = min(lease.trials or (most if lease.budget_s else TRIALS_AT_EACH_M), most)
        self._rng = random.Random(len(lease.earlier_trials))
        self._winners: dict[Schedule, Winner] = {}
        self._screens: dict[Schedule, dict[int, Checked]] = {}
        self._checks: dict[int, _Check] = {}
        self._complete = True

    def run(self) -> Ending:
        try:
            self._explore()
            stretches = self._conclude()
        finally:
            self._prober.close()
        if not stretches:
            failed = [trial for trial in self._prober.trials if trial.reason]
            first = "".join(f"; the first {trial.outcome} at M = {trial.m}: {trial.reason}" for trial in failed[:1])
            return Ending(message=f"no kernel can take every M: {len(failed)} candidates failed{first}")
        covering = self._covering(stretches)
        return Ending(covering=covering, message="; ".join(self._remarks(covering.table)) or None)

    def _explore(self) -> None:
        anchors = self._grid.anchors
        for index, m in enumerate(self._in_time(anchors, self._tuned_by, at_least=1)):
            now = time.monotonic()
            self._tune(m, until=now + (self._tuned_by - now) / (len(anchors) - index))
        for m in self._in_time(self._grid.spread(_SCOUTS_PER_OCTAVE), self._scouted_by):
            self._cover.scout(m)
        most = 4 * len(anchors)
        for m in self._in_time(
            (gap for _, gap in zip(range(most), iter(self._cover.gap, None), strict=False)), self._filled_by
        ):
            now = time.monotonic()
            self._tune(m, until=now + (self._filled_by - now) / len(anchors))

    def _tune(self, m: int, until: float) -> None:
        standing = [each.schedule for each in self._lease.standing if m in each.span][:1]
        known = [*standing, *self._cover.contenders(m)[:_CONTENDERS]]
        self._cover.observe(m, self._prober.costs_us(m, known, self._trials, until))

    def _conclude(self) -> list[Stretch]:
        for round_ in range(1, _ROUNDS + 1):
            if not (stretches := self._establish()):
                return []
            started = time.monotonic()
            misses = self._check(stretches)
            now = time.monotonic()
            if not misses or round_ == _ROUNDS:
                break
            if now + (now - started) > self._proved_by or self._progress.should_stop():
                self._complete = False
                break
            for m in misses:
                self._cover.observe(m, self._checks.pop(m).costs_us)
        # A check may have shown a kernel to be wrong.
        return stretches if all(self._cover.allows(each.schedule) for each in stretches) else self._establish()

    def _establish(self) -> list[Stretch]:
        """A table whose kernels have all been verified in full, and at the ends of their spans."""
        cover, failures = self._cover, 0
        while failures < _MAX_FAILURES_WITHOUT_A_KERNEL:
            self._winners = {schedule: winner for schedule, winner in self._winners.items() if cover.allows(schedule)}
            if not (chosen := cover.choose(list(self._winners))):
                failures += 1
                self._tune(self._grid.anchors[0], until=0)
            elif not self._prove(chosen):
                failures += not self._winners and self._late()
            else:
                stretches = self._assign(chosen if set(chosen) <= self._winners.keys() else list(self._winners))
                if self._screen(stretches):
                    return stretches
        return []

    def _prove(self, chosen: list[Schedule]) -> bool:
        """As many as there is time for, and the first in any case. False as soon as one fails."""
        stretches = self._assign(chosen)
        homes = {each.schedule: self._cover.home(stretches, each.schedule) for each in stretches}
        homes.setdefault(chosen[0], self._grid.anchors[0])
        new = [schedule for schedule in chosen if schedule in homes and schedule not in self._winners]
        for schedule in new:
            self._prober.programs.start(schedule)
        for schedule in self._in_time(new, self._proved_by, at_least=int(new[:1] == chosen[:1])):
            if (winner := self._prober.prove(schedule, homes[schedule])) is None:
                return False
            self._winners[schedule] = winner
            # Screening takes time too, so most of it is done now, while the budget can still leave a kernel out.
            if len(self._winners) > 1 and not self._screen(stretches, schedule):
                return False
        return True

    def _screen(self, stretches: list[Stretch], only: Schedule | None = None) -> bool:
        for schedule in [only] if only else dict.fromkeys(each.schedule for each in stretches):
            done = self._screens.setdefault(schedule, {})
            for m in self._cover.ends(stretches, schedule):
                if m not in done and m != self._winners[schedule].m:
                    if (checked := self._prober.screen(schedule, m)) is None:
                        return False
                    done[m] = checked
        return True

    def _assign(self, kernels: list[Schedule]) -> list[Stretch]:
        return self._cover.assign(kernels, {winner.m: each for each, winner in self._winners.items() if winner.m})

    def _check(self, stretches: list[Stretch]) -> list[int]:
        """Returns the values of M at which the table misses its promise."""
        cover, misses = self._cover, []
        taken = {*cover.tuned, *self._checks, *(trial.m for trial in self._prober.trials if trial.m)}
        samples = self._grid.samples(taken, self._rng)
        for index, m in enumerate(self._in_time(samples, self._deadline)):
            schedule, now = cover.serving(stretches, m), time.monotonic()
            known = [schedule, *cover.contenders(m)[:_CONTENDERS]]
            until = now + (self._deadline - now) / (len(samples) - index)
            costs_us = self._prober.costs_us(m, known, min(self._trials, _CHECK_TRIALS), until)
            if schedule in costs_us:
                self._checks[m] = _Check(schedule, costs_us)
                if self._checks[m].excess > PROMISE:
                    misses.append(m)
        return misses

    def _in_time(self, steps: Iterable[Item], until: float, at_least: int = 0) -> Iterator[Item]:
        """Stops before a step that would end late, going by the last. The first may have had to start the device."""
        step_s = 0.0
        for index, step in enumerate(steps):
            started = time.monotonic()
            if (self._progress.should_stop() or started + step_s > until) and index >= at_least:
                self._complete = False
                return
            yield step
            step_s = (time.monotonic() - started) / (1 if index else 2)

    def _late(self) -> bool:
        return len(self._prober.trials) >= 4 * _MAX_FAILURES_WITHOUT_A_KERNEL or time.monotonic() > self._deadline

    def _covering(self, stretches: list[Stretch]) -> Covering:
        cover, kernels = self._cover, list(dict.fromkeys(stretch.schedule for stretch in stretches))
        points = []
        for m in sorted({*cover.tuned, *self._checks}):
            schedule = cover.serving(stretches, m)
            costs_us = self._checks[m].costs_us if m in self._checks else cover.costs_us(m)
            estimate_us = cover.estimate_us(schedule, m)
            if not self._prober.measures:
                costs_us = {each: cost for each, cost in costs_us.items() if cover.allows(each)} | {
                    schedule: estimate_us
                }
            if schedule in costs_us:
                time_us = costs_us[schedule] if self._prober.measures else None
                excess = _Check(schedule, costs_us).excess
                figures = {"estimate_us": estimate_us, "time_us": time_us, "excess": excess}
                points.append(Point(m=m, kernel_id=kernels.index(schedule), tuned=m not in self._checks, **figures))
        winners = []
        for schedule in kernels:
            winner = self._winners[schedule]
            checks = tuple(dict.fromkeys([*winner.finding.checks, *self._screens[schedule].values()]))
            winners.append(winner.model_copy(update={"finding": winner.finding.model_copy(update={"checks": checks})}))
        asked = self._lease.trials or TRIALS_AT_EACH_M
        depth = asked if self._complete and not (self._lease.budget_s and self._prober.measures) else 0
        table = TableFinding(spans=_spans(stretches, kernels, self._range), points=points, complete=self._complete)
        return Covering(winners=winners, table=table, depth=depth)

    def _remarks(self, table: TableFinding) -> Iterator[str]:
        yield from self._prober.notes
        if not table.complete:
            yield "the search was cut short; tune again with a larger budget to continue it"
        if misses := [point for point in table.points if point.excess > PROMISE]:
            worst = max(misses, key=lambda point: point.excess)
            basis = "" if self._prober.measures else ", by the model"
            yield (
                f"{len(misses)} of {len(table.points)} values of M are more than {PROMISE:.0%} slower than their best"
                f"{basis}; the worst is {worst.excess:.1%} at M = {worst.m}"
            )


def _spans(stretches: list[Stretch], kernels: list[Schedule], m_range: MRange) -> list[Span]:
    served: dict[tuple[int, Schedule], list[tuple[int, int]]] = {}
    for stretch in stretches:
        served.setdefault((stretch.alignment, stretch.schedule), []).append((stretch.first, stretch.last))
    spans = [
        Span(m=values.within(m_range), m_multiple_of=alignment, kernel_id=kernels.index(schedule))
        for (alignment, schedule), pairs in served.items()
        if (values := MRange.of(pairs))
    ]
    # A span says nothing if the next alignment gives all its values to the same kernel.
    return [
        span
        for span in spans
        if not any(
            (other.kernel_id, 2 * other.m_multiple_of) == (span.kernel_id, span.m_multiple_of)
            and span.m.without(other.m) is None
            for other in spans
        )
    ]
