"""Blame slow calls on the services that took the time.

Own time leaves out waiting, so it is a service's alone. A slow link has two ends. A fault at the
callee would slow the links from all its callers, and a starved caller those to all its callees,
so each end is charged as far as its other links are slow too.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from meshsleuth.contracts.api.ranking import Role
from meshsleuth.contracts.naming.spelling import OTHER_OPERATION
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.counts.histograms import GAP, OWN, PATH, Profile, Series
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Doubt, Finding, harm_of_delay
from meshsleuth.diagnoser.ranking.slow_series import SlowSeries, slow_series_in

# These were set with `benchmarks/incidents.py` and `benchmarks/fault_pairs.py` in view.
_CALLER_WEIGHT = 0.9
"""Where a slow link speaks equally against both ends, the callee comes first."""
_ALIKE = 0.75
"""The other end of a link cannot be ruled out if it would explain this share as much."""
_OTHER_END = Doubt(0.25, "the other end of the slow link is the likelier cause")


def detect(evidence: Evidence) -> list[Finding]:
    signs = slow_series_in(evidence)
    breadth = _Breadth(evidence.profile, evidence.baseline, signs)
    findings = []
    while signs:
        ends = sorted({end for sign in signs for end in sign.ends()})
        culprit = max(ends, key=lambda service: breadth.charge(service, signs))
        explained = [sign for sign in signs if culprit in sign.ends()]
        signs = [sign for sign in signs if culprit not in sign.ends()]
        alarming = any(sign.slowdown.alarming for sign in explained)
        found = _findings(culprit, explained, breadth, evidence, "culprit")
        others = sorted({end for sign in explained for end in sign.ends()} - {culprit})
        for other in others:
            shared = [sign for sign in explained if other in sign.ends()]
            alike = breadth.charge(other, shared) >= _ALIKE * breadth.charge(culprit, explained)
            if alike or not alarming:
                rivals = _findings(other, shared, breadth, evidence, "bystander")
                for rival in rivals:
                    rival.doubt = None if alike else _OTHER_END
                if alike:
                    found[0].group = [*found[0].group, rivals[0].component]
                    rivals[0].group = [found[0].component]
                findings += rivals
        findings += found
    return findings


class _Breadth:
    """How many of a service's links, in each direction, are slow."""

    def __init__(self, window: Profile, baseline: Profile, signs: Sequence[SlowSeries]) -> None:
        share = {sign.series: sign.slowdown.share for sign in signs}
        self._inward: dict[str, dict[str, float]] = defaultdict(dict)
        self._outward: dict[str, dict[str, float]] = defaultdict(dict)
        for series, times in window.items():
            judged = min(times.total(), baseline.get(series, Counter()).total())
            if series.caller and series.kind == GAP and (series in share or judged >= MIN_CALLS):
                callee, caller = series.service, series.caller
                slowest = max(share.get(series, 0.0), self._inward[callee].get(caller, 0.0))
                self._inward[callee][caller] = self._outward[caller][callee] = slowest

    def charge(self, service: str, signs: Sequence[SlowSeries]) -> float:
        return sum(self.part(service, sign) for sign in signs)

    def part(self, service: str, sign: SlowSeries) -> float:
        series = sign.series
        if service not in sign.ends():
            return 0.0
        if series.kind == OWN or not series.caller:
            return sign.weight
        inward = series.service == service
        shares = (self._inward if inward else self._outward)[service].values()
        alike = sum(min(1.0, share / sign.slowdown.share) for share in shares) / len(shares)
        return sign.weight * alike * (1.0 if inward else _CALLER_WEIGHT)


def _findings(
    service: str, signs: Sequence[SlowSeries], breadth: _Breadth, evidence: Evidence, role: Role
) -> list[Finding]:
    places: dict[Component, list[SlowSeries]] = defaultdict(list)
    for sign in sorted(signs, key=lambda sign: (not sign.slowdown.alarming, -sign.weight)):
        operation = _operation_at(service, sign.series, evidence.profile)
        places[evidence.question.component(service, operation)].append(sign)
    return [
        Finding(
            component,
            "slow",
            role if own[0].slowdown.alarming else "hint",
            _why(own),
            harm=_harm(own, component, evidence),
            log_likelihood_ratio=breadth.charge(service, own),
            usual_ms=own[0].slowdown.usual_ms,
            added_ms=own[0].slowdown.added_ms,
            headline="it is slow",
            shown_by=own[0].shown_by,
            shows_in_passes=True,
            episode=own[0].episode,
            counts=own[0].counts,
            cause="slow",
        )
        for component, own in places.items()
    ]


def _harm(signs: Sequence[SlowSeries], component: Component, evidence: Evidence) -> float:
    """A transaction may hold many slow calls, whose delays then add up."""
    slowdowns = [s.slowdown for s in signs if s.slowdown.alarming == signs[0].slowdown.alarming]
    calls = sum(found.extra_calls for found in slowdowns)
    transactions = min(calls, evidence.tally.involving(component) or calls)
    added_ms = sum(found.extra_calls * found.added_ms for found in slowdowns)
    return harm_of_delay(transactions, added_ms / transactions) if transactions else 0.0


def _operation_at(service: str, series: Series, window: Profile) -> str:
    """At the calling end of a link, take the operation that uses the link most."""
    if series.service == service:
        return series.operation
    uses: Counter[str] = Counter()
    for other, paths in window.items():
        if other.kind == PATH and other.service == service:
            callee = (series.service, series.operation)
            uses[other.operation] = sum(count for path, count in paths.items() if callee in path)
    return uses.most_common(1)[0][0] if uses else OTHER_OPERATION


def _why(signs: Sequence[SlowSeries]) -> str:
    more = sum(sign.slowdown.alarming for sign in signs[1:])
    others = f" {more} more of the suspect's links and operations became slow too." if more else ""
    return signs[0].describe() + others
