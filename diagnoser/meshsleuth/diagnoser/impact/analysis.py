"""Say whether a series changed at a given point, and by how much."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri_exp

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.impact import Impact
from meshsleuth.diagnoser.impact import preparation
from meshsleuth.diagnoser.impact.forecasts import Forecast, ModelForecast, SparseForecast, is_sparse
from meshsleuth.diagnoser.impact.model import Array, Prediction
from meshsleuth.diagnoser.impact.result import ALPHA, MAX_CONTROLS, MAX_POINTS, Analysis

MIN_BEFORE, MIN_AFTER = 10, 3
"""The least with which the model can be fitted and an interval given."""
WIDENING = 1.2
"""A factor on the model's deviation, for what real series do and the model does not describe.

It is the one calibrated constant. `benchmarks/impact_accuracy.py` finds it, and tests it on
sources that the calibration did not see.
"""
_PAST_USED = 3000
"""Bounds the time of a fit."""
_SMALLEST_DEVIATION = 0.01
"""Of the prediction. Real systems drift by this much for no reason that a past can show."""
_BLOCKS = 4
_MIN_BURST = 3
"""Check a change to these, or to those of `preparation`, with `benchmarks/impact_accuracy.py`."""
_BURST_HEIGHT = 3.0
"""In units of the furthest that the past ever strayed."""

type Values = Sequence[float | None]


def analyse(
    values: Values, start_index: int, controls: Sequence[Values] = (), widening: float = WIDENING
) -> Analysis:
    _check(values, start_index, controls)
    series = np.array(values, dtype=float)
    before, after = (int(np.isfinite(part).sum()) for part in np.split(series, [start_index]))
    if before < MIN_BEFORE or after < MIN_AFTER:
        note = (
            f"It needs {MIN_BEFORE} values before the start and {MIN_AFTER} from it on, "
            f"and has {before} and {after}."
        )
        return Analysis(Impact("no_data", notes=[note]), [])
    notes = []
    known = np.flatnonzero(np.isfinite(series[:start_index]))
    first = int(known[-_PAST_USED:][0])
    warm_up = preparation.warm_up_length(series[first:start_index])
    if warm_up and (known >= first + warm_up).sum() >= MIN_BEFORE:
        notes.append(f"The first {warm_up} values were left out as warm-up.")
        first += warm_up
    past, future = series[first:start_index], series[start_index:]
    if np.nanmin(past) == np.nanmax(past):
        analysis = _after_constant(past, future)
    else:
        helpers = [np.array(control, dtype=float)[first:] for control in controls]
        analysis = _after_varying(past, future, helpers, start_index, widening)
    return replace(analysis, impact=replace(analysis.impact, notes=notes + analysis.impact.notes))


def _check(values: Values, start_index: int, controls: Sequence[Values]) -> None:
    if len(values) > MAX_POINTS or len(controls) > MAX_CONTROLS:
        raise UserError(
            f"values: the limits are {MAX_POINTS:,} values and {MAX_CONTROLS} controls. Send fewer."
        )
    if not 0 <= start_index <= len(values):
        raise UserError(f"start_index: should be from 0 to {len(values)}, the number of values.")
    for number, control in enumerate(controls):
        if len(control) != len(values):
            raise UserError(f"controls[{number}]: should have {len(values)} values, like `values`.")


def _after_constant(past: Array, future: Array) -> Analysis:
    """With no variance to go by, ask how likely it is that all departures come after the start."""
    constant, seen = float(np.nanmax(past)), future[np.isfinite(future)]
    total = len(seen) + int(np.isfinite(past).sum())
    # Kish's effective number, so that one spike and its small tail count as about one departure.
    sizes = np.abs(seen - constant) / (np.abs(seen - constant).max() or 1)
    departures = float(sizes.sum() ** 2 / (sizes @ sizes or 1))
    log_chance = _log_arrangements(len(seen), departures) - _log_arrangements(total, departures)
    z_score = max(-float(ndtri_exp(min(log_chance, math.log(0.5)))), 0.1)
    effect = float((seen - constant).mean())
    deviation = max(abs(effect) / z_score, _SMALLEST_DEVIATION * abs(constant), 1e-300)
    prediction = Prediction(*np.array([[1], [constant], [deviation], [np.inf]]))
    impact = _judge(constant + effect, prediction)
    note = "The values before the start are constant, so an exact test was used."
    return Analysis(replace(impact, notes=[note]), [(constant,) * 3] * len(future))


def _log_arrangements(places: int, things: float) -> float:
    return math.lgamma(places + 1) - math.lgamma(places - things + 1)


def _after_varying(
    past: Array, future: Array, controls: list[Array], start_index: int, widening: float
) -> Analysis:
    calm_past, calm_future = preparation.without_usual_spikes(past, future)
    notes = [] if calm_past is past else ["Lone spikes come before and after, and were flattened."]
    forecast: Forecast
    if not controls and is_sparse(calm_past):
        forecast = SparseForecast(calm_past, calm_future)
        notes.append("The values before the start are nearly constant, so no trend was fitted.")
    else:
        forecast = ModelForecast(calm_past, calm_future, controls)

    floor = 0 if np.nanmin(past) >= 0 and np.nanmin(future) >= 0 else -math.inf

    def judge(values: Array, chosen: np.ndarray, tries: float = 1) -> Impact:
        prediction = forecast.predict(chosen)
        least = _SMALLEST_DEVIATION * abs(prediction.mean)
        prediction = prediction.widened(
            widening, _excess_variance(calm_past, values[chosen]), least
        )
        return _judge(float(values[chosen].mean()), prediction, tries, floor)

    impact = judge(calm_future, np.isfinite(future))
    if impact.verdict == "no_impact" and (burst := _burst(past, future)):
        inside = np.zeros(len(future), dtype=bool)
        inside[burst[0] : burst[1]] = True
        # It was picked from among all the stretches of its length, which its p-value pays for.
        short = judge(future, inside, len(future) / inside.sum())
        if short.verdict == "impact":
            impact = replace(short, burst=(start_index + burst[0], start_index + burst[1] - 1))
            notes.append(
                f"The effect is a burst of {inside.sum()} values, which the figures describe."
            )
    mean, deviation = forecast.path()
    path = np.column_stack([mean - 1.96 * deviation, mean, mean + 1.96 * deviation])
    return Analysis(replace(impact, notes=notes), [tuple(row) for row in path.tolist()])


def _excess_variance(past: Array, future: Array) -> float:
    """A future that swings more than the past did has a less certain mean.

    The swings are measured between blocks, since those that last are the ones that move a mean.
    """
    past = past[np.isfinite(past)]
    size = max(1, min(len(past), len(future)) // _BLOCKS)

    def swing(values: Array) -> float:
        return float(np.var(values[: len(values) // size * size].reshape(-1, size).mean(1), ddof=1))

    return max(0.0, swing(future) - swing(past)) * size / len(future)


def _burst(past: Array, future: Array) -> tuple[int, int] | None:
    """Return the longest stretch that lies far beyond anything in the past, on one side."""
    middle = np.nanmedian(past)
    reach = _BURST_HEIGHT * np.nanmax(np.abs(past - middle))
    ranges = []
    for side in (future > middle + reach, future < middle - reach):
        edges = np.flatnonzero(np.diff(side, prepend=False, append=False))
        ranges += list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
    # A series that has spikes will sooner or later have a higher one. That is no burst, unless it
    # comes right at the start.
    has_spikes = preparation.spikes(past).any()
    bursts = [
        (start, end)
        for start, end in ranges
        if end - start >= _MIN_BURST
        and (not has_spikes or end - start > preparation.LONGEST_SPIKE or start < _MIN_BURST)
    ]
    return max(bursts, key=lambda burst: burst[1] - burst[0], default=None)


def _judge(
    observed: float, prediction: Prediction, tries: float = 1, floor: float = -math.inf
) -> Impact:
    """The p-value and the interval come from one distribution, so they always agree."""
    p_value = min(1.0, 2 * tries * min(prediction.below(observed), prediction.above(observed)))
    low, high = (prediction.quantile(q) for q in (ALPHA / 2 / tries, 1 - ALPHA / 2 / tries))
    # A falling trend, carried on, would predict a latency below zero.
    low, predicted, high = (max(floor, value) for value in (low, prediction.mean, high))
    relative, relative_interval = None, None
    if low * high > 0 and predicted:
        ends = sorted((observed - bound) / abs(bound) for bound in (low, high))
        relative, relative_interval = (observed - predicted) / abs(predicted), (ends[0], ends[1])
    return Impact(
        "impact" if p_value < ALPHA else "no_impact",
        p_value,
        relative,
        relative_interval,
        observed - predicted,
        (observed - high, observed - low),
        observed,
        predicted,
    )
