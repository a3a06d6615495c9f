"""Learn what is usual, from the calls that raise no alarm.

Calls that show nothing new join the baseline at once. An unusual call opens a trial instead, which
takes in the calls that follow it. The trial joins if its unusual calls prove to be an ordinary few,
and is thrown away otherwise. So the baseline stands still for as long as a departure lasts.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from meshsleuth.diagnoser.baselines import log_lines
from meshsleuth.diagnoser.baselines.call_counts import call_count_departure
from meshsleuth.diagnoser.baselines.held_reads import HeldReads
from meshsleuth.diagnoser.baselines.response_fields import field_departure, responses_in
from meshsleuth.diagnoser.baselines.slowdowns import is_warm_up, slowdown
from meshsleuth.diagnoser.baselines.statuses import status_departure
from meshsleuth.diagnoser.baselines.workloads import is_explained_by_workload
from meshsleuth.diagnoser.counts.histograms import (
    CALLS,
    EACH_REQUEST,
    FIELDS,
    GAP,
    OWN,
    STATUS,
    WORKLOAD,
    Histogram,
    Profile,
    Series,
)
from meshsleuth.diagnoser.counts.logs import ERROR_RATES, LINES
from meshsleuth.diagnoser.counts.saturation import SATURATION_KINDS

_PENDING_CALLS = 100
_ORDINARY_RATIO = 3.0
"""Judgements: calls are learned a hundred at a time, and only if they are far from an alarm."""
_MAX_CALLS = 20_000
"""At this many, a series' counts are halved, so that old calls fade."""
_MAX_VALUES = 600
"""Only bounds memory."""
_JOINING = "joining"


class _Test(NamedTuple):
    departure: Callable[[Histogram, Histogram], float]
    """The log-likelihood ratio of recent values against usual ones. Zero if nothing is unusual."""
    calls_in: Callable[[Histogram], int] = Counter.total
    accepted_after_s: float = math.inf
    """A departure that has lasted this long with no failure becomes the new usual."""


def _time_departure(recent: Histogram, usual: Histogram) -> float:
    found = slowdown(recent, usual)
    return found.log_likelihood_ratio if found and not is_warm_up(found, usual) else 0.0


_TESTS = {
    OWN: _Test(_time_departure),
    GAP: _Test(_time_departure),
    STATUS: _Test(status_departure),
    CALLS: _Test(call_count_departure, lambda counts: counts[EACH_REQUEST]),
    FIELDS: _Test(field_departure, responses_in, accepted_after_s=600),
    LINES: _Test(log_lines.line_departure, log_lines.requests_in, accepted_after_s=600),
    ERROR_RATES: _Test(log_lines.error_departure, log_lines.exposure_in, accepted_after_s=600),
}
"""Any other kind is learned as it comes, from the times in which nothing fails."""


class Learner:
    def __init__(self) -> None:
        self._pending: Profile = {}
        self._held_reads = HeldReads()
        self._harmless_since_s: dict[Series, float] = {}
        self.started_anew: set[Series] = set()
        """The series whose old counts the last step has dropped."""

    def learn(
        self, baseline: Profile, recent: Profile, *, failures: bool, at_s: float = 0.0
    ) -> Profile:
        """Return the series of the baseline that change, given the next second or so."""
        self.started_anew = set()
        if failures:
            self._harmless_since_s.clear()
        changed, recent = {}, log_lines.with_calls(recent)
        for series, values in recent.items():
            if failures and series.kind == LINES and series not in baseline:
                continue  # Many a service logs only when a request fails.
            if series.kind in _TESTS:
                learned = self._try(series, baseline, recent, at_s)
            elif failures or series.kind in (WORKLOAD, *SATURATION_KINDS):
                continue  # A wrong value that fails some transactions also passes in others.
            else:
                learned = {series: values}
            for one, new in learned.items():
                usual = Counter() if one in self.started_anew else baseline.get(one, Counter())
                changed[one] = _bounded(usual + new, one)
        return changed

    def _try(self, series: Series, baseline: Profile, recent: Profile, at_s: float) -> Profile:
        """Return what is to join the baseline. Times join together with their workloads."""
        test, usual = _TESTS[series.kind], baseline.get(series, Counter())
        workload = series._replace(kind=WORKLOAD)
        parts = [series, workload] if series.kind == OWN and workload in recent else [series]
        trial = {one: self._pending.pop(one, Counter()) + recent[one] for one in parts}
        # A trial is judged with all its workloads, but those of a slow read do not join.
        joining = series._replace(kind=_JOINING)
        if workload in trial:
            trial[joining] = self._pending.pop(joining, Counter())
            trial[joining] += self._held_reads.sift(workload, baseline, recent)
        if ratio := test.departure(trial[series], usual):
            if test.calls_in(trial[series]) < min(_PENDING_CALLS, test.calls_in(usual)):
                self._pending |= trial
                return {}
            is_more_work = workload in trial and is_explained_by_workload(
                trial[workload], baseline.get(workload, Counter()), _ORDINARY_RATIO
            )
            if ratio >= _ORDINARY_RATIO and not is_more_work:
                if at_s - self._harmless_since_s.setdefault(series, at_s) < test.accepted_after_s:
                    return {}
                self.started_anew.add(series)
        self._harmless_since_s.pop(series, None)
        if workload in trial:
            trial[workload] = trial.pop(joining)
        return trial


def _bounded(values: Histogram, series: Series) -> Histogram:
    kept = values.most_common(_MAX_VALUES)
    calls = _TESTS[series.kind].calls_in(values) if series.kind in _TESTS else values.total()
    divisor = 2 if calls > _MAX_CALLS else 1
    return +Counter({value: count // divisor for value, count in kept})
