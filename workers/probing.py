"""What tuning a range does at one M: a short search, a race, and a kernel's verification."""

import time
from collections.abc import Sequence

from tiletune.client.wire import MAX_TRIALS, Outcome, Trial
from tiletune.client.worker_wire import Lease, Winner
from tiletune.kernels.errors import Refusal
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.verification import Checked
from tiletune.search.m_grid import Grid
from tiletune.search.ranges import Cover
from tiletune.search.study import Search
from tiletune.workers import on_device
from tiletune.workers.bench import Bench
from tiletune.workers.candidates import Candidates
from tiletune.workers.equipment import Equipment, Programs, Progress
from tiletune.workers.sandbox import Failure

_FINALISTS, _RACE_S = 4, 0.1


class Prober:
    """A schedule that fails at any M is banned from the whole range."""

    def __init__(self, lease: Lease, equipment: Equipment, progress: Progress, grid: Grid) -> None:
        self._lease, self._equipment, self._progress = lease, equipment, progress
        self.measures = equipment.station is not None
        self.programs = Programs(lease, equipment)
        self.cover = Cover(lease.problem, lease.target, grid, self._table, timed=self.measures)
        self.trials = list(lease.earlier_trials)
        self.notes: dict[str, None] = {}  # in order, each once
        self._open: Bench | None = None
        for trial in self.trials:
            if trial.outcome != Outcome.PASSED:
                self.cover.ban(trial.schedule)

    def costs_us(self, m: int, known: Sequence[Schedule], trials: int, until: float) -> dict[Schedule, float]:
        """Of the best at this M, and of the first of those `known`. On a device they are raced, after a search."""
        known = [schedule for schedule in dict.fromkeys(known) if self.cover.allows(schedule)]
        if not self.measures:
            return {schedule: self.cover.estimate_us(schedule, m) for schedule in known} | self.cover.favourites(m)
        earlier = (trial for trial in self.trials if trial.m == m and self.cover.allows(trial.schedule))
        times_us = {trial.schedule: trial.time_us for trial in earlier if trial.time_us}
        for schedule in known:
            self.programs.start(schedule)
        for schedule in known:
            if schedule not in times_us and (time_us := self._time(schedule, m, times_us)):
                times_us[schedule] = time_us
        self._search(m, times_us, trials, until)
        fastest = sorted(times_us, key=times_us.__getitem__)[:_FINALISTS]
        finalists = list(dict.fromkeys([*(each for each in known[:1] if each in times_us), *fastest]))
        if not finalists:
            return {}
        try:
            programs = [self.programs.built(schedule, m) for schedule in finalists]
            timings = self._bench(m, fastest[0]).run(on_device.race, programs, None, _RACE_S, times_us[fastest[0]])
        except Failure as failure:
            self.notes[f"a race {failure.outcome}, so the times at M = {m} are the search's own: {failure}"] = None
            return {schedule: times_us[schedule] for schedule in finalists}
        return {schedule: timing.time_us for schedule, timing in zip(finalists, timings, strict=True)}

    def prove(self, schedule: Schedule, m: int) -> Winner | None:
        """The full verification, and on a device a race with the vendor library."""
        bench = self._bench(m, schedule, verified=True)
        estimate_us, timing, vendor, rank = self.cover.estimate_us(schedule, m), None, None, None
        try:
            program = self.programs.built(schedule, m)
            checks = bench.run(on_device.verify, program, schedule)
            if self.measures:
                rank = bench.vendor_rank(self._lease.target.pool.vendor_library, self.notes.setdefault)
                guess_us = bench.run(on_device.measure, program, 0).time_us
                timing, vendor, *_ = *bench.run(on_device.race, [program], rank, _RACE_S, guess_us), None
        except Failure as failure:
            self._record(schedule, m, failure=failure)
            return None
        if not self.measures and not any((trial.schedule, trial.m) == (schedule, m) for trial in self.trials):
            self._record(schedule, m)
        return self.programs.winner(
            schedule,
            m,
            estimate_us=estimate_us,
            time_us=timing and timing.time_us,
            spread_us=timing and timing.spread_us,
            vendor_time_us=vendor and vendor.time_us,
            vendor_rank=rank,
            checks=checks,
        )

    def screen(self, schedule: Schedule, m: int) -> Checked | None:
        try:
            bench = self._bench(m, schedule, timed=False, verified=True)
            return bench.run(on_device.screen, self.programs.built(schedule, m), schedule)
        except Failure as failure:
            self._record(schedule, m, failure=failure)
            return None

    def close(self) -> None:
        self.programs.cancel()
        if self._open:
            self._open.release()

    def _search(self, m: int, times_us: dict[Schedule, float], trials: int, until: float) -> None:
        """Adds to `times_us` until this M has had its trials. Past `until`, only while it has no time at all."""
        lease, left = self._lease, trials - sum(trial.m == m for trial in self.trials)
        if left <= 0 and times_us:
            return
        if not (table := [schedule for schedule in self._table(m) if self.cover.allows(schedule)]):
            return
        search = Search(lease.problem.resized(m=m), lease.target, table, lease.sampler, lease.warm_starts, lease.epoch)
        for schedule, time_us in times_us.items():
            search.replay(schedule, time_us)
        candidates = Candidates(search, self.programs, self._equipment.compilers.size)
        left, trial_s = max(left, 1), 0.0
        while left and len(self.trials) < MAX_TRIALS:
            if times_us and (time.monotonic() + trial_s > until or self._progress.should_stop()):
                return
            if (proposal := candidates.take(left)) is None:
                return
            schedule, left = proposal.schedule, left - 1
            self._bench(m, schedule).prepare()
            started = time.monotonic()
            if found_us := self._time(schedule, m, times_us):
                times_us[schedule] = found_us
                self._record(schedule, m, found_us)
            search.tell(schedule, found_us)
            trial_s = time.monotonic() - started

    def _time(self, schedule: Schedule, m: int, others_us: dict[Schedule, float]) -> float | None:
        try:
            program, best_us = self.programs.built(schedule, m), min(others_us.values(), default=None)
            return self._bench(m, schedule).run(on_device.measure, program, best_us).time_us
        except Failure as failure:
            self._record(schedule, m, failure=failure)
            return None

    def _record(self, schedule: Schedule, m: int, time_us: float | None = None, failure: Failure | None = None) -> None:
        if failure:
            self.cover.ban(schedule)
        if len(self.trials) < MAX_TRIALS:
            trial = Trial(
                number=len(self.trials),
                m=m,
                schedule=schedule,
                outcome=failure.outcome if failure else Outcome.PASSED,
                reason=str(failure) if failure else None,
                estimate_us=self.cover.estimate_us(schedule, m),
                time_us=time_us,
            )
            self.trials.append(trial)
            self._progress.record(trial)

    def _table(self, m: int) -> list[Schedule]:
        lease = self._lease
        try:
            return legal_schedules(lease.problem.resized(m=m), lease.target, lease.intrinsic, lease.schedule)
        except Refusal:  # pinned factors that are searched only at other sizes; their kernels still take this one
            return []

    def _bench(self, m: int, first: Schedule, timed: bool = True, verified: bool = False) -> Bench:
        """The device holds the data of one M at a time. The estimate of the `first` schedule sizes its graphs."""
        if self._open:
            held = self._open.setup
            if held.problem.m == m and held.timed >= timed and held.verified >= verified:
                return self._open
            self._open.release()
        problem, guess_us = self._lease.problem.resized(m=m), self.cover.estimate_us(first, m)
        self._open = self._equipment.bench(problem, self._lease.target, guess_us, timed, verified)
        return self._open
