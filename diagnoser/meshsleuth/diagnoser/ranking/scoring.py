"""Give each finding its score, and put the suspects in order. No other module does either.

There is one scale, the harm that a finding explains, and a culprit's score is its share of all
harm. Doubt lowers that, and so does having ended while something else is still wrong. A hint has no
harm, so it scores by the strength of its evidence, below every culprit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.combine import (
    with_one_for_each_cause,
    with_one_for_each_component,
)
from meshsleuth.diagnoser.ranking.detectors.registry import DETECTORS
from meshsleuth.diagnoser.ranking.evidence import Evidence, Question
from meshsleuth.diagnoser.ranking.finding import HOST, Finding
from meshsleuth.diagnoser.ranking.spectra import Spectra

MAX_HINTS = 10
_HALF_SCORE_RATIO = 50
"""The log-likelihood ratio at which a hint scores 0.5."""
_LEAST_HARM = 0.01
"""A gross departure may have done none yet."""
_MORE_THAN_STRAY = 4
"""So much harm that goes on comes before all that has ended. Three stray failures do not."""
_BELOW = 0.9
"""Any factor below 1 would keep the order."""


@dataclass
class Suspect:
    finding: Finding
    score: float
    instance: str | None = None
    since_s: float | None = None
    until_s: float | None = None
    """Its start and its end, if they are known better than from the window's slices."""

    @property
    def ended_s(self) -> float | None:
        """None while it goes on."""
        episode = self.finding.episode
        return (self.until_s or episode.end_s) if episode and episode.has_ended else None


def rank_suspects(evidence: Evidence) -> tuple[list[Suspect], Finding | None]:
    """Also return what is wrong with the host, if anything is."""
    question = evidence.question
    findings = with_one_for_each_cause([detect(evidence) for detect in DETECTORS], evidence)
    told = (one for one in findings if one.role == "culprit" or one.harm)
    host = next((finding for finding in told if finding.component == HOST), None)
    findings = [one for one in findings if one.component != HOST and _is_wanted(one, question)]
    weights = _weights(findings)
    findings = with_one_for_each_component(findings, weights.__getitem__)
    suspects = _scored(findings)
    services = Spectra(evidence.tally, "service", question.counted)

    def order(suspect: Suspect) -> tuple[bool, float, float, bool, str, str]:
        # Within a tie, the service that has least to do with passing transactions comes first.
        finding = suspect.finding
        return (
            finding.role != "culprit",
            -suspect.score,
            -services.ochiai((finding.service, None)),
            finding.symptom != "failures",
            finding.service,
            finding.component[1] or "",
        )

    suspects.sort(key=order)
    surplus = {id(one) for one in [s for s in suspects if s.finding.role == "hint"][MAX_HINTS:]}
    return [suspect for suspect in suspects if id(suspect) not in surplus], host


def _is_wanted(finding: Finding, question: Question) -> bool:
    """Real failures are always listed, even those that are only a hint."""
    return question.hints or finding.role != "hint" or finding.failures > 0


def _certainty(finding: Finding) -> float:
    return finding.doubt.certainty if finding.doubt else 1.0


def _weights(findings: Sequence[Finding]) -> dict[Finding, float]:
    weights = {
        one: _strength(one) if one.role == "hint" else max(one.harm, _LEAST_HARM) * _certainty(one)
        for one in findings
    }
    culprits = [one for one in findings if one.role == "culprit"]
    ended = [one for one in culprits if one.episode and one.episode.has_ended]
    lasting = [
        weights[one]
        for one in culprits
        if one not in ended
        and max(one.harm, one.episode.hits if one.episode else 0) >= _MORE_THAN_STRAY
    ]
    if ended and lasting:
        factor = min(1.0, _BELOW * min(lasting) / max(weights[one] for one in ended))
        weights |= {one: weights[one] * factor for one in ended}
    return weights


def _strength(hint: Finding) -> float:
    ratio = hint.log_likelihood_ratio
    return ratio / (ratio + _HALF_SCORE_RATIO) * _certainty(hint)


def _scored(findings: Sequence[Finding]) -> list[Suspect]:
    weights = _weights(findings)
    culprits = {one.component: one for one in findings if one.role == "culprit"}
    # Suspects that are blamed for the same harm tie, and it counts once.
    best_of_group: dict[int, Finding] = {}
    leaders: dict[Component, Finding] = {}
    for component, one in culprits.items():
        if id(one.group) not in best_of_group or not one.group:
            members = [one, *(culprits[other] for other in one.group if other in culprits)]
            best_of_group[id(one.group)] = max(members, key=lambda m: (weights[m], m.component[0]))
        leaders[component] = best_of_group[id(one.group)]
    total = sum(weights[one] / _certainty(one) for one in dict.fromkeys(leaders.values()))
    scores = {one: round(weights[leaders[one.component]] / total, 12) for one in culprits.values()}
    ceiling = _BELOW * min(scores.values()) if scores else 1.0
    for one in findings:
        if one.role == "hint":
            scores[one] = ceiling * weights[one]
        elif one.role == "bystander":
            scores[one] = ceiling * (1 + weights[one] / max(total, weights[one])) / 2
    return [Suspect(one, scores[one]) for one in findings]
