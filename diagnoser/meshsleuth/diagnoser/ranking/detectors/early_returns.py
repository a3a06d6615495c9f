"""Find requests that end before their usual calls, as after an error that nobody reports.

A change in what users ask for looks the same, so this only ever gives hints. Three are charged:
the operation, the last one that it called, and the one that it no longer reaches. Several
callers that all stop after the same callee point at that callee.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from meshsleuth.common.percentages import percent
from meshsleuth.diagnoser.counts.histograms import PATH, Histogram, Profile, Series, measures_of
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.finding import By, Suspect, at_level, name_of, rise, score_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

type Path = tuple[tuple[str, str], ...]

_LEAST_SURPRISE = 2.0
_CLEAR_SURPRISE = 6.0
"""From here on a sign counts as one more witness against a callee."""
_USUAL_SHARE = 0.02
_OWN, _LAST_CALLED, _NOT_REACHED = 1.0, 0.9, 0.6
_LEAD_INS = {
    _OWN: "It returns early:",
    _LAST_CALLED: "Its caller gives up after it:",
    _NOT_REACHED: "It is no longer reached:",
}


@dataclass(frozen=True)
class _Sign:
    series: Series
    path: Path
    skipped: tuple[str, str]
    surprise: float
    figures: str

    def charges(self) -> Iterator[tuple[tuple[str, str], float]]:
        yield self.skipped, _NOT_REACHED
        if self.path:
            yield self.path[-1], _LAST_CALLED
        yield (self.series.service, self.series.operation), _OWN

    def describe(self) -> str:
        after = f"after {name_of(self.path[-1])}" if self.path else "at once"
        return (
            f"{self.series.service} {self.series.operation} ended {after}, "
            f"without calling {name_of(self.skipped)}, {self.figures}."
        )

    def shown_by(self, transaction: Assembled) -> bool:
        return (self.series, self.path) in measures_of(transaction)


def early_return_suspects(window: Profile, baseline: Profile, by: By) -> list[Suspect]:
    signs = [
        sign
        for series, paths in window.items()
        if series.kind == PATH and series in baseline
        for sign in _signs(series, paths, baseline[series])
    ]
    charged: dict[Component, dict[_Sign, float]] = defaultdict(dict)
    for sign in sorted(signs, key=lambda sign: -sign.surprise):
        for callee, weight in sign.charges():
            charged[at_level(by, *callee)][sign] = weight
    votes = {component: _votes(own) for component, own in charged.items()}
    suspects = []
    for component, own in charged.items():
        clearest = next(iter(own))
        rivals = [at_level(by, *callee) for callee, _ in clearest.charges()]
        evidence = clearest.surprise * votes[component] / max(votes[rival] for rival in rivals)
        why, score = f"{_LEAD_INS[own[clearest]]} {clearest.describe()}", score_of(evidence)
        suspects.append(Suspect(component, "early_return", "hint", score, why, clearest.shown_by))
    return suspects


def _votes(charges: dict[_Sign, float]) -> float:
    """Each service is one witness, and a busy one counts for little more than a quiet one."""
    witnesses: dict[str, float] = {}
    for sign, weight in charges.items():
        if sign.surprise >= _CLEAR_SURPRISE or not witnesses:
            witnesses.setdefault(sign.series.service, weight * math.log1p(sign.surprise))
    return sum(witnesses.values())


def _signs(series: Series, paths: Histogram, usual: Histogram) -> Iterator[_Sign]:
    calls, usual_calls = paths.total(), usual.total()
    common = [path for path, count in usual.most_common() if count >= _USUAL_SHARE * usual_calls]
    # Calls that are made together begin in any order.
    seen: Counter[frozenset[tuple[str, str]]] = Counter()
    for path, count in usual.items():
        seen[frozenset(path)] += count
    for path, count in paths.items():
        before = seen[frozenset(path)]
        evidence = rise(count, calls, before, usual_calls)
        longer = [whole for whole in common if set(path) < set(whole)]
        if longer and evidence >= _LEAST_SURPRISE:
            whole = next((whole for whole in longer if whole[: len(path)] == path), longer[0])
            skipped = next(callee for callee in whole if callee not in path)
            usual_share = percent(before / usual_calls)
            figures = f"in {count:,} of {calls:,} calls, against {usual_share} before"
            yield _Sign(series, path, skipped, evidence, figures)
