"""Compare how often a request calls each operation with how often it usually does."""

from collections import Counter
from typing import NamedTuple

from meshsleuth.contracts.metrics.latencies import quantile
from meshsleuth.diagnoser.counts.histograms import (
    ANY_OPERATION,
    EACH_REQUEST,
    CallCount,
    Histogram,
)
from meshsleuth.diagnoser.counts.likelihood import rise_ratio

_MORE_CALLS, _FACTOR = 4, 3
"""One call that becomes five is the least that is commonly called an N+1."""
_USUAL_SHARE = 0.95
"""A guessed link gives a request another's calls now and then, so the very most is no guide."""


class MoreCalls(NamedTuple):
    service: str
    operation: str
    least: int
    """From this many calls on, a request is unusual."""
    log_likelihood_ratio: float

    def is_shown_by(self, count: CallCount) -> bool:
        return count[:2] == (self.service, self.operation) and count[2] >= self.least


def calls_per_request(counts: Histogram, service: str, operation: str) -> Histogram:
    made = Counter(
        {n: times for (*callee, n), times in counts.items() if callee == [service, operation]}
    )
    return made + Counter({0: counts[EACH_REQUEST] - made.total()})


def more_calls(recent: Histogram, usual: Histogram) -> list[MoreCalls]:
    """Return the callees that some requests call far more often than usual, the clearest first."""
    found = []
    for service, operation in {count[:2] for count in recent if count[2] > _MORE_CALLS}:
        if operation == ANY_OPERATION:
            continue
        most = _most(usual, service, operation)
        least = max(most + _MORE_CALLS, most * _FACTOR)
        # If only its name has changed, the service gets no more calls than it did.
        in_all = quantile(calls_per_request(usual, service, ANY_OPERATION), 0.5) or 0
        ratio = min(
            _rise(recent, usual, service, operation, least),
            _rise(recent, usual, service, ANY_OPERATION, in_all + _MORE_CALLS),
        )
        if ratio > 0:
            found.append(MoreCalls(service, operation, least, ratio))
    return sorted(found, key=lambda one: (-one.log_likelihood_ratio, one))


def call_count_departure(recent: Histogram, usual: Histogram) -> float:
    return max((one.log_likelihood_ratio for one in more_calls(recent, usual)), default=0.0)


def _most(usual: Histogram, service: str, operation: str) -> int:
    return quantile(calls_per_request(usual, service, operation), _USUAL_SHARE) or 0


def _rise(recent: Histogram, usual: Histogram, service: str, operation: str, least: int) -> float:
    now, before = (
        sum(times for n, times in calls_per_request(side, service, operation).items() if n >= least)
        for side in (recent, usual)
    )
    return rise_ratio(now, recent[EACH_REQUEST], before, usual[EACH_REQUEST])
