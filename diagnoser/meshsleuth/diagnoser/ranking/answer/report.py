"""Put a ranking together, with its totals and with what weakens it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from meshsleuth.contracts.api.ranking import BaselineUse, Quality, Ranking, Totals
from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.counts.histograms import OWN
from meshsleuth.diagnoser.counts.tallies import LINK, LOST, TOTAL, Tally
from meshsleuth.diagnoser.ranking.answer.entries import entries_of
from meshsleuth.diagnoser.ranking.answer.status import BlindSpots, assess, blind_spot
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.ochiai_method import ochiai_suspects
from meshsleuth.diagnoser.ranking.scoring import rank_suspects
from meshsleuth.diagnoser.transactions.assembly import Assembled


def totals_of(tally: Tally) -> Totals:
    return Totals(
        passed=tally[TOTAL, "passed"],
        failed=tally.failed_transactions(),
        masked=tally[TOTAL, "masked"],
        incomplete=tally[TOTAL, "incomplete"],
    )


class Diagnosis:
    """In two steps, because only the suspects say what more is worth reading."""

    def __init__(self, evidence: Evidence) -> None:
        self._evidence = evidence
        self.suspects, self._host = rank_suspects(evidence)
        self._culprits = [suspect for suspect in self.suspects if suspect.finding.role == "culprit"]
        if evidence.question.method == "ochiai":
            self.suspects = ochiai_suspects(evidence)

    def report(
        self,
        passed: Sequence[Assembled],
        *,
        blind_spots: BlindSpots | None = None,
        defects: Mapping[str, int] | None = None,
    ) -> Ranking:
        evidence = self._evidence
        question, tally, bounds_s = evidence.question, evidence.tally, evidence.bounds_s
        blind_spots = blind_spots or BlindSpots()
        entries = entries_of(self.suspects, evidence, [*evidence.failed, *passed])
        culprits = list(self._culprits)
        if question.method == "origin" and culprits and len(entries[0].instances) == 1:
            culprits[0] = replace(culprits[0], instance=entries[0].instances[0])
        status, summary = assess(tally, question, self.suspects, culprits, blind_spots, self._host)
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
                host_saturated=self._host is not None,
                blind_spot=blind_spot(tally, blind_spots),
                is_pending=blind_spots.pending is not None,
                **(defects or {}),
            ),
            baseline=_baseline_use(evidence),
            ranking=entries,
        )


def _baseline_use(evidence: Evidence) -> BaselineUse:
    calls = {series: h.total() for series, h in evidence.profile.items() if series.kind == OWN}
    known = {series for series, h in evidence.baseline.items() if h.total() >= MIN_CALLS}
    judged = sum(count for series, count in calls.items() if series in known)
    return BaselineUse(
        source="learned" if evidence.chosen_baseline is None else "chosen",
        coverage=judged / sum(calls.values()) if calls else None,
    )
