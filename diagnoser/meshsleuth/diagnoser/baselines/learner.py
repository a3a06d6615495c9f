"""Learn what is usual, from the calls that raise no alarm.

Times that show nothing slow join the baseline at once. A slow call opens a trial instead, which
takes in the calls that follow it. The trial joins if its slow calls prove to be an ordinary tail,
and is thrown away otherwise. So the usual times stand still for as long as a slowdown lasts.
"""

from collections import Counter

from meshsleuth.diagnoser.baselines.slowdowns import slowdown
from meshsleuth.diagnoser.counts.histograms import TIMES, Histogram, Profile, Series

_PENDING_CALLS = 100
_ORDINARY_RATIO = 3.0
"""Judgements: calls are learned a hundred at a time, and only if they are far from an alarm."""
_MAX_CALLS = 20_000
"""At this many, a series' counts are halved, so that old calls fade."""
_MAX_VALUES = 300
"""Only bounds memory."""


class Learner:
    def __init__(self) -> None:
        self._pending: Profile = {}

    def learn(self, baseline: Profile, recent: Profile, *, failures: bool) -> Profile:
        """Return the series of the baseline that change, given the next second or so."""
        changed = {}
        for series, values in recent.items():
            usual = baseline.get(series, Counter())
            if series.kind in TIMES:
                values = self._ordinary(series, values, usual)
            elif failures:
                continue  # A wrong value that fails some transactions also passes in others.
            if values:
                changed[series] = _bounded(usual + values)
        return changed

    def _ordinary(self, series: Series, times: Histogram, usual: Histogram) -> Histogram:
        pending = self._pending.pop(series, Counter()) + times
        if (found := slowdown(pending, usual)) is None:
            return pending
        if pending.total() < min(_PENDING_CALLS, usual.total()):
            self._pending[series] = pending
            return Counter()
        return pending if found.log_likelihood_ratio < _ORDINARY_RATIO else Counter()


def _bounded(values: Histogram) -> Histogram:
    kept = values.most_common(_MAX_VALUES)
    divisor = 2 if values.total() > _MAX_CALLS else 1
    return +Counter({value: count // divisor for value, count in kept})
