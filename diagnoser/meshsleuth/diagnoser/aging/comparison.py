"""Compare a candidate with good builds.

The verdict comes from slopes, since a build that is only bigger, or whose cache fills and then
stays level, does not age. The paper's D, a difference of final values, is reported beside it.

That no leak was seen is not enough for `no_aging`: the runs must also rule out a leak that matters.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import bdtr, stdtrit

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.run_files import RunFile, ServiceTrace
from meshsleuth.diagnoser.aging.growth import Array, Curve, curve_of, duration_s, served
from meshsleuth.diagnoser.aging.result import Aging, Row, Verdict
from meshsleuth.diagnoser.aging.thresholds import Sizes, sizes_of

MIN_RUNS, MIN_POINTS, MIN_REQUESTS = 2, 5, 50
"""The least that gives a spread among runs, a slope, and an axis of requests."""
_CONFIDENCE, _POWER = 0.99, 0.8
"""Stricter than the usual 95%, since every metric of every service is tested. The usual power."""
_RULED_OUT = 0.95
"""The confidence with which a level stretch must speak against a leak that matters."""
_WARM_UP, _TAIL, _KEPT_SHARE = 0.25, 0.75, 0.5
"""Shares of a run, and of the excess. Check a change with `benchmarks/aging_builds.py`."""
_MIN_CORRELATION = 0.9
"""The differential method's own filter. It decides no verdict."""
_LENGTH_MARGIN = 2
"""On the run length that we ask for. The spread among three runs of each build is only an
estimate, and that of the next recording is under twice as large 19 times in 20."""


class _Excess(NamedTuple):
    """How much steeper the candidate is than the good builds."""

    slope: float
    error: float
    freedom: int

    def margin(self, confidence: float) -> float:
        return float(stdtrit(self.freedom, confidence)) * self.error


def compare(candidate: RunFile, good: Sequence[RunFile], service: str | None = None) -> Aging:
    if len(good) < 2:
        raise UserError("good: two good builds are needed, to see how much builds differ anyway.")
    return compare_growth(candidate, good, service)


def compare_growth(
    candidate: RunFile, good: Sequence[RunFile], service: str | None = None
) -> Aging:
    """With one good build, the rows lack the differential method's figures."""
    builds = [candidate, *good]
    names = sorted({name for run in candidate.runs for name in run.services})
    if service and service not in names:
        raise UserError(
            f"service: {candidate.build} has no {service!r}. It has: {', '.join(names)}."
        )
    rows, warnings = [], []
    if len({run.workload for build in builds for run in build.runs} - {None}) > 1:
        warnings.append("The runs had different workloads, so a difference may not be the build's.")
    unrecorded = {name for build in good for run in build.runs for name in run.services} - {*names}
    if unrecorded and not service:
        warnings.append(f"{candidate.build} has no runs of {', '.join(sorted(unrecorded))}.")
    for name in [service] if service else names:
        traces = [[run.services[name] for run in b.runs if name in run.services] for b in builds]
        if any(len({trace.image for trace in runs}) > 1 for runs in traces):
            warnings.append(f"One build's runs of {name} used different images.")
        totals = [served(trace) for runs in traces for trace in runs]
        if max(totals) > max(2 * min(totals), MIN_REQUESTS):
            warnings.append(
                f"The workloads differ: {name} served "
                f"from {min(totals):,.0f} to {max(totals):,.0f} requests."
            )
        for metric in {metric: None for trace in traces[0] for metric in trace.metrics}:
            having = [[trace for trace in runs if metric in trace.metrics] for runs in traces]
            if all(having):
                rows.append(_row(name, metric, having))
            elif _is_level(name, metric, having[0]):
                warnings.append(f"A good build lacks {metric} of {name}, so it is not compared.")
            else:
                why = "It may grow, and a good build lacks it. Record the good builds with it."
                rows.append(Row(name, metric, "no_data", why))
    result = Aging(_verdict(rows), candidate.build, [build.build for build in good], rows, warnings)
    _summarise(result)
    return result


def _is_level(service: str, metric: str, traces: list[ServiceTrace]) -> bool:
    """Say whether a metric has no leak even against builds in which it never moves."""
    flat = [t.model_copy(update={metric: [0.0] * len(t.metrics[metric])}) for t in traces]
    row = _row(service, metric, [traces, flat, flat])
    return row.verdict == "no_aging" or not row.can_block


def _verdict(rows: list[Row]) -> Verdict:
    verdicts = {row.verdict for row in rows if row.verdict != "no_data" or row.can_block}
    order: tuple[Verdict, ...] = ("aging", "no_data", "no_aging")
    return next((one for one in order if one in verdicts), "no_data")


