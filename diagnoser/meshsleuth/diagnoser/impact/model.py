"""Predict the mean of a series after a moment, from the series before it.

    value = level + autoregression + noise + regression

The level is a random walk, and the autoregression has one lag. One Kalman filter runs a grid of
their variances at once. Each grid point and choice of regressors gives a Student-t prediction,
and these are mixed by their likelihood. A short past cannot rule out a wandering level, so the
mixture is wider than any single fit, and that is what keeps false alarms rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

type Array = NDArray[np.float64]

_WALKS = (0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
_AUTOREGRESSIONS = ((0.0, 0.0), *product((0.5, 0.8, 0.95), (0.3, 0.7, 0.98)))
"""The lag's coefficient, and its share of the variance that is not the walk's."""
_WALK, _PHI, _SHARE = np.array([(q, *ar) for q in _WALKS for ar in _AUTOREGRESSIONS]).T
_SHOCK = _SHARE * (1 - _PHI**2)
_NOISE = 1 - _SHARE
_RIDGE = 1e-9


@dataclass(frozen=True)
class Prediction:
    """A mixture of Student-t distributions."""

    weights: Array
    centres: Array
    deviations: Array
    freedom: Array

    @property
    def mean(self) -> float:
        return float(self.weights @ self.centres)

    def below(self, value: float) -> float:
        return float(self.weights @ stdtr(self.freedom, (value - self.centres) / self.deviations))

    def above(self, value: float) -> float:
        return float(self.weights @ stdtr(self.freedom, (self.centres - value) / self.deviations))

    def quantile(self, share: float) -> float:
        reach = 1e3 * float(self.deviations.max())
        low, high = float(self.centres.min()) - reach, float(self.centres.max()) + reach
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if self.below(middle) < share else (low, middle)
        return low

    def widened(self, variance: float, least: float) -> "Prediction":
        deviations = np.maximum(np.sqrt(self.deviations**2 + variance), least)
        return Prediction(self.weights, self.centres, deviations, self.freedom)


class Model:
    def __init__(self, past: Array, regressors: Array, choices: Sequence[Sequence[int]]) -> None:
        """`regressors` has a row for each point, past and future. A choice lists its columns."""
        self._future = regressors[len(past) :]
        self._width = regressors.shape[1]
        gram, log_determinant = self._filter(np.column_stack([regressors[: len(past)], past]))
        known = int(np.isfinite(past).sum())
        self._fits = []
        evidence = []
        for choice in map(list, choices):
            inverse = np.linalg.inv(gram[:, choice][:, :, choice] + _RIDGE * np.eye(len(choice)))
            slopes = np.einsum("gij,gj->gi", inverse, gram[:, choice, -1])
            residual = np.maximum(gram[:, -1, -1] - (slopes * gram[:, choice, -1]).sum(1), 1e-12)
            self._fits.append((choice, inverse, slopes, residual, known - len(choice)))
            # The level's start is integrated out, and each further regressor pays the BIC's price.
            spread = (known - 1) * np.log(residual) + log_determinant + np.log(gram[:, 0, 0])
            evidence.append(-(spread + len(choice) * np.log(known)) / 2)
        weights = np.exp(np.array(evidence) - np.max(evidence))
        self._weights: Array = weights / weights.sum()

    def _filter(self, rows: Array) -> tuple[Array, Array]:
        """Filter every column alike, which turns the regression into ordinary least squares."""
        level, lag = np.zeros((2, len(_WALK), rows.shape[1]))
        p_level, p_both, p_lag = np.zeros_like(_WALK), np.zeros_like(_WALK), _SHARE.copy()
        surprises, variances = [], []
        for row, is_known in zip(rows, np.isfinite(rows[:, -1]), strict=True):
            lag = lag * _PHI[:, None]
            p_level, p_both, p_lag = p_level + _WALK, p_both * _PHI, p_lag * _PHI**2 + _SHOCK
            if is_known:
                to_level, to_lag = p_level + p_both, p_both + p_lag
                variance = to_level + to_lag + _NOISE
                surprise = row - level - lag
                gain_level, gain_lag = to_level / variance, to_lag / variance
                level = level + gain_level[:, None] * surprise
                lag = lag + gain_lag[:, None] * surprise
                p_level, p_both = p_level - gain_level * to_level, p_both - gain_level * to_lag
                p_lag = p_lag - gain_lag * to_lag
                surprises.append(surprise)
                variances.append(variance)
        self._state = (level, lag, p_level, p_both, p_lag)
        whitened = (np.array(surprises) / np.sqrt(variances)[:, :, None]).transpose(1, 0, 2)
        return whitened.transpose(0, 2, 1) @ whitened, np.log(variances).sum(0)

    def predict(self, chosen: NDArray[np.bool_]) -> Prediction:
        """Predict the mean of the chosen future points."""
        level, lag, p_level, p_both, p_lag = self._state
        weights = chosen / chosen.sum()
        # How much of a shock at each future step ends up in that mean.
        walk_part = (np.cumsum(weights[::-1]) ** 2).sum()
        carried, lag_part = np.zeros_like(_PHI), np.zeros_like(_PHI)
        for weight in weights[::-1]:
            carried = carried * _PHI + weight
            lag_part += carried**2
        decay = carried * _PHI
        variance = p_level + 2 * decay * p_both + decay**2 * p_lag
        variance = variance + _WALK * walk_part + _SHOCK * lag_part + _NOISE / chosen.sum()
        carried_over = level + decay[:, None] * lag
        unexplained = weights @ self._future - carried_over[:, : self._width]
        parts = []
        for choice, inverse, slopes, residual, freedom in self._fits:
            x = unexplained[:, choice]
            spread = variance + np.einsum("gi,gij,gj->g", x, inverse, x)
            centre = carried_over[:, -1] + (x * slopes).sum(1)
            parts.append((centre, np.sqrt(spread * residual / freedom), np.full(len(x), freedom)))
        centres, deviations, freedoms = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Prediction(self._weights.ravel(), centres, deviations, freedoms)

    def path(self) -> tuple[Array, Array]:
        """Return the mean and the deviation of each future point, for a plot."""
        level, lag, p_level, _, _ = self._state
        steps = np.arange(1, len(self._future) + 1)[:, None]
        mean, square = np.zeros((2, len(steps)))
        for weights, (choice, _, slopes, residual, freedom) in zip(
            self._weights, self._fits, strict=True
        ):
            own_level, own_lag = (s[:, -1] - (s[:, choice] * slopes).sum(1) for s in (level, lag))
            centres = self._future[:, choice] @ slopes.T + own_level + own_lag * _PHI**steps
            variances = (1 + p_level + _WALK * steps) * residual / freedom
            mean += centres @ weights
            square += (centres**2 + variances) @ weights
        return mean, np.sqrt(np.maximum(square - mean**2, 0))
