"""Predict the mean of a series after a moment, from the series before it.

    value = level + autoregression + noise + regression

The level is a random walk. The autoregression has one lag, and is added either to the value or to
the level's steps. The second gives a series with momentum, such as traffic through a day, which
goes much further than a random walk with steps of the same size.

One Kalman filter runs a grid of these at once. Each grid point and choice of regressors gives a
Student-t prediction, and these are mixed by their likelihood. A short past cannot rule out a
wandering level, so the mixture is wider than any single fit, and that keeps false alarms rare.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

type Array = NDArray[np.float64]

_WALKS = (0.0, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
_AUTOREGRESSIONS = ((0.0, 0.0), *product((0.5, 0.8, 0.95), (0.3, 0.7, 0.98)))
"""The lag's coefficient, and its share of the variance that is not the walk's."""
_MOMENTUM = 0.8
"""The share of the level's step that is carried into its next step.

It is the middle one of the autoregression's coefficients. A higher one would let a short past
predict almost anything.
"""
_GRID = [
    *((walk, phi, share, 1 - share, 0) for walk, (phi, share) in product(_WALKS, _AUTOREGRESSIONS)),
    *((0, _MOMENTUM, steps, 1, 1) for steps in (*_WALKS[2:], 100.0)),
]
_WALK, _PHI, _LAG, _NOISE, _INTO_LEVEL = np.array(_GRID).T
"""Three variances, the lag's coefficient, and whether the lag is added to the level's steps."""
_INTO_VALUE = 1 - _INTO_LEVEL
_SHOCK = _LAG * (1 - _PHI**2)
_RIDGE = 1e-9
_NEGLIGIBLE = 1e-12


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
        own = self.centres + self.deviations * stdtrit(self.freedom, share)
        low, high = float(own.min()), float(own.max())
        # The answer lies between the components' own quantiles, but rounding may put it on one.
        if self.below(low) >= share:
            return low
        if self.below(high) <= share:
            return high
        return float(brentq(lambda x: self.below(x) - share, low, high, xtol=1e-12 * (high - low)))

    def widened(self, factor: float, variance: float, least: float) -> "Prediction":
        deviations = np.maximum(np.sqrt((factor * self.deviations) ** 2 + variance), least)
        return replace(self, deviations=deviations)

    def mixed(self, other: "Prediction", share: float) -> "Prediction":
        """Give `other` this share of the weight."""
        return Prediction(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.centres, other.centres]),
            np.concatenate([self.deviations, other.deviations]),
            np.concatenate([self.freedom, other.freedom]),
        )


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

    @property
    def grid_weights(self) -> Array:
        """How likely each grid point is, whichever the regressors. They add up to 1."""
        return np.asarray(self._weights.sum(0))

    def _filter(self, rows: Array) -> tuple[Array, Array]:
        """Filter every column alike, which turns the regression into ordinary least squares."""
        level, lag = np.zeros((2, len(_WALK), rows.shape[1]))
        p_level, p_both, p_lag = np.zeros_like(_WALK), np.zeros_like(_WALK), _LAG.copy()
        innovations, variances = [], []
        for row, is_known in zip(rows, np.isfinite(rows[:, -1]), strict=True):
            level, lag = level + _INTO_LEVEL[:, None] * lag, _PHI[:, None] * lag
            p_level = p_level + _INTO_LEVEL * (2 * p_both + p_lag) + _WALK
            p_both, p_lag = (p_both + _INTO_LEVEL * p_lag) * _PHI, p_lag * _PHI**2 + _SHOCK
            if is_known:
                to_level, to_lag = p_level + _INTO_VALUE * p_both, p_both + _INTO_VALUE * p_lag
                variance = to_level + _INTO_VALUE * to_lag + _NOISE
                innovation = row - level - _INTO_VALUE[:, None] * lag
                gain_level, gain_lag = to_level / variance, to_lag / variance
                level = level + gain_level[:, None] * innovation
                lag = lag + gain_lag[:, None] * innovation
                p_level, p_both = p_level - gain_level * to_level, p_both - gain_level * to_lag
                p_lag = p_lag - gain_lag * to_lag
                innovations.append(innovation)
                variances.append(variance)
        self._state = (level, lag, p_level, p_both, p_lag)
        whitened = (np.array(innovations) / np.sqrt(variances)[:, :, None]).transpose(1, 0, 2)
        return whitened.transpose(0, 2, 1) @ whitened, np.log(variances).sum(0)

    def predict(self, chosen: NDArray[np.bool_], prior: Array | float = 1.0) -> Prediction:
        """Predict the mean of the chosen future points. `prior` weighs the grid's points."""
        level, lag, p_level, p_both, p_lag = self._state
        weights = chosen / chosen.sum()
        # How much of a shock at each future step ends up in that mean.
        remaining = np.cumsum(weights[::-1])
        walk_part = (remaining**2).sum()
        decay, lag_part = np.zeros_like(_PHI), np.zeros_like(_PHI)
        for weight, from_here_on in zip(weights[::-1], remaining, strict=True):
            carried = decay + _INTO_VALUE * weight
            lag_part += carried**2
            decay = carried * _PHI + _INTO_LEVEL * from_here_on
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
        shares = (self._weights * prior).ravel()
        shares /= shares.sum()
        kept = shares > _NEGLIGIBLE
        return Prediction(shares[kept], centres[kept], deviations[kept], freedoms[kept])

    def path(self) -> tuple[Array, Array]:
        """Return the mean and the deviation of each future point, for a plot."""
        level, lag, p_level, p_both, p_lag = self._state
        steps = np.arange(len(self._future) + 1)[:, None]
        # How much of the lag is in the value after each number of steps.
        carried = _INTO_VALUE * _PHI**steps + _INTO_LEVEL * (1 - _PHI**steps) / (1 - _PHI)
        shocks, carried, steps = np.cumsum(carried**2, axis=0)[:-1], carried[1:], steps[1:]
        spread = p_level + 2 * carried * p_both + carried**2 * p_lag
        spread += _WALK * steps + _SHOCK * shocks + _NOISE
        mean, square = np.zeros((2, len(steps)))
        for weights, (choice, _, slopes, residual, freedom) in zip(
            self._weights, self._fits, strict=True
        ):
            own_level, own_lag = (s[:, -1] - (s[:, choice] * slopes).sum(1) for s in (level, lag))
            centres = self._future[:, choice] @ slopes.T + own_level + own_lag * carried
            variances = spread * residual / freedom
            mean += centres @ weights
            square += (centres**2 + variances) @ weights
        return mean, np.sqrt(np.maximum(square - mean**2, 0))