def _summarise(result: Aging) -> None:
    def names(rows: list[Row]) -> str:
        return ", ".join(f"{row.service} {row.metric}" for row in rows)

    undecided = [row for row in result.rows if row.verdict == "no_data"]
    good = " and ".join(result.good)
    if result.verdict == "aging":
        aging = [row for row in result.rows if row.verdict == "aging"]
        result.summary = f"{result.candidate} grows faster than {good} in {names(aging)}."
    elif result.verdict == "no_aging":
        result.summary = f"{result.candidate} ages no faster than {good}."
        if undecided:
            result.summary += f" Too noisy to judge, and left out: {names(undecided)}."
    else:
        result.summary = f"These runs cannot tell whether {result.candidate} ages."
        blocking = [row for row in undecided if row.can_block] or undecided
        worst = max(
            blocking, key=lambda r: (r.needed_seconds or 0, r.needed_requests or 0), default=None
        )
        if worst:
            result.needed_seconds = worst.needed_seconds
            result.summary += f" {names([worst])}: {worst.why}"


def _row(service: str, metric: str, traces: list[list[ServiceTrace]]) -> Row:
    by_requests = all(served(trace) >= MIN_REQUESTS for runs in traces for trace in runs)
    curves = [[curve_of(trace, metric, by_requests) for trace in runs] for runs in traces]
    fewest = min(len(curve.values) for runs in curves for curve in runs)
    curves = [[curve for curve in runs if len(curve.values) >= MIN_POINTS] for runs in curves]
    end = min((curve.progress[-1] for runs in curves for curve in runs), default=0)
    # Every run is judged over the same stretch, give or take a tenth.
    curves = [[curve.until(1.1 * end) for curve in runs] for runs in curves]
    curves = [[curve for curve in runs if len(curve.values) >= MIN_POINTS // 2] for runs in curves]
    if min(map(len, curves)) < MIN_RUNS:
        why = (
            f"Each build needs {MIN_RUNS} runs of {MIN_POINTS} samples under load. "
            f"The fewest here are {min(map(len, traces))} runs and {fewest} samples."
        )
        return Row(service, metric, "no_data", why)
    row = Row(service, metric, "no_aging", "")
    excess = _judge(row, curves, end, by_requests, [trace for runs in traces for trace in runs])
    _add_differences(row, [np.array([curve.aligned(end) for curve in runs]) for runs in curves])
    last = traces[0][-1]
    if (
        row.verdict == "aging"
        and metric in ("rss_bytes", "memory_bytes")
        and last.memory_limit_bytes
    ):
        left = max(0.0, last.memory_limit_bytes - row.traces[0][-1]) / excess
        if by_requests:
            row.requests_until_full = left
            seconds = last.seconds[-1] - last.seconds[0] if last.seconds else 0
            row.seconds_until_full = left * seconds / served(last) or None
        else:
            row.seconds_until_full = left
    return row


def _judge(
    row: Row, curves: list[list[Curve]], end: float, by_requests: bool, traces: list[ServiceTrace]
) -> float:
    """Set the verdict and its figures. Return the excess slope."""
    sizes = sizes_of(row.metric, float(np.mean([curve.values.mean() for curve in curves[0]])))
    length = (1 - _WARM_UP) * end
    pace = sum(map(served, traces)) / (sum(map(duration_s, traces)) or 1)
    floor, matters = sizes.floor(by_requests, length), sizes.matters(by_requests, length, pace)
    excess, tail = _excesses(curves, sizes)
    detectable = max(floor, excess.margin(_CONFIDENCE) + excess.margin(_POWER))
    if by_requests:
        row.excess_per_request, row.detectable_per_request = excess.slope, detectable
        row.matters_per_request = matters
    else:
        row.excess_per_s, row.detectable_per_s = excess.slope, detectable
        row.matters_per_s = matters
    if excess.slope < floor or excess.slope <= excess.margin(_CONFIDENCE):
        row.why = "It grows no faster than the good builds, as far as these runs can show."
        doubt = "The runs are too short or too noisy to show a leak that matters."
        seen, not_ruled_out = excess.slope, detectable
    elif tail.slope < _KEPT_SHARE * excess.slope:
        row.why = "It grows faster at first and then levels off, as a cache does."
        doubt = "It grows faster at first, and the runs end before it has clearly levelled off."
        seen, not_ruled_out = tail.slope, tail.slope + tail.margin(_RULED_OUT)
    else:
        row.verdict, row.why = "aging", "It grows faster than the good builds, to the end."
        return excess.slope
    is_too_still = sizes.is_count and seen < matters and _changes_too_rarely(curves[0], matters)
    if not_ruled_out > matters and not is_too_still:
        row.verdict, row.why = "no_data", doubt
        row.can_block = sizes.matters_per_day is not None
        # The same noise in a run twice as long makes half the slope. Where the size that matters
        # is a growth in a whole run, only the number of samples helps, by its square root.
        longer = (not_ruled_out / matters) ** (1 if row.can_block else 2)
        _ask_for_longer_runs(row, traces, longer, by_requests)
    return excess.slope


def _excesses(curves: list[list[Curve]], sizes: Sizes) -> tuple[_Excess, _Excess]:
    """Return the excess after the warm-up, and the excess towards the end of the runs."""
    if sizes.is_count:
        slopes = [[curve.count_slope(_WARM_UP) for curve in runs] for runs in curves]
        # A count that leaks slowly may not step at all in the last quarter.
        tails = [[curve.count_slope(0.5) for curve in runs] for runs in curves]
    else:
        slopes = [[curve.after(_WARM_UP).sen_slope() for curve in runs] for runs in curves]
        tails = [[curve.after(_TAIL).net_slope() for curve in runs] for runs in curves]
    medians, means = [np.median(runs) for runs in slopes], [np.mean(runs) for runs in tails]
    return (
        _Excess(float(medians[0] - max(medians[1:])), *_error(slopes)),
        _Excess(float(means[0] - np.mean(means[1:])), *_error(tails)),
    )


def _error(slopes: list[list[float]]) -> tuple[float, int]:
    """The spread among the good builds' runs, and the candidate's own, and their pooled freedom."""
    ours, theirs = slopes[0], [one for runs in slopes[1:] for one in runs]
    error = math.sqrt(np.var(ours, ddof=1) / len(ours) + np.var(theirs, ddof=1) / len(theirs))
    return error, len(ours) + len(theirs) - 2


def _changes_too_rarely(curves: list[Curve], leak: float) -> bool:
    """Say whether a count stands still more often than it could under this leak.

    A connection pool grows or shrinks by ten at once, which makes the slopes of short runs differ
    widely. Between those steps the count stands still, and a leaking count would not.
    """
    settled = [curve.after(_WARM_UP) for curve in curves]
    steps = np.concatenate([np.diff(curve.progress) for curve in settled])
    changes = sum(np.count_nonzero(np.diff(curve.values)) for curve in settled)
    chance_of_change = np.mean(1 - np.exp(-leak * steps))
    return bool(bdtr(changes, len(steps), chance_of_change) < 1 - _RULED_OUT)


def _ask_for_longer_runs(
    row: Row, traces: list[ServiceTrace], factor: float, by_requests: bool
) -> None:
    def longer(length: float) -> int:
        """Round up to two significant digits."""
        needed = max(1, math.ceil(length * factor * _LENGTH_MARGIN))
        step: int = 10 ** max(0, len(str(needed)) - 2)
        return -(-needed // step) * step

    lengths = []
    if not by_requests or all(trace.seconds for trace in traces):
        row.needed_seconds = longer(min(filter(None, map(duration_s, traces)), default=1))
        lengths.append(f"{row.needed_seconds:,} s")
    if by_requests:
        row.needed_requests = longer(min(map(served, traces)))
        lengths.append(f"{row.needed_requests:,} requests to {row.service}")
    row.why += f" Record each build again, with runs of at least {', or '.join(lengths)}."


def _add_differences(row: Row, builds: list[Array]) -> None:
    """Each array has a row for each run, aligned on progress."""
    means = [runs.mean(axis=0) for runs in builds]
    row.traces = [mean.tolist() for mean in means]
    if len(builds) < 3:
        return
    if np.ptp(means[1]) and np.ptp(means[2]):
        row.correlation = float(np.corrcoef(means[1], means[2])[0, 1])

    def differences(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
        # D divides by the first value. Where that is zero, the other stands in.
        return [abs(a - b) / (abs(a) or abs(b) or 1) for a, b in product(ours, theirs)]

    pairs = ((0, 1), (0, 2), (1, 2))
    row.d_pairs = [differences(*(builds[n][:, -1].tolist() for n in pair)) for pair in pairs]
    first, second, row.d_good = (differences(*([row.traces[n][-1]] for n in p))[0] for p in pairs)
    row.d_candidate = (first + second) / 2
    # A constant trace has no correlation, and is the clearest signal, so it passes the filter.
    if row.correlation is not None and row.correlation < _MIN_CORRELATION:
        row.d_rule = "filtered"
    else:
        apart = min(np.quantile(d, 0.25) for d in row.d_pairs[:2]) > max(row.d_pairs[2])
        row.d_rule = "aging" if apart else "no_aging"
