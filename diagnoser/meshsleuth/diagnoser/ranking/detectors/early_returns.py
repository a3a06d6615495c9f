"""Find requests that end before their usual calls, as after an error that nobody reports.

A change in what users ask for looks the same, so this only ever gives hints. Three are charged:
the operation, the last one that it called, and the one that it no longer reaches. Several
callers that all stop after the same callee point at that callee. A clear sign of either kind
explains the errors that its callers log.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.counts.histograms import PATH, Histogram, Path, Series, calls_that
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.attribution.log_causes import (
    LOG_SYMPTOMS,
    Callers,
    accounting_for,
)
from meshsleuth.diagnoser.ranking.episodes import latest_episode, share_of
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import ALARM_RATIO, HINT_RATIO, Finding
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

_CLEAR_RATIO = 6.0
"""From here on a sign counts as one more witness against a callee."""
_USUAL_SHARE = 0.02
"""A path that fewer calls take is no reference for what an operation usually does."""
_OWN, _LAST_CALLED, _NOT_REACHED = 1.0, 0.9, 0.6
"""How much a sign weighs against each. Set with `benchmarks/incidents.py` in view."""
_LEAD_INS = {
    _OWN: "{} returns early.",
    _LAST_CALLED: "The caller of {} gives up after calling it.",
    _NOT_REACHED: "{} is no longer called as usual.",
}


@dataclass(frozen=True)
class _Sign:
    series: Series
    path: Path
    skipped: tuple[str, str]
    log_likelihood_ratio: float
    usual_share: float
    figures: str

    def charges(self) -> Iterator[tuple[tuple[str, str], float]]:
        yield self.skipped, _NOT_REACHED
        if self.path:
            yield self.path[-1], _LAST_CALLED
        yield (self.series.service, self.series.operation), _OWN

    def describe(self) -> str:
        after = f"after calling {name_of(self.path[-1])}" if self.path else "at once"
        return (
            f"{self.series.service} {self.series.operation} ended {after} and never called "
            f"{name_of(self.skipped)}. {self.figures}."
        )

    def shown_by(self, transaction: Assembled) -> list[Call]:
        return calls_that(transaction, self.series, lambda path: path == self.path)


def detect(evidence: Evidence) -> list[Finding]:
    question, baseline = evidence.question, evidence.baseline
    signs = [
        sign
        for series, paths in evidence.profile.items()
        if series.kind == PATH and series in baseline
        for sign in _signs(series, paths, baseline[series])
    ]
    charged: dict[Component, dict[_Sign, float]] = defaultdict(dict)
    for sign in sorted(signs, key=lambda sign: -sign.log_likelihood_ratio):
        for callee, weight in sign.charges():
            charged[question.component(*callee)][sign] = weight
    votes = {component: _votes(own) for component, own in charged.items()}
    findings, callers = [], Callers(evidence)
    for component, own in charged.items():
        clearest = next(iter(own))
        rivals = [question.component(*callee) for callee, _ in clearest.charges()]
        most_votes = max(votes[rival] for rival in rivals)
        counts = share_of(clearest.series, clearest.path.__eq__)
        findings.append(
            finding := Finding(
                component,
                "early_return",
                "hint",
                f"{_LEAD_INS[own[clearest]].format(name_of(component))} {clearest.describe()}",
                log_likelihood_ratio=clearest.log_likelihood_ratio * votes[component] / most_votes,
                shown_by=clearest.shown_by,
                shows_in_passes=True,
                headline="requests end early there",
                episode=latest_episode(evidence.slices, counts, clearest.usual_share),
                counts=counts,
            )
        )
        if votes[component] == most_votes and clearest.log_likelihood_ratio >= ALARM_RATIO:
            finding.accounts_for = accounting_for(finding, component, callers, LOG_SYMPTOMS)
    return findings


def _votes(charges: dict[_Sign, float]) -> float:
    """Each service is one witness, and a busy one counts for little more than a quiet one."""
    witnesses: dict[str, float] = {}
    for sign, weight in charges.items():
        if sign.log_likelihood_ratio >= _CLEAR_RATIO or not witnesses:
            witnesses.setdefault(
                sign.series.service, weight * math.log1p(sign.log_likelihood_ratio)
            )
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
        ratio = rise_ratio(count, calls, before, usual_calls)
        longer = [whole for whole in common if set(path) < set(whole)]
        if longer and ratio >= HINT_RATIO:
            whole = next((whole for whole in longer if whole[: len(path)] == path), longer[0])
            skipped = next(callee for callee in whole if callee not in path)
            usual_share = percent(before / usual_calls)
            figures = f"That happened in {count:,} of {calls:,} calls, where {usual_share} is usual"
            yield _Sign(series, path, skipped, ratio, before / usual_calls, figures)
