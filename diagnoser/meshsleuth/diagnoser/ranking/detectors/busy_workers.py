"""Find services whose requests queue because all their workers are busy, and what holds those.

A request that waits for a worker is slow whatever it asks for, so every operation looks slow. The
one that holds the workers takes longer than the others, by the time that it runs.
"""

from collections import Counter
from collections.abc import Sequence

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.diagnoser.counts.histograms import OWN, Series, bucket_ms, quantile_bucket
from meshsleuth.diagnoser.counts.saturation import UNACCEPTED, seconds_with
from meshsleuth.diagnoser.ranking.episodes import Episode, latest_spell
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import HINT_RATIO, Finding
from meshsleuth.diagnoser.ranking.wording import counted, in_ms

_LEAST_SHARE = 0.4
"""Of the spell's seconds. A busy server has a connection in its queue now and then."""
_QUICKEST = 0.2
"""An operation's quickest calls hardly queued, so they show how long it runs."""
_CLEARLY_LONGER, _LEAST_HOLD_MS = 2, 50


def detect(evidence: Evidence) -> list[Finding]:
    findings = []
    for service in sorted({s.service for s in evidence.profile if s.kind == UNACCEPTED}):
        own = [s for s in evidence.profile if (s.kind, s.service) == (UNACCEPTED, service)]
        spell = latest_spell(evidence.slices, seconds_with(own))
        if spell and spell.hits >= _LEAST_SHARE * spell.trials:
            findings.append(_finding(service, own, spell, evidence))
    return findings


def _finding(service: str, queues: Sequence[Series], spell: Episode, evidence: Evidence) -> Finding:
    lengths = {series: evidence.during(series, spell) for series in queues}
    longest = max(max(own, default=0) for own in lengths.values())
    text = f"requests queue for a free worker: up to {counted(longest, 'connection')} waited"
    why = f"All workers of {service} are busy, so {text}."
    holder, held_ms = _holder(service, spell, evidence)
    if holder:
        why += f" {holder} holds them, for {in_ms(held_ms)} a request."
    callees = {edge.service for edge in evidence.tally.edges() if edge.caller == service}
    callees |= {report.stall.service for report in evidence.stalls if report.reporter == service}
    return Finding(
        evidence.question.component(service, holder),
        "slow",
        "hint",
        why,
        log_likelihood_ratio=max(HINT_RATIO, spell.hits),
        headline="its requests queue for busy workers",
        facts=[Fact(kind="resource", text=text)],
        episode=spell,
        instances=[series.caller for series, own in lengths.items() if own and series.caller],
        accounts_for=lambda other: other.service == service and other.is_about_waiting,
        # Workers that wait for a slow callee are busy through no fault of their own.
        follows_from=lambda other: (
            other.service in callees - {service}
            and other.role == "culprit"
            and other.is_about_waiting
            and (other.is_unanswered or other.added_ms >= max(held_ms, _LEAST_HOLD_MS))
        ),
    )


def _holder(service: str, spell: Episode, evidence: Evidence) -> tuple[str | None, float]:
    """Return the operation that holds the workers by its own time, if one does, and that time."""
    # The calls that held the workers at the spell's end finish after it.
    since = spell._replace(end_s=spell.end_s + 10)
    runs_ms: Counter[str] = Counter()
    for series in evidence.profile:
        if (series.kind, series.service) == (OWN, service) and (
            times := evidence.during(series, since)
        ):
            runs_ms[series.operation] = round(bucket_ms(quantile_bucket(times, _QUICKEST)))
    ranked = [*runs_ms.most_common(2), ("", 0), ("", 0)]
    (operation, longest_ms), (_, next_ms) = ranked[:2]
    if longest_ms >= max(_LEAST_HOLD_MS, _CLEARLY_LONGER * next_ms) and next_ms:
        return operation, longest_ms
    return None, 0.0
