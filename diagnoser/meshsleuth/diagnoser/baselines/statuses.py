"""Compare the statuses of an operation with its usual mix."""

from meshsleuth.diagnoser.counts.histograms import FAILED, OK, Histogram, Status
from meshsleuth.diagnoser.counts.likelihood import rise_ratio


def is_refusal(status: Status) -> bool:
    return status[0] not in (OK, FAILED)


def refusals_in(statuses: Histogram) -> int:
    return sum(calls for status, calls in statuses.items() if is_refusal(status))


def own_failures_in(statuses: Histogram) -> int:
    return statuses[FAILED, False]


def status_departure(recent: Histogram, usual: Histogram) -> float:
    """Return the log-likelihood ratio of a rise in refusals, or in failures."""
    return max(
        rise_ratio(count(recent), recent.total(), count(usual), usual.total())
        for count in (refusals_in, own_failures_in)
    )
