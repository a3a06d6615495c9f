"""Say whether a series changed at a given point, and by how much."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri_exp

from meshsleuth.contracts.errors import UserError
from meshsleuth.diagnoser.impact import preparation
from meshsleuth.diagnoser.impact.model import Array, Model, Prediction
from meshsleuth.diagnoser.impact.result import ALPHA, MAX_CONTROLS, MAX_POINTS, Analysis, Impact

MIN_BEFORE, MIN_AFTER = 10, 3
_PAST_USED = 3000
_SMALLEST_DEVIATION = 0.01
"""Of the prediction. Real systems drift by this much for no reason that a past can show."""
_BLOCKS = 4
_MIN_BURST = 3
_BURST_HEIGHT = 3.0
"""In units of the furthest that the past ever strayed."""

type Values = Sequence[float | None]


def analyse(values: Values, start_index: int, controls: Sequence[Values] = ()) -> Analysis:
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
        analysis = _after_varying(past, future, helpers, start_index)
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
    departures, total = int((seen != constant).sum()), len(seen) + int(np.isfinite(past).sum())
    log_chance = sum(math.log((len(seen) - k) / (total - k)) for k in range(departures))
    surprise = max(-float(ndtri_exp(min(log_chance, math.log(0.5)))), 0.1)
    effect = float((seen - constant).mean())
    deviation = max(abs(effect) / surprise, _SMALLEST_DEVIATION * abs(constant), 1e-300)
    prediction = Prediction(*np.array([[1], [constant], [deviation], [np.inf]]))
    impact = _judge(constant + effect, prediction)
    note = "The values before the start are constant, so an exact test was used."
    return Analysis(replace(impact, notes=[note]), [(constant,) * 3] * len(future))


def _after_varying(past: Array, future: Array, controls: list[Array], start_index: int) -> Analysis:
    calm_past, calm_future = preparation.without_usual_spikes(past, future)
    notes = [] if calm_past is past else ["Lone spikes come before and after, and were flattened."]
    centre, unit = float(np.nanmean(calm_past)), float(np.nanstd(calm_past) or np.nanstd(past))
    scaled = (calm_past - centre) / unit
    regressors, choices = _regressors(scaled, len(future), controls)
    model = Model(scaled, regressors, choices)

    def judge(values: Array, chosen: np.ndarray, tries: float = 1) -> Impact:
        raw = model.predict(chosen)
        unscaled = replace(
            raw, centres=raw.centres * unit + centre, deviations=raw.deviations * unit
        )
        least = _SMALLEST_DEVIATION * abs(unscaled.mean)
        prediction = unscaled.widened(_excess_variance(calm_past, values[chosen]), least)
        return _judge(float(values[chosen].mean()), prediction, tries)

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
    mean, deviation = model.path()
    path = np.column_stack([mean - 1.96 * deviation, mean, mean + 1.96 * deviation]) * unit + centre
    return Analysis(replace(impact, notes=notes), [tuple(row) for row in path.tolist()])


def _regressors(past: Array, horizon: int, controls: list[Array]) -> tuple[Array, list[list[int]]]:
    """Return the columns, and the sets of them to weigh against each other."""
    times = np.arange(len(past) + horizon)
    columns = [np.ones(len(times)), times / len(past)]
    room = int(np.isfinite(past).sum()) // 3 - len(columns)
    for control in controls[:room]:
        known = np.isfinite(control)
        filled = np.interp(times, times[known], control[known]) if known.any() else 0.0 * times
        if unit := filled[: len(past)].std():
            columns.append((filled - filled[: len(past)].mean()) / unit)
    plain = np.column_stack(columns)
    cycles = preparation.seasons(past, plain)
    always, first = [0, *range(2, len(columns))], len(columns)
    harmonics = [list(range(first, first + n)) for n in range(0, cycles.shape[1] + 1, 2)]
    choices = [always + drift + season for drift in ([], [1]) for season in harmonics]
    return np.column_stack([plain, cycles]), [
        c for c in choices if len(c) < np.isfinite(past).sum() / 2
    ]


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
    stretches = []
    for side in (future > middle + reach, future < middle - reach):
        edges = np.flatnonzero(np.diff(side, prepend=False, append=False))
        stretches += list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
    start, end = max(stretches, key=lambda stretch: stretch[1] - stretch[0], default=(0, 0))
    return (start, end) if end - start >= _MIN_BURST else None


def _judge(observed: float, prediction: Prediction, tries: float = 1) -> Impact:
    """The p-value and the interval come from one distribution, so they always agree."""
    p_value = min(1.0, 2 * tries * min(prediction.below(observed), prediction.above(observed)))
    low, high = (prediction.quantile(q) for q in (ALPHA / 2 / tries, 1 - ALPHA / 2 / tries))
    predicted = prediction.mean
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
