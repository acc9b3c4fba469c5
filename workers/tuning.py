"""One task: try the search's proposals, race the best, and return a verified winner."""

import math
import time
from dataclasses import dataclass

from tiletune.client.wire import MAX_TRIALS, Outcome, Trial
from tiletune.client.worker_wire import Ending, Lease, Rival, Winner
from tiletune.kernels.plan import Program
from tiletune.kernels.support import legal_schedules
from tiletune.kernels.verification import Checked
from tiletune.runtime.timing import Timing
from tiletune.search.study import Proposal, Search
from tiletune.workers import on_device
from tiletune.workers.candidates import Candidates
from tiletune.workers.equipment import Equipment, Programs, Progress
from tiletune.workers.sandbox import Failure

MEASURED_TRIALS, EMULATED_TRIALS = 48, 3
_FINALISTS = 4
_RACE_S, _RACE_BUDGET_SHARE = 1.0, 0.1
_MAX_TRIALS_WHILE_PRUNING = 32
_TRIALS_PAST_BUDGET = 3  # at most, and only while there is no kernel to return


@dataclass(frozen=True)
class _Race:
    timings: dict[int, Timing]  # by trial number
    incumbent: Timing | None = None
    vendor: Timing | None = None


class Tuning:
    def __init__(
        self, lease: Lease, equipment: Equipment, progress: Progress, incumbent: Program | None = None
    ) -> None:
        self._deadline = time.monotonic() + (lease.budget_s or math.inf)
        self._lease, self._equipment, self._progress, self._incumbent = lease, equipment, progress, incumbent
        self._measures = equipment.station is not None
        table = legal_schedules(lease.problem, lease.target, lease.intrinsic, lease.schedule)
        self._search = Search(lease.problem, lease.target, table, lease.sampler, lease.warm_starts, seed=lease.epoch)
        self._trials = list(lease.earlier_trials)
        for trial in self._trials:
            self._search.replay(trial.schedule, _score(trial))

        until_budget = self._measures and lease.budget_s and not lease.trials
        emulated = EMULATED_TRIALS + (len(self._trials) if lease.budget_s else 0)  # a budget asks for more search
        default = MAX_TRIALS if until_budget else MEASURED_TRIALS if self._measures else min(emulated, MAX_TRIALS)
        self._limit = max(min(lease.trials or default, len(table)), len(self._trials))
        progress.plan(None if until_budget else self._limit)
        self._bench = equipment.bench(lease.problem, lease.target, self._search.best_estimate_us)
        self._programs = Programs(lease, equipment)
        self._verified: dict[int, list[Checked]] = {}  # by trial number
        self._vendor_rank: int | None = None
        self._enlisted = not self._measures  # the emulator has no rivals
        self._notes: list[str] = []
        self._race_s = min(_RACE_S, _RACE_BUDGET_SHARE * (lease.budget_s or math.inf)) if self._measures else 0
        self._verify_s = 0.0

    def run(self) -> Ending:
        try:
            self._explore()
            winner = self._conclude()
        finally:
            self._programs.cancel()
            self._bench.release()
        if winner is None and (failed := [trial for trial in self._trials if trial.reason]):
            self._notes.append(
                f"none of {len(failed)} candidates passed; the first {failed[0].outcome}: {failed[0].reason}"
            )
        return Ending(winner=winner, message="; ".join(self._notes) or None)

    def _explore(self) -> None:
        candidates = Candidates(self._search, self._programs, self._equipment.compilers.size)
        overtime_trials, trial_s = 0, 0.0
        while not self._progress.should_stop():
            proposal = candidates.take(self._limit - len(self._trials))
            # Time is kept back for this trial, the final race, and verifying the race's winner.
            late = time.monotonic() + trial_s + self._race_s + self._verify_s > self._deadline
            overtime_trials += late
            if proposal is None or (late and (self._ranking() or overtime_trials > _TRIALS_PAST_BUDGET)):
                return
            self._bench.prepare()
            started = time.monotonic()
            trial = self._try(proposal)
            trial_s = time.monotonic() - started
            # A candidate that the compiler's figures rule out was never tried, and must not leave the task empty.
            if trial.outcome == Outcome.OVER_LIMITS and not self._ranking() and self._limit < _MAX_TRIALS_WHILE_PRUNING:
                self._limit += 1
                self._progress.plan(self._limit)
            # With a budget, one kernel is verified in full straight away, to learn how long that takes.
            is_first = self._lease.budget_s and not self._enlisted and trial.outcome == Outcome.PASSED
            if is_first and self._passes_verification(trial):
                self._enlist_rivals()
            self._search.tell(trial.schedule, _score(self._trials[trial.number]))

    def _try(self, proposal: Proposal) -> Trial:
        trial = Trial(number=len(self._trials), outcome=Outcome.PASSED, **proposal._asdict())
        try:
            program = self._programs.built(trial.schedule)
            if self._measures:
                best_us = min((t.time_us for t in self._ranking() if t.time_us), default=None)
                trial = trial.model_copy(
                    update={"time_us": self._bench.run(on_device.measure, program, best_us).time_us}
                )
            else:
                self._verified[trial.number] = self._bench.run(on_device.verify, program, trial.schedule)
        except Failure as failure:
            trial = _failed(trial, failure)
        self._trials.append(trial)
        self._progress.record(trial)
        return trial

    def _passes_verification(self, trial: Trial) -> bool:
        if trial.number not in self._verified:
            started = time.monotonic()
            try:
                checks = self._bench.run(on_device.verify, self._programs.built(trial.schedule), trial.schedule)
            except Failure as failure:
                self._trials[trial.number] = _failed(trial, failure)
                self._progress.record(self._trials[trial.number])
                return False
            self._verified[trial.number] = checks
            self._verify_s = time.monotonic() - started
        return True

    def _enlist_rivals(self) -> None:
        """Each is tried alone first, so that one that fails cannot spoil the race."""
        self._enlisted = True
        self._vendor_rank = self._bench.vendor_rank(self._lease.target.pool.vendor_library, self._notes.append)
        try:
            if self._incumbent:
                self._bench.run(on_device.measure, self._incumbent, None)
        except Failure as failure:
            self._notes.append(f"the stored best {failure.outcome} here, and loses its place: {failure}")
            self._incumbent = None

    def _conclude(self) -> Winner | None:
        if not self._enlisted and self._ranking():
            self._enlist_rivals()
        while finalists := self._ranking()[:_FINALISTS]:
            race = self._race(finalists) if self._measures else _Race({})
            if race.timings:
                finalists.sort(key=lambda trial: race.timings[trial.number].time_us)
            for trial in finalists:
                if self._passes_verification(trial):
                    return self._winner(trial, race)
        return None

    def _race(self, finalists: list[Trial]) -> _Race:
        try:
            programs = [self._programs.built(trial.schedule) for trial in finalists] + [
                p for p in [self._incumbent] if p
            ]
            timings = self._bench.run(
                on_device.race, programs, self._vendor_rank, self._race_s, _score(finalists[0]) or 1
            )
        except Failure as failure:
            self._notes.append(f"the final race {failure.outcome}, so the time is the search's own: {failure}")
            return _Race({})
        return _Race(
            timings={trial.number: timing for trial, timing in zip(finalists, timings, strict=False)},
            incumbent=timings[len(finalists)] if self._incumbent else None,
            vendor=None if self._vendor_rank is None else timings[-1],
        )

    def _winner(self, trial: Trial, race: _Race) -> Winner:
        timing = race.timings.get(trial.number)
        winner = self._programs.winner(
            trial.schedule,
            estimate_us=trial.estimate_us,
            time_us=timing.time_us if timing else trial.time_us,
            spread_us=timing and timing.spread_us,
            vendor_time_us=race.vendor and race.vendor.time_us,
            vendor_rank=race.vendor and self._vendor_rank,
            checks=self._verified[trial.number],
        )
        rival = None
        if self._measures and self._lease.incumbent:
            beaten = self._incumbent is None or bool(timing and race.incumbent and timing.beats(race.incumbent))
            rival = Rival(kernel_id=self._lease.incumbent.id, beaten=beaten)
        return winner.model_copy(update={"rival": rival})

    def _ranking(self) -> list[Trial]:
        passed = [trial for trial in self._trials if trial.outcome == Outcome.PASSED]
        return sorted(passed, key=lambda trial: trial.time_us or trial.estimate_us)


def _score(trial: Trial) -> float | None:
    """What the search minimises. With no device, that can only be the estimate."""
    return (trial.time_us or trial.estimate_us) if trial.outcome == Outcome.PASSED else None


def _failed(trial: Trial, failure: Failure) -> Trial:
    return trial.model_copy(update={"outcome": failure.outcome, "reason": str(failure), "time_us": None})
