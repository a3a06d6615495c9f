"""Give each finding its score, and put the suspects in order. No other module does either.

A finding about failures scores by Ochiai's formula, over the failures that it is blamed for. Any
other finding scores by its log-likelihood ratio, brought to the same scale from 0 to 1.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from meshsleuth.contracts.api.ranking import Method, Role
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.detectors.registry import DETECTORS
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.finding import Discount, Finding
from meshsleuth.diagnoser.ranking.ochiai_method import ochiai_findings
from meshsleuth.diagnoser.ranking.spectra import Spectra

MAX_HINTS = 10
_HALF_SCORE_RATIO = 50
"""The ratio that scores 0.5. A slowdown that only just raises an alarm then scores about 0.2."""
_DIVISORS: dict[Discount | None, int] = {None: 1, "other_end_of_link": 4, "as_in_baseline": 100}
"""Chosen only to keep an order: second place, and below everything that is new."""
_BELOW_CULPRITS = 0.9
"""Any factor below 1 would keep the order."""
_ROLES: Sequence[Role] = ("culprit", "bystander", "hint")


@dataclass
class Suspect:
    """A component with its strongest finding, and what its other findings add."""

    finding: Finding
    score: float
    why: str
    explains: int


def rank_suspects(evidence: Evidence, method: Method) -> list[Suspect]:
    if method == "ochiai":
        suspects = [
            Suspect(finding, _score(finding, evidence.spectra), finding.why, 0)
            for finding in ochiai_findings(evidence)
        ]
        return sorted(suspects, key=lambda one: (-one.score, one.finding.component))
    question = evidence.question
    suspects = [one for detect in DETECTORS for one in _scored(detect(evidence), evidence.spectra)]
    suspects = _merged(one for one in suspects if _is_wanted(one.finding, question))
    _scale_below_culprits(suspects)
    services = Spectra(evidence.tally, "service", question.counted)

    def order(suspect: Suspect) -> tuple[bool, float, float, bool, Component]:
        # Within a tie, the service that has least to do with passing transactions comes first.
        finding = suspect.finding
        service_score = services.ochiai((finding.component[0], None))
        is_indirect = finding.symptom != "failures"
        return (
            finding.role != "culprit",
            -suspect.score,
            -service_score,
            is_indirect,
            finding.component,
        )

    suspects.sort(key=order)
    surplus = {id(one) for one in [s for s in suspects if s.finding.role == "hint"][MAX_HINTS:]}
    return [suspect for suspect in suspects if id(suspect) not in surplus]


def _is_wanted(finding: Finding, question: Question) -> bool:
    """Real failures are always listed, even those that are only a hint."""
    return question.hints or finding.role != "hint" or finding.blamed_failures is not None


def _score(finding: Finding, spectra: Spectra) -> float:
    if finding.blamed_failures is not None:
        return spectra.ochiai(finding.component, finding.blamed_failures)
    return finding.log_likelihood_ratio / (finding.log_likelihood_ratio + _HALF_SCORE_RATIO)


def _scored(findings: Sequence[Finding], spectra: Spectra) -> Iterator[Suspect]:
    """Suspects that are blamed for the same failures tie, at the best score among them."""
    scored = [(finding, _score(finding, spectra)) for finding in findings]
    by_component = {finding.component: score for finding, score in scored}
    best_of_group: dict[int, float] = {}
    for finding, score in scored:
        group = finding.group
        if group and finding.blamed_failures is not None:
            if id(group) not in best_of_group:
                best_of_group[id(group)] = max(by_component.get(member, 0) for member in group)
            score = max(score, best_of_group[id(group)])
        yield Suspect(finding, score / _DIVISORS[finding.discount], finding.why, finding.explains)


def _merged(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Give a component one entry: its strongest, with the reasons of all that are no weaker."""
    merged: dict[Component, Suspect] = {}
    for suspect in sorted(suspects, key=lambda s: (_ROLES.index(s.finding.role), -s.score)):
        finding = suspect.finding
        if (first := merged.setdefault(finding.component, suspect)) is suspect:
            continue
        if finding.role == first.finding.role and finding.symptom != first.finding.symptom:
            first.why += f" {suspect.why}"
            first.explains += suspect.explains
        elif finding.role == "hint" and suspect.score > first.score:
            first.why, first.score = f"{first.why} {suspect.why}", suspect.score
    return list(merged.values())


def _scale_below_culprits(suspects: Sequence[Suspect]) -> None:
    """Bystanders and hints rank below every culprit, and their scores must show that order."""
    weakest = min((s.score for s in suspects if s.finding.role == "culprit"), default=None)
    for suspect in suspects:
        if weakest is not None and suspect.finding.role != "culprit":
            suspect.score *= weakest * _BELOW_CULPRITS
