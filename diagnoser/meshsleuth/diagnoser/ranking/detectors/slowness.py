"""Blame slow calls on the services that took the time.

Own time leaves out waiting, so it is a service's alone. A slow link has two ends. A fault at the
callee would slow the links from all its callers, and a starved caller those to all its callees,
so each end is charged as far as its other links are slow too.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.api.ranking import By, Role
from meshsleuth.contracts.naming.spelling import OTHER_OPERATION
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS, Slowdown, slow_episode, slowdown
from meshsleuth.diagnoser.counts.histograms import (
    GAP,
    OWN,
    PATH,
    TIMES,
    Profile,
    Series,
    Slice,
    measures_of,
)
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding
from meshsleuth.diagnoser.ranking.wording import in_ms
from meshsleuth.diagnoser.transactions.assembly import Assembled

# These were set with `benchmarks/incidents.py` and `benchmarks/fault_pairs.py` in view.
_CALLER_WEIGHT = 0.9
"""Where a slow link speaks equally against both ends, the callee comes first."""
_THROUGHOUT = 0.75
"""With this share of a window's calls slow, there is no need to look for a shorter episode."""
_ALIKE = 0.75
"""The other end of a link cannot be ruled out if it would explain this share as much."""


@dataclass(frozen=True)
class _Sign:
    series: Series
    slowdown: Slowdown
    episode_s: tuple[float, float] | None = None

    @property
    def weight(self) -> float:
        return float(self.slowdown.log_likelihood_ratio * self.slowdown.share**0.5)

    def ends(self) -> set[str]:
        return {self.series.service, self.series.caller or self.series.service}

    def describe(self) -> str:
        series, found = self.series, self.slowdown
        callee, slow = f"{series.service} {series.operation}", in_ms(found.slow_ms)
        times = (f"{datetime.fromtimestamp(s, UTC):%H:%M:%S}" for s in self.episode_s or ())
        when = f" between {' and '.join(times)} UTC" if self.episode_s else ""
        calls = f"{percent(found.share)} of {found.calls:,} calls{when}"
        if series.kind == GAP:
            return (
                f"{calls} from {series.caller} to {callee} lost {slow} on the way, in the network "
                f"or in a queue. They usually lose {in_ms(found.usual_ms)}."
            )
        return (
            f"{callee} took {slow} in {calls}, not counting the time that it waited for other "
            f"services. It usually takes {in_ms(found.usual_ms)}."
        )

    def shown_by(self, transaction: Assembled) -> bool:
        limit = self.slowdown.above_bucket
        return any(s == self.series and value > limit for s, value in measures_of(transaction))


def detect(evidence: Evidence) -> list[Finding]:
    window, baseline, by = evidence.profile, evidence.baseline, evidence.question.by
    signs = list(_signs(window, evidence.slices, baseline))
    breadth = _Breadth(window, baseline, signs)
    findings = []
    while signs:
        ends = sorted({end for sign in signs for end in sign.ends()})
        culprit = max(ends, key=lambda service: breadth.charge(service, signs))
        explained = [sign for sign in signs if culprit in sign.ends()]
        signs = [sign for sign in signs if culprit not in sign.ends()]
        alarming = any(sign.slowdown.alarming for sign in explained)
        found = _findings(culprit, explained, breadth, window, by, "culprit")
        others = sorted({end for sign in explained for end in sign.ends()} - {culprit})
        for other in others:
            shared = [sign for sign in explained if other in sign.ends()]
            alike = breadth.charge(other, shared) >= _ALIKE * breadth.charge(culprit, explained)
            if alike or not alarming:
                rivals = _findings(other, shared, breadth, window, by, "bystander")
                for rival in rivals:
                    rival.discount = None if alike else "other_end_of_link"
                if alike:
                    found[0].group = [*found[0].group, rivals[0].component]
                    rivals[0].group = [found[0].component]
                findings += rivals
        findings += found
    return findings


def _signs(window: Profile, slices: Sequence[Slice], baseline: Profile) -> Iterator[_Sign]:
    for series, times in window.items():
        if series.kind in TIMES and series in baseline:
            whole = slowdown(times, baseline[series])
            is_plain = whole and whole.alarming and whole.share >= _THROUGHOUT
            if not is_plain and (
                found := slow_episode(series, window[series], slices, baseline[series])
            ):
                yield _Sign(series, *found)
            elif whole and whole.log_likelihood_ratio >= HINT_RATIO:
                yield _Sign(series, whole)


class _Breadth:
    """How many of a service's links, in each direction, are slow."""

    def __init__(self, window: Profile, baseline: Profile, signs: Sequence[_Sign]) -> None:
        share = {sign.series: sign.slowdown.share for sign in signs}
        self._inward: dict[str, dict[str, float]] = defaultdict(dict)
        self._outward: dict[str, dict[str, float]] = defaultdict(dict)
        for series, times in window.items():
            judged = min(times.total(), baseline.get(series, Counter()).total())
            if series.caller and series.kind == GAP and (series in share or judged >= MIN_CALLS):
                callee, caller = series.service, series.caller
                slowest = max(share.get(series, 0.0), self._inward[callee].get(caller, 0.0))
                self._inward[callee][caller] = self._outward[caller][callee] = slowest

    def charge(self, service: str, signs: Sequence[_Sign]) -> float:
        return sum(self.part(service, sign) for sign in signs)

    def part(self, service: str, sign: _Sign) -> float:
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
    service: str, signs: Sequence[_Sign], breadth: _Breadth, window: Profile, by: By, role: Role
) -> list[Finding]:
    places: dict[Component, list[_Sign]] = defaultdict(list)
    for sign in sorted(signs, key=lambda sign: (not sign.slowdown.alarming, -sign.weight)):
        operation = _operation_at(service, sign.series, window) if by == "operation" else None
        places[service, operation].append(sign)
    return [
        Finding(
            component,
            "slow",
            role if own[0].slowdown.alarming else "hint",
            _why(own),
            log_likelihood_ratio=breadth.charge(service, own),
            headline="it is slow",
            shown_by=own[0].shown_by,
            shows_in_passes=True,
        )
        for component, own in places.items()
    ]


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


def _why(signs: Sequence[_Sign]) -> str:
    more = sum(sign.slowdown.alarming for sign in signs[1:])
    others = f" {more} more of the suspect's links and operations became slow too." if more else ""
    return signs[0].describe() + others
