"""Follow a failed check to the callee whose part in a transaction goes with the failure.

This is the spectrum, narrowed to the calls below the check, since only they can have supplied
the value. A callee whose own answer passed a check is taken to be sound.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from meshsleuth.contracts.records import CHECKED
from meshsleuth.diagnoser.counts.tallies import ROW, Tally, select
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    Operation,
    SampledFailure,
    operation_of,
    weight_of,
)
from meshsleuth.diagnoser.ranking.finding import name_of, rise
from meshsleuth.diagnoser.transactions.origins import cause_of

_NEEDED_SURPRISE = 4.0
_MARGIN = 1.05
_PASSED_ON = "Its answer was only passed on: the same refusal, or a body of the same length."


@dataclass(frozen=True)
class _Claim:
    supplier: Operation
    cases: list[SampledFailure]
    score: float
    why: str


class _Passes:
    def __init__(self, tally: Tally) -> None:
        rows = select(tally, ROW)
        self._rows = [(set(row), count) for outcome, row, count in rows if outcome == "passed"]

    def involving(self, *operations: Operation) -> int:
        return sum(count for row, count in self._rows if row.issuperset(operations))


def correlated_callee_leads(cases: Sequence[SampledFailure], tally: Tally) -> Iterator[Attribution]:
    passes = _Passes(tally)
    suppliers = {case: _suppliers(case) for case in cases if cause_of(case.origin) == "content"}
    while claims := list(_claims(suppliers, passes)):
        best = max(claims, key=lambda claim: claim.score)
        alike = [
            claim for claim in claims if (claim.score, claim.cases) == (best.score, best.cases)
        ]
        yield Attribution(best.cases, [claim.supplier for claim in alike], best.why)
        for case in best.cases:
            del suppliers[case]
    for place, own in _by_place(list(suppliers)).items():
        always = set.intersection(*(suppliers[case] for case in own)) - {place}
        passed = passes.involving(place)
        twins = [s for s in always if passes.involving(s) == passes.involving(s, place) == passed]
        why = "Its answer goes into every one of them."
        if twins or any(case.place != place for case in own):
            yield Attribution(own, [place, *sorted(twins)], why if twins else _PASSED_ON)


def _suppliers(case: SampledFailure) -> set[Operation]:
    below = case.transaction.descendants([case.maker]).values()
    return {operation_of(call) for call in below if not call.flags & CHECKED}


def _by_place(cases: Sequence[SampledFailure]) -> dict[Operation, list[SampledFailure]]:
    places: dict[Operation, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        places[operation_of(case.maker)].append(case)
    return places


def _claims(suppliers: dict[SampledFailure, set[Operation]], passes: _Passes) -> Iterator[_Claim]:
    places = _by_place(list(suppliers))
    for supplier in sorted(set().union(*suppliers.values())):
        fed = _by_place([case for case, own in suppliers.items() if supplier in own])
        cases = [case for own in fed.values() for case in own]
        score = _likeness(cases, passes.involving(supplier))
        why = None
        for place, own in fed.items():
            beside, passed = passes.involving(place, supplier), passes.involving(place)
            if rise(len(own), len(places[place]), beside, passed) >= _NEEDED_SURPRISE:
                # Other callers may have no check, so their passes say nothing in its favour.
                score = max(score, _likeness(own, beside))
                why = (
                    f"It was called in {len(own)} of {len(places[place])} sampled failures of "
                    f"{name_of(place)}, and in {beside:,} of its {passed:,} passes."
                )
        rivals = (_likeness(places[place], passes.involving(place)) for place in fed)
        if why is None and len(fed) > 1 and score > _MARGIN * max(rivals):
            why = f"It is what the failures at {len(fed)} operations have in common."
        if why:
            yield _Claim(supplier, cases, score, why)


def _likeness(cases: Sequence[SampledFailure], passed: int) -> float:
    """Ochiai, without the factor that all candidates share."""
    failed = max(1, weight_of(cases))
    return failed / math.sqrt(failed + passed)
