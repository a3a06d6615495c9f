"""Compare one series of times with its baseline.

A fault may slow every call a little or a few calls a lot, so several thresholds are tried. Each
is a margin above the usual median, because ten times 0.3 ms is nothing that a user would notice.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from meshsleuth.diagnoser.counts.histograms import (
    Histogram,
    bucket_ms,
    quantile_bucket,
    time_bucket,
)
from meshsleuth.diagnoser.counts.likelihood import log_likelihood_ratio, rise_ratio
from meshsleuth.diagnoser.counts.tallies import Slice, Tally

type Thresholds = Sequence[tuple[float, float, float]]
"""Each is a margin in ms, a factor, and the share of calls that pass both by mere noise."""

MIN_CALLS = 5
"""Low, because a trace file may hold only a handful of calls of an operation."""
_THRESHOLDS = ((20, 1.25, 0.03), (50, 1.5, 0.01), (100, 2, 0.002), (400, 4, 0.001))
_ALARM_RATIO, _ALARM_RATIO_OF_A_MINORITY = 12.0, 25.0
"""A pause slows all calls in flight at once, so a few slow calls say less than their number."""
_EPISODE_S, EPISODE_CALLS = 3, 10
"""A judgement: longer than a pause for garbage collection, and more than a few calls."""
_ALARM_FACTOR = 5.0
"""With enough calls any rise is significant, so slow calls must also be this much commoner."""
_SMOKE_TEST_CALLS, _WARM_UP_SHARE, _WARM_UP_MS = 50, 0.75, 150
"""Judgements: so few calls may all have been cache hits, and a miss may take this long."""


@dataclass(frozen=True)
class Slowdown:
    calls: int
    slow_calls: int
    above_bucket: int
    usual_ms: float
    slow_ms: float
    log_likelihood_ratio: float
    alarming: bool
    usual_share: float

    @property
    def added_ms(self) -> float:
        return self.slow_ms - self.usual_ms

    @property
    def extra_calls(self) -> float:
        return self.slow_calls - self.usual_share * self.calls

    @property
    def share(self) -> float:
        return self.slow_calls / self.calls


def slowdown(
    recent: Histogram, usual: Histogram, thresholds: Thresholds = _THRESHOLDS
) -> Slowdown | None:
    """Return the clearest rise in the share of slow calls, if there is any."""
    calls, usual_calls = recent.total(), usual.total()
    if usual_calls < MIN_CALLS:
        return None
    usual_ms = bucket_ms(quantile_bucket(usual, 0.5))
    if max(recent, default=0) <= slow_limit(usual, thresholds):
        return None
    found = []
    for margin_ms, factor, noise in thresholds:
        limit = _limit(usual_ms, margin_ms, factor)
        slow = _above(recent, limit)
        hits, usual_hits = slow.total(), _above(usual, limit).total()
        ratio = min(
            rise_ratio(hits, calls, usual_hits, usual_calls),
            log_likelihood_ratio(hits, calls, noise),
        )
        if ratio > 0:
            chance = max(noise, usual_hits / usual_calls)
            common = hits / calls >= min(_ALARM_FACTOR * chance, (1 + chance) / 2)
            slow_ms = bucket_ms(quantile_bucket(slow, 0.5))
            needed = _ALARM_RATIO if 2 * hits >= calls else _ALARM_RATIO_OF_A_MINORITY
            alarming = common and ratio >= needed
            found.append(
                Slowdown(
                    calls, hits, limit, usual_ms, slow_ms, ratio, alarming, usual_hits / usual_calls
                )
            )
    return max(found, key=lambda one: (one.alarming, one.log_likelihood_ratio), default=None)


def is_warm_up(found: Slowdown, learned: Histogram) -> bool:
    """Say whether the baseline is too young to know that some calls take a little longer."""
    is_mild = found.share < _WARM_UP_SHARE and found.added_ms < _WARM_UP_MS
    return is_mild and learned.total() < _SMOKE_TEST_CALLS


def slow_limit(usual: Histogram, thresholds: Thresholds = _THRESHOLDS) -> int:
    """Return the bucket above which a call is slow by the lowest threshold."""
    return _limit(bucket_ms(quantile_bucket(usual, 0.5)), *thresholds[0][:2])


def episode_limit(usual: Histogram, thresholds: Thresholds) -> int:
    """Where slow calls are common they come in runs, so a run of such calls says nothing."""
    return max(slow_limit(usual, thresholds), quantile_bucket(usual, 1 - 2 * thresholds[0][2]))


def slow_episode(
    times_in: Callable[[Tally], Mapping[int, int]],
    recent: Histogram,
    slices: Sequence[Slice],
    usual: Histogram,
    thresholds: Thresholds = _THRESHOLDS,
) -> tuple[Slowdown, tuple[float, float]] | None:
    """Find a stretch in which most calls were slow, which a long calm around it would hide."""
    if usual.total() < MIN_CALLS:
        return None
    limit = episode_limit(usual, thresholds)
    if _above(recent, limit).total() < EPISODE_CALLS:
        return None
    own = [(part, times) for part in slices if any((times := times_in(part.tally)).values())]
    most, lead, first, best = 0, 0, 0, own[:0]
    for place, (_, times) in enumerate(own):
        if lead <= 0:
            lead, first = 0, place
        lead += sum(n if bucket > limit else -n for bucket, n in times.items())
        if lead > most:
            most, best = lead, own[first : place + 1]
    if most < EPISODE_CALLS:
        return None
    start_s, end_s = best[0][0].start_s, best[-1][0].end_s
    if end_s - start_s < _EPISODE_S:
        return None
    found = slowdown(sum((Counter(times) for _, times in best), Counter()), usual, thresholds)
    # The best of many stretches needs more evidence than one that was named beforehand.
    is_clear = found and found.alarming and found.log_likelihood_ratio >= _ALARM_RATIO_OF_A_MINORITY
    if found and is_clear and found.usual_share <= thresholds[0][2]:
        return found, (start_s, end_s)
    return None


def _limit(usual_ms: float, margin_ms: float, factor: float) -> int:
    return time_bucket(max(usual_ms + margin_ms, usual_ms * factor))


def _above(histogram: Histogram, limit: int) -> Histogram:
    return Counter({bucket: n for bucket, n in histogram.items() if bucket > limit})
