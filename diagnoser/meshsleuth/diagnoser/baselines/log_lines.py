"""Compare what a service logs with what it usually logs.

Users change what they ask for, and that alone makes a line some times commoner or rarer. So each
test asks whether a count is beyond even that, which leaves what is new, gone or far commoner.
"""

from collections import Counter
from typing import NamedTuple

from meshsleuth.diagnoser.counts.histograms import STATUS, Histogram, Profile, Series
from meshsleuth.diagnoser.counts.likelihood import log_likelihood_ratio, rise_ratio
from meshsleuth.diagnoser.counts.logs import EACH_SECOND, ERROR_RATES, REQUEST_EDGE

_ORDINARY_FACTOR = 4
_MIN_HITS, _RATIO_OF_FEWER = 3, 1.0
"""One or two hits prove nothing. The learner still waits to see whether more come."""
_MOST_ERRORS_PER_CALL = 3
_MIN_USUAL_REQUESTS = 5
_RARE_SHARE = 0.05


class PairChange(NamedTuple):
    """Two lines follow each other in requests where they did not, or no longer do."""

    pair: tuple[str, str]
    is_missing: bool
    hits: int
    """The requests that show the change."""
    usual_share: float
    log_likelihood_ratio: float

    @property
    def is_novel(self) -> bool:
        return self.usual_share <= _RARE_SHARE

    def counts_in(self, pairs: Histogram) -> tuple[int, int]:
        return _hits(pairs[self.pair], requests := requests_in(pairs), self.is_missing), requests


def requests_in(pairs: Histogram) -> int:
    return sum(count for (first, _), count in pairs.items() if first == REQUEST_EDGE)


def _hits(with_pair: int, requests: int, is_missing: bool) -> int:
    return max(0, requests - with_pair) if is_missing else min(with_pair, requests)


def _capped(ratio: float, hits: int) -> float:
    return ratio if hits >= _MIN_HITS else min(ratio, _RATIO_OF_FEWER)


def pair_changes(recent: Histogram, usual: Histogram) -> list[PairChange]:
    """The clearest first."""
    requests, usual_requests = requests_in(recent), requests_in(usual)
    changes = []
    for pair in recent.keys() | usual.keys() if usual_requests >= _MIN_USUAL_REQUESTS else ():
        # A pair that most requests lack anyway is not missed.
        is_missing = 2 * usual[pair] > usual_requests
        hits = _hits(recent[pair], requests, is_missing)
        before = _hits(usual[pair], usual_requests, is_missing)
        odds = _ORDINARY_FACTOR * (before + 0.5) / (usual_requests - before + 0.5)
        ratio = min(
            log_likelihood_ratio(hits, requests, odds / (1 + odds)),
            rise_ratio(hits, requests, before, usual_requests),
        )
        if (ratio := _capped(ratio, hits)) > 0:
            changes.append(PairChange(pair, is_missing, hits, before / usual_requests, ratio))
    return sorted(changes, key=lambda change: (-change.log_likelihood_ratio, change.pair))


def line_departure(recent: Histogram, usual: Histogram) -> float:
    return max((change.log_likelihood_ratio for change in pair_changes(recent, usual)), default=0)


class ErrorRise(NamedTuple):
    template: str
    hits: int
    usual_hits: int
    log_likelihood_ratio: float


def with_calls(profile: Profile) -> Profile:
    """Add each operation's calls to its service's `ERROR_RATES`, so that they are learned together.

    Their values are tuples that hold the operation's name.
    """
    rates = {series: own.copy() for series, own in profile.items() if series.kind == ERROR_RATES}
    for series, statuses in profile.items():
        if series.kind == STATUS:
            own = rates.setdefault(Series(ERROR_RATES, series.service, ""), Counter())
            own[series.operation,] += statuses.total()
    return profile | rates


def calls_in(rates: Histogram) -> Histogram:
    return Counter({value: count for value, count in rates.items() if isinstance(value, tuple)})


def exposure_in(rates: Histogram) -> int:
    return calls_in(rates).total() + rates[EACH_SECOND]


def error_rises(recent: Histogram, usual: Histogram) -> list[ErrorRise]:
    """The clearest first.

    An error may come with a timer, with any call, or with the calls of one operation. So it must
    have grown more than each of these. Otherwise a change in the traffic would explain it.
    """
    calls, usual_calls = calls_in(recent), calls_in(usual)
    rises = []
    for template, hits in recent.items():
        if not isinstance(template, str):
            continue
        exposures = [
            (recent[EACH_SECOND], usual[EACH_SECOND]),
            (calls.total(), usual_calls.total()),
            *(
                (n, usual_calls[one])
                for one, n in calls.items()
                if n * _MOST_ERRORS_PER_CALL >= hits
            ),
        ]
        before = usual[template]
        factor = _ORDINARY_FACTOR if before else 1
        # Of all these errors, the share that should be recent.
        share = max((factor * n / (factor * n + m) for n, m in exposures if n), default=1)
        if (ratio := _capped(log_likelihood_ratio(hits, hits + before, share), hits)) > 0:
            rises.append(ErrorRise(template, hits, before, ratio))
    return sorted(rises, key=lambda rise: (-rise.log_likelihood_ratio, rise.template))


def error_departure(recent: Histogram, usual: Histogram) -> float:
    return max((rise.log_likelihood_ratio for rise in error_rises(recent, usual)), default=0)
