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
from meshsleuth.diagnoser.ranking.finding import By, Role, Suspect, in_ms, name_of, score_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

_CALLER_WEIGHT = 0.9
_LEAST_SURPRISE = 2.0
_THROUGHOUT = 0.75
_ALIKE = 0.75
"""The other end of a link cannot be ruled out if it would explain this share as much."""
_SECOND_PLACE = 0.25


@dataclass(frozen=True)
class _Sign:
    series: Series
    slowdown: Slowdown
    episode_s: tuple[float, float] | None = None

    @property
    def weight(self) -> float:
        return float(self.slowdown.surprise * self.slowdown.share**0.5)

    def ends(self) -> set[str]:
        return {self.series.service, self.series.caller or self.series.service}

    def describe(self) -> str:
        series, found = self.series, self.slowdown
        callee = f"{series.service} {series.operation}"
        what = f"Own time of {callee}"
        if series.kind == GAP:
            what = f"Time between {series.caller} and {callee}"
        times = (f"{datetime.fromtimestamp(s, UTC):%H:%M:%S}" for s in self.episode_s or ())
        when = f" between {' and '.join(times)} UTC" if self.episode_s else ""
        return (
            f"{what} went from {in_ms(found.usual_ms)} to {in_ms(found.slow_ms)} "
            f"in {percent(found.share)} of {found.calls:,} calls{when}."
        )

    def shown_by(self, transaction: Assembled) -> bool:
        limit = self.slowdown.above_bucket
        return any(s == self.series and value > limit for s, value in measures_of(transaction))


def slow_suspects(
    window: Profile, slices: Sequence[Slice], baseline: Profile, by: By
) -> list[Suspect]:
    signs = list(_signs(window, slices, baseline))
    breadth = _Breadth(window, baseline, signs)
    suspects = []
    while signs:
        ends = sorted({end for sign in signs for end in sign.ends()})
        culprit = max(ends, key=lambda service: breadth.charge(service, signs))
        explained = [sign for sign in signs if culprit in sign.ends()]
        signs = [sign for sign in signs if culprit not in sign.ends()]
        alarming = any(sign.slowdown.alarming for sign in explained)
        found = _suspects(culprit, explained, breadth, window, by, "culprit")
        others = sorted({end for sign in explained for end in sign.ends()} - {culprit})
        for other in others:
            shared = [sign for sign in explained if other in sign.ends()]
            alike = breadth.charge(other, shared) >= _ALIKE * breadth.charge(culprit, explained)
            if alike or not alarming:
                rivals = _suspects(other, shared, breadth, window, by, "bystander")
                for rival in rivals:
                    rival.score *= 1 if alike else _SECOND_PLACE
                if alike:
                    found[0].group.append(rivals[0].component)
                    rivals[0].group.append(found[0].component)
                suspects += rivals
        suspects += found
    return suspects


def _signs(window: Profile, slices: Sequence[Slice], baseline: Profile) -> Iterator[_Sign]:
    for series, times in window.items():
        if series.kind in TIMES and series in baseline:
            whole = slowdown(times, baseline[series])
            is_plain = whole and whole.alarming and whole.share >= _THROUGHOUT
            if not is_plain and (
                found := slow_episode(series, window[series], slices, baseline[series])
            ):
                yield _Sign(series, *found)
            elif whole and whole.surprise >= _LEAST_SURPRISE:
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


def _suspects(
    service: str, signs: Sequence[_Sign], breadth: _Breadth, window: Profile, by: By, role: Role
) -> list[Suspect]:
    places: dict[Component, list[_Sign]] = defaultdict(list)
    for sign in sorted(signs, key=lambda sign: (not sign.slowdown.alarming, -sign.weight)):
        operation = _operation_at(service, sign.series, window) if by == "operation" else None
        places[service, operation].append(sign)
    return [
        Suspect(
            component,
            "slow",
            role if own[0].slowdown.alarming else "hint",
            score_of(breadth.charge(service, own)),
            _why(component, own),
            own[0].shown_by,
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


def _why(component: Component, signs: Sequence[_Sign]) -> str:
    first = signs[0].describe().replace(f" of {name_of(component)} went", " went")
    more = sum(sign.slowdown.alarming for sign in signs[1:])
    return first + (f" {more} more of its links and operations slowed too." if more else "")
