"""Keep a guessed link from convicting a service that had no part in the request.

A call with no trace id is tied to a request by a guess, which is wrong now and then. So a guess
needs support: the request's operation is known to make such calls, or several failures agree.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.counts.histograms import PATH, Series
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
    weight_of,
)
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

_AGREEING_FAILURES = 3
_RARE = 0.05
"""Wrong guesses get into the usual paths too."""

type _Raised = tuple[Operation, str | None, str | None]


def by_unlikely_guess(cases: Sequence[SampledFailure], evidence: Evidence) -> Iterator[Attribution]:
    """Give a failed request its own failure back, from a failed call that it never makes."""
    doubted: dict[tuple[Operation, Operation], list[SampledFailure]] = defaultdict(list)
    for case in cases:
        parent = case.transaction.calls.get(case.origin.parent or "")
        if parent and parent.phase and _is_unlikely(case.transaction, case.origin, evidence):
            doubted[operation_of(parent), case.place].append(case)
    for (caller, callee), own in doubted.items():
        if weight_of(own) < _AGREEING_FAILURES:
            why = (
                f"A call to {name_of(callee)} failed at that time, but only a guess ties it to "
                f"this request, and {name_of(caller)} does not usually call {callee[0]}."
            )
            yield Attribution(own, [caller], why, "failures")


def by_misplaced_call(cases: Sequence[SampledFailure]) -> Iterator[Attribution]:
    """Give a failure to the callee whose failed call a guess has put under another request.

    The request then seems to have failed by itself, but it raised what that failure always raises.
    """
    causes: dict[_Raised, Counter[Operation]] = defaultdict(Counter)
    alone: dict[_Raised, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        parent = case.transaction.calls.get(case.origin.parent or "")
        if parent and parent.exception and case.origin.shown_link == "inferred":
            causes[_raised_by(parent)][case.place] += 1
        if case.origin.exception:
            alone[_raised_by(case.origin)].append(case)
    for raised, own in alone.items():
        for callee, count in causes[raised].most_common(1):
            if count >= max(_AGREEING_FAILURES, len(own)):
                why = "They raised the same exception, and a wrong guess put their call elsewhere."
                yield Attribution(own, [callee], why, "failures")


def _raised_by(call: Call) -> _Raised:
    return operation_of(call), call.exception, call.frame


def rests_on_guesses(cases: Sequence[SampledFailure], suspect: Operation) -> bool:
    """Say whether only a failure or two reach the suspect, and only by guesses."""
    links = [c.shown_link for case in cases for c in case.index.calls.get(suspect, ()) if c.parent]
    return 0 < weight_of(cases) < _AGREEING_FAILURES and set(links) == {"inferred"}


def _is_unlikely(transaction: Assembled, call: Call, evidence: Evidence) -> bool:
    if call.shown_link != "inferred":
        return False
    series = Series(PATH, *operation_of(transaction.calls[call.parent or ""]))
    paths = evidence.profile.get(series, Counter()) + evidence.baseline.get(series, Counter())
    made = sum(n for path, n in paths.items() if any(name == call.service for name, _ in path))
    return paths.total() >= MIN_CALLS and made <= _RARE * paths.total()
