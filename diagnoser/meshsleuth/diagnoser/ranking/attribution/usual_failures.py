"""Count as harm only the failures that go beyond what is usual."""

from collections import defaultdict
from collections.abc import Sequence

from meshsleuth.diagnoser.baselines.statuses import own_failures_in
from meshsleuth.diagnoser.counts.histograms import STATUS
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding, others_in
from meshsleuth.diagnoser.ranking.spectra import Spectra

_MORE_THAN_USUAL = 8.0
"""A rise this clear is never excused by the baseline. Chance gives it about once in 30,000."""
_MERE_CHANCE = 1.5
"""A rise this weak is always excused. Chance gives it about once in 25."""
_LEAST_CALLS = 50
"""A share that was learned from fewer counts for less."""
_LEAST_SHARE = 0.1
"""Usual failures are still failures, so they keep this much of their weight."""


def discount_the_usual(findings: Sequence[Finding], evidence: Evidence) -> None:
    if evidence.chosen_baseline is None:
        expected = _failures_as_learned(evidence)
        for finding in findings:
            _lower(finding, expected[finding.component] if finding.symptom == "failures" else 0)
        return
    usual = Spectra(evidence.chosen_baseline, evidence.spectra.by, evidence.question.counted)
    for finding in findings:
        places = [finding.component, *others_in(finding.group, finding.component)]
        now, before = (_failures_at(places, side) for side in (evidence.spectra, usual))
        _lower(finding, now[1] * before[0] / max(1, before[1]))
        is_as_common = now[0] > 0 and now[0] * before[1] < 2 * before[0] * now[1]
        # One failure more or less in a rare kind is chance, whatever the ratio.
        is_as_common |= min(now[0], before[0]) > 0 and rise_ratio(*now, *before) < _MERE_CHANCE
        if is_as_common and rise_ratio(*now, *before) < _MORE_THAN_USUAL:
            finding.role = "hint"
            finding.log_likelihood_ratio = now[0] / (now[0] + before[0])
            finding.why += (
                f" This is not new: in the baseline, {before[0]:,} of its {before[1]:,} "
                "transactions failed here too."
            )


def _lower(finding: Finding, usual_failures: float) -> None:
    finding.harm = max(finding.harm - usual_failures, _LEAST_SHARE * finding.harm)


def _failures_as_learned(evidence: Evidence) -> dict[Component, float]:
    """Only failures that were there from the first call are learned. They remain culprits."""
    expected: dict[Component, float] = defaultdict(float)
    for series, recent, _ in evidence.series_of(STATUS):
        if evidence.history and own_failures_in(recent):
            usual = evidence.history.usual(series, evidence.bounds_s[0] - 1)
            share = own_failures_in(usual) / max(_LEAST_CALLS, usual.total())
            component = evidence.question.component(series.service, series.operation)
            expected[component] += share * recent.total()
    return expected


def _failures_at(places: Sequence[Component], spectra: Spectra) -> tuple[int, int]:
    spectrum = max((spectra[place] for place in places), key=lambda s: s.started.total())
    return min(spectrum.started.total(), spectrum.involved), spectrum.involved
