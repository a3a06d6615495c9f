"""Put a ranking together, with its totals and with what weakens it."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice

from meshsleuth.contracts.api.ranking import BaselineUse, Entry, Member, Quality, Ranking, Totals
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.counts.histograms import OWN
from meshsleuth.diagnoser.counts.tallies import LINK, LOST, TOTAL, Component, Tally
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import MAX_GROUP, others_in
from meshsleuth.diagnoser.ranking.scoring import Suspect, rank_suspects
from meshsleuth.diagnoser.ranking.status import BlindSpots, assess
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

_EXAMPLES = 3
_NAMED = 3


def totals_of(tally: Tally) -> Totals:
    return Totals(
        passed=tally[TOTAL, "passed"],
        failed=tally[TOTAL, "failed"] + tally[TOTAL, "masked"],
        masked=tally[TOTAL, "masked"],
        incomplete=tally[TOTAL, "incomplete"],
    )


class Diagnosis:
    """In two steps, because only the suspects say which passed transactions are worth reading."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self._listed = by_origin = rank_suspects(evidence, evidence.question.method)
        if evidence.question.method != "origin":
            by_origin = rank_suspects(evidence, "origin")
        self._culprits = [suspect for suspect in by_origin if suspect.finding.role == "culprit"]

    def shown_by_passes(self) -> list[Component]:
        return [one.finding.component for one in self._listed if one.finding.shows_in_passes]

    def report(
        self,
        passed: Sequence[Assembled],
        bounds_s: tuple[float, float],
        *,
        blind_spots: BlindSpots | None = None,
        defects: Mapping[str, int] | None = None,
    ) -> Ranking:
        evidence = self._evidence
        question, tally = evidence.question, evidence.tally
        blind_spots = blind_spots or BlindSpots()
        status, summary = assess(tally, question, self._listed, self._culprits, blind_spots)
        inferred, certain = tally[LINK, "inferred"], tally[LINK, "header"] + tally[LINK, "observed"]
        return Ranking(
            status=status,
            summary=summary,
            method=question.method,
            by=question.by,
            failures=question.failures,
            start=datetime.fromtimestamp(bounds_s[0], UTC),
            end=datetime.fromtimestamp(bounds_s[1], UTC),
            transactions=totals_of(tally),
            quality=Quality(
                dropped_records=tally[LOST, "dropped"],
                late_records=tally[LOST, "late"],
                unreadable_batches=tally[LOST, "unreadable"],
                skipped_checks=tally.skipped_checks(),
                unattached_exceptions=tally[LOST, "unattached"],
                inferred_link_share=inferred / (inferred + certain) if inferred else 0.0,
                silent_services=list(blind_spots.silent_services),
                ingest_lag_s=round(blind_spots.lag_s, 1),
                redis_problem=blind_spots.redis_problem,
                refused_connections=tally[LOST, "refused"],
                unmatched_checks=list(blind_spots.unmatched_checks),
                stalled_calls=sum(stall.calls for stall in blind_spots.open_calls),
                **(defects or {}),
            ),
            baseline=_baseline_use(evidence),
            ranking=_entries(self._listed, evidence, [*evidence.failed, *passed]),
        )


def _baseline_use(evidence: Evidence) -> BaselineUse:
    calls = {series: h.total() for series, h in evidence.profile.items() if series.kind == OWN}
    known = {series for series, h in evidence.baseline.items() if h.total() >= MIN_CALLS}
    judged = sum(count for series, count in calls.items() if series in known)
    return BaselineUse(
        source="learned" if evidence.chosen_baseline is None else "chosen",
        coverage=judged / sum(calls.values()) if calls else None,
    )


def _entries(
    suspects: Sequence[Suspect], evidence: Evidence, sample: Sequence[Assembled]
) -> list[Entry]:
    spectra, is_origin = evidence.spectra, evidence.question.method == "origin"
    ranks: dict[tuple[bool, float], int] = {}
    entries = []
    for place, suspect in enumerate(suspects, start=1):
        finding = suspect.finding
        component, group = finding.component, others_in(finding.group, finding.component)
        entries.append(
            Entry(
                rank=ranks.setdefault((finding.role == "culprit", suspect.score), place),
                service=component[0],
                operation=component[1],
                score=suspect.score,
                ochiai=spectra.ochiai(component),
                failed=spectra[component].failed,
                passed=spectra[component].passed,
                why=suspect.why + _group_sentence(group),
                examples=[t.trace for t in islice(filter(finding.shown_by, sample), _EXAMPLES)],
                role=finding.role if is_origin else None,
                symptom=finding.symptom if is_origin else None,
                explains=suspect.explains if is_origin else None,
                group=[Member(service=name, operation=operation) for name, operation in group],
            )
        )
    return entries


def _group_sentence(group: Sequence[Component]) -> str:
    names = ", ".join(map(name_of, group[:_NAMED]))
    if len(group) > _NAMED:
        names += f" and {'at least ' if len(group) == MAX_GROUP else ''}{len(group) - _NAMED} more"
    return f" The evidence points just as much to {names}." if group else ""
