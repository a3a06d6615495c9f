"""Get a real series ready for the model: its warm-up, its spikes and its seasons."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from meshsleuth.diagnoser.impact.model import Array

_OUTLYING = 4.0
"""In usual distances from the running median. A judgement, not fitted."""
LONGEST_SPIKE = 4
"""The running median has this many values on each side, so it ignores a run up to this long."""
_MIN_CYCLES = 3
_HARMONICS = 3
"""Enough for a day's shape, with few enough terms to fit on three cycles."""


def warm_up_length(past: Array) -> int:
    """Return how many first points lie apart from all the rest, up to a third of them."""
    third = len(past) // 3
    settled = past[third:][np.isfinite(past[third:])]
    if len(settled) < 2:
        return 0
    margin = np.ptp(settled) / 2
    apart = ~((past >= settled.min() - margin) & (past <= settled.max() + margin))
    # A steady trend starts apart too, but by no more than the margin.
    length = int(np.argmin(apart))
    return min(2 * length, third) if np.isfinite(past[:length]).any() else 0


def without_usual_spikes(past: Array, future: Array) -> tuple[Array, Array]:
    """Flatten lone spikes if the past has them too, since one more or less would swing the mean.

    The future may lose only about the share that the past has, so more spikes are still an effect.
    """
    was_spike = spikes(past)
    share = float(np.mean(was_spike))
    if not share:
        return past, future
    calm_past, calm_future = _running_median(past), _running_median(future)
    # Many spikes would raise the future's own yardstick, and then only the past would lose its.
    growth = abs(np.nanmedian(future) / (np.nanmedian(past) or np.inf))
    usual = _usual_distance(past, calm_past) * max(1.0, growth)
    usual = min(usual, _usual_distance(future, calm_future) or np.inf)
    expected = share * len(future)
    allowed = int(np.ceil(expected + 3 * np.sqrt(expected * (1 + len(future) / len(past)))))
    is_spike = np.abs(future - calm_future) > _OUTLYING * usual
    if is_spike.sum() > allowed:
        return past, future
    return np.where(was_spike, calm_past, past), np.where(is_spike, calm_future, future)


def spikes(values: Array) -> NDArray[np.bool_]:
    """Mark the values that lie far from their neighbours."""
    medians = _running_median(values)
    return np.abs(values - medians) > _OUTLYING * (_usual_distance(values, medians) or np.inf)


def _running_median(values: Array) -> Array:
    known, medians = np.isfinite(values), values.copy()
    padded = np.pad(values[known], LONGEST_SPIKE, mode="symmetric")
    medians[known] = np.median(sliding_window_view(padded, 2 * LONGEST_SPIKE + 1), axis=1)
    return medians


def _usual_distance(values: Array, medians: Array) -> float:
    """A deviation that spikes do not inflate. Stepped values would make it zero, hence a floor."""
    deviation = np.nanquantile(np.abs(values - medians), 0.6) / 0.84
    return float(max(deviation, 0.01 * abs(np.nanmedian(values))))


def seasons(past: Array, regressors: Array) -> Array:
    """Return sinusoids for a cycle that the past shows three times, or no columns."""
    times, known = np.arange(len(regressors)), np.isfinite(past)
    design = regressors[: len(past)][known]
    rest = np.zeros_like(past)
    rest[known] = past[known] - design @ np.linalg.lstsq(design, past[known], rcond=None)[0]
    padded = 16 * len(past)
    power = np.abs(np.fft.rfft(rest, padded)) ** 2
    frequency = int(np.argmax(power)) / padded
    explained = 2 * power.max() / (known.sum() * (rest**2).sum() + 1e-300)
    # The strongest of many chance cycles explains about 2 ln(n) / n of white noise.
    if frequency * len(past) < _MIN_CYCLES - 0.1 or explained < 6 * np.log(len(past)) / len(past):
        return np.empty((len(times), 0))
    multiples = [k for k in range(1, _HARMONICS + 1) if k * frequency < 0.5]
    angles = 2 * np.pi * frequency * np.outer(times, multiples)
    return np.stack([np.sin(angles), np.cos(angles)], axis=2).reshape(len(times), -1)
