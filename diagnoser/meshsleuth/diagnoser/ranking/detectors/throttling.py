"""Find services that use up their CPU limit, and are held back by the kernel for it.

Many services are throttled now and then with no harm, so this is a culprit only beside slow calls.
"""

from collections import Counter

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.protocols.base import CONNECT
from meshsleuth.diagnoser.counts.histograms import Series
from meshsleuth.diagnoser.counts.saturation import THROTTLED, seconds_with
from meshsleuth.diagnoser.ranking.episodes import Episode, latest_spell
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding

_LEAST_PER_CENT = 30


def detect(evidence: Evidence) -> list[Finding]:
    findings = []
    for service, own in sorted(evidence.by_service(THROTTLED).items()):
        if spell := latest_spell(evidence.slices, seconds_with(own, _is_much)):
            findings.append(_finding(service, own, spell, evidence))
    return findings


def _is_much(reading: tuple[int, float | None]) -> bool:
    return reading[0] >= _LEAST_PER_CENT


def _finding(service: str, own: list[Series], spell: Episode, evidence: Evidence) -> Finding:
    by_instance = {series.caller: evidence.during(series, spell) for series in own}
    readings = sum(by_instance.values(), Counter())
    per_cent, limit = next(one for one, _ in readings.most_common() if _is_much(one))
    text = (
        f"it is throttled at its CPU limit{f' of {limit:g} cores' if limit else ''}, "
        f"in about {per_cent}% of the scheduler's periods"
    )
    handshakes = {
        evidence.question.component(edge.service, edge.operation)
        for edge in evidence.tally.edges()
        if (edge.caller, edge.operation) == (service, CONNECT)
    }

    def is_effect(other: Finding) -> bool:
        """A handshake takes several turns, so its time is also that of the client."""
        is_handshake = (
            other.component in handshakes and not other.operations and other.symptom == "slow"
        )
        return is_handshake or (other.service == service and other.is_about_waiting)

    return Finding(
        (service, None),
        "slow",
        "hint",
        f"{service} is short of CPU: {text}.",
        log_likelihood_ratio=HINT_RATIO,
        headline="it is throttled at its CPU limit",
        facts=[Fact(kind="resource", text=text)],
        episode=spell,
        instances=[name for name, seen in by_instance.items() if name and any(map(_is_much, seen))],
        accounts_for=is_effect,
    )
