"""Put wrong values that were traced to several services down to the one that feeds the others.

One bug spoils some transactions visibly at its source, and others only further on, where the
rules then find the next service odd. If a suspect had a hand in all the failures of another, before
that one answered, and the reverse is not so, one bug is likelier than two.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    walk,
    weight_of,
)
from meshsleuth.diagnoser.transactions.origins import cause_of

_LEAST_SHARE = 0.5
"""Of the failures that it takes over, a source must have this many of its own."""
_MAX_SUSPECTS = 10
"""More than one bug, surely. Each pair costs a walk through the transactions."""

type _Cases = dict[str, list[SampledFailure]]


def with_common_sources(
    claims: Sequence[Attribution], unclaimed: Sequence[SampledFailure]
) -> list[Attribution]:
    """Return the claims anew, and further ones for failures that no rule has traced."""
    against: dict[str, list[Attribution]] = defaultdict(list)
    for claim in filter(_is_about_values, claims):
        if len(suspects := _services(claim)) == 1:
            against[suspects.pop()].append(claim)
    if not 0 < len(against) <= _MAX_SUSPECTS:
        return list(claims)
    cases = {name: [case for claim in own for case in claim.cases] for name, own in against.items()}
    sources = {
        id(claim): source
        for claim in filter(_is_about_values, claims)
        if (source := _source_of(_services(claim), claim.cases, cases))
    }
    standing = {
        name: kept for name, own in against.items() for kept in own[::-1] if id(kept) not in sources
    }
    result = [
        replace(standing[source], cases=claim.cases)
        if (source := sources.get(id(claim), "")) in standing
        else claim
        for claim in claims
    ]
    for place, own in list(_by_place(unclaimed).items())[:_MAX_SUSPECTS]:
        # It must be the very operation that took in the source's wrong answers.
        fed = {n: cases[n] for n in standing if all(place in c.index.calls for c in cases[n])}
        if source := _source_of({place[0]}, own, fed):
            result.append(replace(standing[source], cases=own))
    return result


def _is_about_values(claim: Attribution) -> bool:
    return claim.symptom != "failures" and cause_of(claim.cases[0].origin) == "content"


def _services(claim: Attribution) -> set[str]:
    return {service for service, _ in claim.suspects}


def _by_place(cases: Sequence[SampledFailure]) -> dict[Operation, list[SampledFailure]]:
    places: dict[Operation, list[SampledFailure]] = defaultdict(list)
    for case in cases:
        if cause_of(case.origin) in ("content", "exception"):
            places[case.place].append(case)
    return places


def _source_of(suspects: set[str], own: Sequence[SampledFailure], cases: _Cases) -> str | None:
    for source in sorted(cases, key=lambda name: -weight_of(cases[name])):
        if suspects == {source} or weight_of(cases[source]) < _LEAST_SHARE * weight_of(own):
            continue
        if source in suspects:
            return source
        # A caller and its callee feed each other. Then the callee's answer is the later word.
        for by_answer in (True, False):
            feeds = _feeds({source}, suspects, own, by_answer)
            if _feeds(suspects, {source}, cases[source], by_answer):
                break
            if feeds:
                return source
    return None


def _feeds(
    sources: Collection[str],
    others: Collection[str],
    cases: Sequence[SampledFailure],
    by_answer: bool,
) -> bool:
    """Say whether, in each case, a source had answered or begun before another answered."""
    for case in cases:
        has_acted = is_fed = False
        for call, is_done in walk(case.transaction, case.top):
            is_fed |= has_acted and is_done and call.service in others
            has_acted |= call.service in sources and (is_done or not by_answer)
        if not is_fed:
            return False
    return True
