"""One problem's search: an in-memory Optuna study over its legal table."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import optuna
from optuna.distributions import BaseDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import TrialState

from tiletune.kernels.problem import Problem
from tiletune.kernels.schedule import Schedule
from tiletune.kernels.targets import Target
from tiletune.search.model import RATES, Model, Rates
from tiletune.search.sampler import ROW, TableSampler

optuna.logging.set_verbosity(optuna.logging.WARNING)


class Proposal(NamedTuple):
    schedule: Schedule
    estimate_us: float


class Search:
    """`tpe` and `random` are baselines. They draw a row number, since on the factors they rarely hit a legal row."""

    def __init__(
        self,
        problem: Problem,
        target: Target,
        table: Sequence[Schedule],
        sampler: Literal["model", "tpe", "random"] = "model",
        warm_starts: Iterable[Schedule] = (),
        seed: int = 0,
        rates: Rates = RATES,
    ) -> None:
        self._table = table
        self._rows = {schedule: row for row, schedule in enumerate(table)}
        model = Model(problem, target, table)
        self._estimates_us = model.estimates_us(rates=rates).tolist()
        self.best_estimate_us = min(self._estimates_us)
        self._axes: dict[str, BaseDistribution] = {ROW: IntDistribution(0, len(table) - 1)}
        chosen: BaseSampler
        if sampler == "model":
            warm_rows = [self._rows[schedule] for schedule in warm_starts if schedule in self._rows]
            chosen = TableSampler(table, self._estimates_us, model.sensitivities(rates), warm_rows)
            self._axes = chosen.axes
        else:
            chosen = TPESampler(seed=seed, constant_liar=True) if sampler == "tpe" else RandomSampler(seed)
        self.study = optuna.create_study(sampler=chosen)
        self._numbers: dict[Schedule, int] = {}

    def ask(self) -> Proposal | None:
        """A schedule not yet tried, or None when the table is used up. Several may await `tell` at once."""
        if len(self._numbers) == len(self._table):
            return None
        trial = self.study.ask(self._axes)
        row = trial.params[ROW] if ROW in self._axes else self._rows[Schedule(**trial.params)]
        if self._table[row] in self._numbers:  # the baselines repeat themselves, TPE without end
            untried = (other for other, schedule in enumerate(self._table) if schedule not in self._numbers)
            row = min(untried, key=lambda other: abs(other - trial.params[ROW]))
        trial.set_user_attr(ROW, row)
        self._numbers[self._table[row]] = trial.number
        return Proposal(self._table[row], self._estimates_us[row])

    def tell(self, schedule: Schedule, time_us: float | None) -> None:
        """None means that the candidate failed."""
        self.study.tell(self._numbers[schedule], time_us, _state(time_us))

    def replay(self, schedule: Schedule, time_us: float | None) -> None:
        """Adds a trial that an earlier attempt made."""
        if schedule not in self._rows:
            return
        row = self._rows[schedule]
        params: dict[str, Any] = {ROW: row} if ROW in self._axes else schedule.model_dump()
        self._numbers[schedule] = len(self.study.get_trials(deepcopy=False))
        self.study.add_trial(
            optuna.create_trial(
                state=_state(time_us), value=time_us, params=params, distributions=self._axes, user_attrs={ROW: row}
            )
        )


def _state(time_us: float | None) -> TrialState:
    return TrialState.FAIL if time_us is None else TrialState.COMPLETE
