"""If a check fails mostly when a certain service was called, blame that service.

This is Ochiai's formula, narrowed to the calls below the check, since only they can have supplied
the wrong value. A callee whose own answer passed a check is taken to be sound.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshsleuth.contracts.records import CHECKED
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.counts.tallies import Operation, Tally
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
    weight_of,
)
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.origins import cause_of

# These were set with `benchmarks/mutants.py` in view.
_NEEDED_RATIO = 4.0
_MARGIN = 1.05
"""A shared callee must fit the failures this much better than any of its callers does."""

_PASSED_ON = (
    "Its callers only passed its answer on: the same refusal, or a body of the same length."
)


@dataclass(frozen=True)
class _Claim:
    candidate: Operation
    cases: list[SampledFailure]
    score: float
    why: str


class _Passes:
    def __init__(self, tally: Tally) -> None:
        passed = (row for row in tally.rows() if row.outcome == "passed")
        self._rows = [(set(row.operations), row.transactions) for row in passed]

    def involving(self, *operations: Operation) -> int:
        return sum(count for row, count in self._rows if row.issuperset(operations))


def by_correlated_callee(cases: Sequence[SampledFailure], tally: Tally) -> Iterator[Attribution]:
    passes = _Passes(tally)
    callees_of = {
        case: _unchecked_callees(case) for case in cases if cause_of(case.origin) == "content"
    }
    while claims := list(_claims(callees_of, passes)):
        best = max(claims, key=lambda claim: claim.score)
        alike = [
            claim for claim in claims if (claim.score, claim.cases) == (best.score, best.cases)
        ]
        yield Attribution(best.cases, [claim.candidate for claim in alike], best.why)
        for case in best.cases:
            del callees_of[case]
    for place, own in _by_place(list(callees_of)).items():
        always = set.intersection(*(callees_of[case] for case in own)) - {place}
        passed = passes.involving(place)
        twins = [s for s in always if passes.involving(s) == passes.involving(s, place) == passed]
        why = "It is called in every one of those transactions."
        if twins or any(case.place != place for case in own):
            yield Attribution(own, [place, *sorted(twins)], why if twins else _PASSED_ON)


def _unchecked_callees(case: SampledFailure) -> set[Operation]:
    below = case.transaction.descendants([case.maker]).values()
    return {operation_of(call) for call in below if not call.flags & CHECKED}


def _by_place(cases: Sequence[SampledFailure]) -> dict[Operation, list[SampledFailure]]:
    places: dict[Operation, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        places[operation_of(case.maker)].append(case)
    return places


def _claims(callees_of: dict[SampledFailure, set[Operation]], passes: _Passes) -> Iterator[_Claim]:
    places = _by_place(list(callees_of))
    for candidate in sorted(set().union(*callees_of.values())):
        fed = _by_place([case for case, own in callees_of.items() if candidate in own])
        cases = [case for own in fed.values() for case in own]
        score = _likeness(cases, passes.involving(candidate))
        why = None
        for place, own in fed.items():
            beside, passed = passes.involving(place, candidate), passes.involving(place)
            if rise_ratio(len(own), len(places[place]), beside, passed) >= _NEEDED_RATIO:
                # Other callers may have no check, so their passes say nothing in its favour.
                score = max(score, _likeness(own, beside))
                why = (
                    f"{name_of(place)} called it in {len(own)} of {len(places[place])} sampled "
                    f"failures, and in {beside:,} of {passed:,} transactions that passed."
                )
        rivals = (_likeness(places[place], passes.involving(place)) for place in fed)
        if why is None and len(fed) > 1 and score > _MARGIN * max(rivals):
            why = f"All {len(fed)} operations that fail have called it."
        if why:
            yield _Claim(candidate, cases, score, why)


def _likeness(cases: Sequence[SampledFailure], passed: int) -> float:
    """Ochiai, without the factor that all candidates share."""
    failed = max(1, weight_of(cases))
    return failed / math.sqrt(failed + passed)
