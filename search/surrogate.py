"""A Gaussian process over the legal table that learns log(measured / estimated)."""

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np

from tiletune.kernels.schedule import Schedule
from tiletune.search.traits import Floats

# Prior standard deviations, in log time. The model's error is taken for a sum of what is common to all rows, what its
# wrong rates cause, what one value of one factor adds wherever it appears, and what varies from row to row.
_COMMON_ERROR, _RATE_ERROR, _FACTOR_ERROR, _LOCAL_ERROR = 0.5, 0.3, 0.2, 0.09
_NOISE = 0.015  # of a short timing
# The factors that are sizes count by their logarithm. A distance of 1 mostly decorrelates two rows.
_LOG2_WEIGHTS = {
    "tile_m": 0.6,
    "tile_n": 0.6,
    "tile_k": 0.4,
    "warps_m": 0.3,
    "warps_n": 0.3,
    "stages": 0.4,
    "split_k": 0.5,
    "band": 0.15,
    "cluster_m": 0.4,
    "cluster_n": 0.4,
}
_CATEGORY_WEIGHTS = {
    "intrinsic": 2.0,
    "swap": 0.7,
    "pingpong": 0.5,
    "split_in_cluster": 0.5,
    "stream_k": 0.5,
    "l2_hints": 0.2,
    "store": 0.3,
    "pack_a": 1.0,
    "pack_b": 1.0,
}


class Surrogate:
    def __init__(self, table: Sequence[Schedule], sensitivities: Floats) -> None:
        places, effects = [], [np.full(len(table), _COMMON_ERROR), _RATE_ERROR * sensitivities]
        for name, weight in (_LOG2_WEIGHTS | _CATEGORY_WEIGHTS).items():
            values = np.array(list(map(operator.attrgetter(name), table)))
            levels = values[:, None] == np.unique(values)
            if levels.shape[1] > 1:
                places.append(weight * (np.log2(values) if name in _LOG2_WEIGHTS else levels / math.sqrt(2)))
                # Among many values, such as the widths of a tile, each one's own part is small.
                effects.append(_FACTOR_ERROR * min(weight, 1) / math.sqrt(levels.shape[1]) * levels)
        self._places, self._effects = np.column_stack([np.zeros(len(table)), *places]), np.column_stack(effects)
        self._squares = np.square(self._places).sum(axis=1)
        self._prior_variances = np.square(self._effects).sum(axis=1) + _LOCAL_ERROR**2
        self._covariance = functools.cache(self._covariance_with)

    def predict(self, residuals: dict[int, float], pending: Sequence[int]) -> tuple[Floats, Floats]:
        """Each row's expected residual and its uncertainty. Rows about to be measured already lower the latter."""
        rows = [*residuals, *pending]
        if not rows:
            return np.zeros(len(self._places)), np.sqrt(self._prior_variances)
        covariance = np.array([self._covariance(row) for row in rows])
        factor = np.linalg.cholesky(covariance[:, rows] + _NOISE**2 * np.eye(len(rows)))
        # The factor is triangular, so its leading block belongs to the measured rows alone.
        inverse = np.linalg.inv(factor)
        whitened, measured = inverse @ covariance, len(residuals)
        mean = (inverse[:measured, :measured] @ np.array(list(residuals.values()))) @ whitened[:measured]
        return mean, np.sqrt(np.maximum(self._prior_variances - np.einsum("ij,ij->j", whitened, whitened), 0))

    def _covariance_with(self, row: int) -> Floats:
        distances = self._squares[row] + self._squares - 2 * self._places @ self._places[row]
        scaled = np.sqrt(3 * np.maximum(distances, 0))
        local = _LOCAL_ERROR**2 * (1 + scaled) * np.exp(-scaled)  # Matern 3/2
        return np.asarray(self._effects @ self._effects[row] + local)
