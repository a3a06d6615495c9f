"""Put wrong values that were traced to several services down to the one that feeds the others.

One bug spoils some transactions visibly at its source, and others only further on, where the
rules then find the next service odd. If a suspect had a hand in all the failures of another, before
that one answered, and the reverse is not so, one bug is likelier than two.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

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


def with_common_sources(claims: Sequence[Attribution]) -> list[Attribution]:
    by_service: dict[str, list[Attribution]] = defaultdict(list)
    for claim in filter(_is_about_values, claims):
        if len({service for service, _ in claim.suspects}) == 1:
            by_service[claim.suspects[0][0]].append(claim)
    if len(by_service) > _MAX_SUSPECTS:
        return list(claims)
    cases = {name: [c for claim in own for c in claim.cases] for name, own in by_service.items()}

    def source_of(claim: Attribution) -> str | None:
        suspects = {service for service, _ in claim.suspects}
        for source in sorted(cases, key=lambda name: -weight_of(cases[name])):
            if suspects == {source} or weight_of(cases[source]) < _LEAST_SHARE * weight_of(
                claim.cases
            ):
                continue
            others = suspects - {source}
            is_fed = source in suspects or _feeds(source, others, claim.cases)
            if is_fed and (
                source in suspects
                or not any(_feeds(one, {source}, cases[source]) for one in others)
            ):
                return source
        return None

    sources = [source_of(claim) if _is_about_values(claim) else None for claim in claims]
    moved = {id(claim) for claim, source in zip(claims, sources, strict=True) if source}
    result = []
    for claim, source in zip(claims, sources, strict=True):
        kept = [one for one in by_service.get(source or "", ()) if id(one) not in moved]
        result.append(replace(kept[0], cases=claim.cases) if kept else claim)
    return result


def _is_about_values(claim: Attribution) -> bool:
    return claim.symptom != "failures" and cause_of(claim.cases[0].origin) == "content"


def _feeds(source: str, others: set[str], cases: Sequence[SampledFailure]) -> bool:
    """Say whether, in each of these, the source had begun before one of the others answered."""
    for case in cases:
        top = (case.transaction.ancestors(case.origin) or [case.origin])[-1]
        has_begun = is_fed = False
        for call, is_done in walk(case.transaction, top):
            has_begun |= call.service == source
            is_fed |= has_begun and is_done and call.service in others
        if not is_fed:
            return False
    return True
