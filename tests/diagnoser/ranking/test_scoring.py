"""A detector only states its evidence. Scores, order, status and summary follow from that."""

import pytest

from meshsleuth.diagnoser.ranking import scoring
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.ranking.finding import Finding
from tests.diagnoser.records import diagnosed, tree


@pytest.fixture
def ranked(monkeypatch):
    def rank(*findings, hints=False):
        monkeypatch.setattr(scoring, "DETECTORS", (*scoring.DETECTORS, lambda _: list(findings)))
        return diagnosed([tree("web", tree("cart"))], Question("service", hints=hints))

    return rank


def finding(service, role, ratio):
    why = f"{service} hums."
    return Finding(
        (service, None),
        "hums",
        role,
        why,
        harm=ratio,
        log_likelihood_ratio=ratio,
        headline="it hums",
    )


def test_a_new_detectors_culprit_leads_the_ranking(ranked):
    result = ranked(finding("web", "bystander", 500), finding("cart", "culprit", 50))

    assert result.status == "suspects"
    assert result.summary.startswith("The top suspect is cart: it hums.")
    first, second = result.ranking
    assert (first.service, first.symptom, first.score) == ("cart", "hums", 1)
    assert second.score < first.score


@pytest.mark.parametrize("hints", [False, True])
def test_a_hint_raises_no_alarm_and_is_listed_only_on_request(ranked, hints):
    result = ranked(finding("cart", "hint", 500), hints=hints)
    assert (result.status, len(result.ranking)) == ("healthy", hints)
