"""A Gaussian process over the legal table that learns log(measured / estimated)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from tiletune.kernels.schedule import Schedule

Floats = NDArray[np.float64]

# Prior standard deviations, in log time: the model's error common to all rows, its error that varies from row to
# row, and the noise of a short timing.
_COMMON_ERROR, _LOCAL_ERROR, _NOISE = 0.5, 0.15, 0.015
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
_CATEGORY_WEIGHTS = {"intrinsic": 2.0, "swap": 0.7, "pingpong": 0.5, "store": 0.3, "pack_a": 1.0, "pack_b": 1.0}


class Surrogate:
    def __init__(self, table: Sequence[Schedule]) -> None:
        columns = [weight * np.log2([getattr(row, name) for row in table]) for name, weight in _LOG2_WEIGHTS.items()]
        for name, weight in _CATEGORY_WEIGHTS.items():
            values = np.array([getattr(row, name) for row in table])
            columns += [weight / math.sqrt(2) * (values == value) for value in np.unique(values)]
        self._features = np.column_stack(columns)

    def predict(self, residuals: dict[int, float], pending: Sequence[int]) -> tuple[Floats, Floats]:
        """Each row's expected residual and its uncertainty. Rows about to be measured already lower the latter."""
        rows = [*residuals, *pending]
        prior_variance = _COMMON_ERROR**2 + _LOCAL_ERROR**2
        if not rows:
            return np.zeros(len(self._features)), np.full(len(self._features), math.sqrt(prior_variance))
        covariance = self._covariance(rows)
        factor = np.linalg.cholesky(covariance[:, rows] + _NOISE**2 * np.eye(len(rows)))
        # The factor is triangular, so its leading block belongs to the measured rows alone.
        inverse = np.linalg.inv(factor)
        whitened, measured = inverse @ covariance, len(residuals)
        mean = (inverse[:measured, :measured] @ np.array(list(residuals.values()))) @ whitened[:measured]
        return mean, np.sqrt(np.maximum(prior_variance - (whitened**2).sum(axis=0), 0))

    def _covariance(self, rows: list[int]) -> Floats:
        squares = (self._features**2).sum(axis=1)
        distances = squares[rows, None] + squares - 2 * self._features[rows] @ self._features.T
        scaled = np.sqrt(3 * np.maximum(distances, 0))
        covariance: Floats = _COMMON_ERROR**2 + _LOCAL_ERROR**2 * (1 + scaled) * np.exp(-scaled)  # Matern 3/2
        return covariance
