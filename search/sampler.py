"""The Optuna sampler. It proposes only rows of the legal table, and none twice."""

import math
from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from tiletune.kernels.schedule import Schedule
from tiletune.search.surrogate import Surrogate
from tiletune.search.traits import Floats

ROW = "row"  # the user attribute that holds a trial's place in the table
_EXPLORATION = 1.5  # standard deviations of benefit of the doubt


def axes(table: Sequence[Schedule]) -> dict[str, BaseDistribution]:
    """One parameter for each factor of a schedule. Most of their combinations are not legal."""
    return {name: CategoricalDistribution(sorted(set(map(attrgetter(name), table)))) for name in Schedule.model_fields}


class TableSampler(BaseSampler):
    """First the model's best row and the warm starts; then the row whose corrected estimate could be lowest."""

    def __init__(
        self, table: Sequence[Schedule], estimates_us: Sequence[float], sensitivities: Floats, warm_rows: Sequence[int]
    ) -> None:
        self._table, self.axes = table, axes(table)
        self._log_estimates = np.log(estimates_us)
        self._openers = [int(self._log_estimates.argmin()), *warm_rows]
        self._surrogate = Surrogate(table, sensitivities)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self.axes

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        earlier = {t.user_attrs[ROW]: t for t in study.get_trials(deepcopy=False) if ROW in t.user_attrs}
        row = next((row for row in self._openers if row not in earlier), None)
        return self._table[self._most_promising(earlier) if row is None else row].model_dump()

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise ValueError(f"{param_name} is not a factor of a schedule; factors are only legal together")

    def _most_promising(self, earlier: dict[int, FrozenTrial]) -> int:
        residuals = {row: math.log(t.value) - self._log_estimates[row] for row, t in earlier.items() if t.value}
        # A failed row counts as explored, which steers the search away from its neighbours.
        unmeasured = [row for row, t in earlier.items() if t.state != TrialState.COMPLETE]
        mean, deviation = self._surrogate.predict(residuals, unmeasured)
        # Rounded, so that a tie goes to the same row on every machine.
        score = (self._log_estimates + mean - _EXPLORATION * deviation).round(9)
        score[list(earlier)] = np.inf
        return int(score.argmin())
