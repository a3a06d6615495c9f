"""Find operations whose JSON responses have lost a field, or changed a field's type.

Alone that is a hint, since a caller may never have read the field. Where failures go with it,
`attribution/changed_fields.py` moves them here.
"""

from collections import Counter

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.baselines.response_fields import FieldChange, field_changes
from meshsleuth.diagnoser.counts.histograms import FIELDS, Series
from meshsleuth.diagnoser.counts.tallies import Tally
from meshsleuth.diagnoser.ranking.episodes import latest_episode
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding
from meshsleuth.diagnoser.transactions.assembly import Assembled

_NAMED = 3


def detect(evidence: Evidence) -> list[Finding]:
    findings = []
    for series, recent, usual in evidence.series_of(FIELDS):
        changes = [c for c in field_changes(recent, usual) if c.log_likelihood_ratio >= HINT_RATIO]
        if changes and (finding := _finding(series, changes[:_NAMED], evidence)):
            findings.append(finding)
    return findings


def _finding(series: Series, changes: list[FieldChange], evidence: Evidence) -> Finding | None:
    clearest, component = changes[0], evidence.question.component(*series[1:3])

    def counts(tally: Tally) -> tuple[int, int]:
        return clearest.count_in(tally.histogram(series))

    def shown_by(transaction: Assembled) -> list[Call]:
        own = (c for c in transaction.calls.values() if (c.service, c.operation) == series[1:3])
        return [call for call in own if clearest.count_in(Counter(call.fields))[0]]

    episode = latest_episode(evidence.slices, counts)
    if not episode or not field_changes(
        evidence.during(series, episode), evidence.usual_when_it_began(series, episode)
    ):
        return None
    why = (
        f"The response of {series.service} {series.operation} has changed: {clearest.describe()}, "
        f"in {episode.hits:,.0f} of {episode.trials:,.0f} sampled responses."
    )
    return Finding(
        component,
        "changed_response",
        "hint",
        why,
        log_likelihood_ratio=clearest.log_likelihood_ratio,
        facts=[Fact(kind="response", text=c.describe(), count=c.responses) for c in changes],
        shown_by=shown_by,
        shows_in_passes=True,
        episode=episode,
        counts=counts,
        # Under heavy load few failed transactions hold a sample, and only their size shows it.
        accounts_for=lambda other: (other.component, other.symptom) == (component, "wrong_value"),
    )
