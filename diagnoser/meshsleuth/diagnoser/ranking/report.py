"""A ranking with all that it rests on, as the API and `diagnose` give it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, Field

from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS
from meshsleuth.diagnoser.counts.histograms import OWN
from meshsleuth.diagnoser.counts.tallies import LINK, LOST, SKIPPED, TOTAL, Component, Tally, select
from meshsleuth.diagnoser.ranking.finding import By
from meshsleuth.diagnoser.ranking.scoring import (
    Entry,
    Evidence,
    Failures,
    Method,
    Question,
    entries_of,
    find_suspects,
)
from meshsleuth.diagnoser.ranking.status import BlindSpots, Status, assess
from meshsleuth.diagnoser.transactions.assembly import Assembled


class Totals(BaseModel):
    passed: int
    failed: int
    masked: int
    incomplete: int


class Quality(BaseModel):
    dropped_records: int
    late_records: int
    unreadable_batches: int
    skipped_checks: int
    unattached_exceptions: int = Field(description="Logged, but of no one request.")
    inferred_link_share: float
    silent_services: list[str]
    ingest_lag_s: float
    redis_problem: str | None = Field(description="Why Redis takes no new records.")
    refused_connections: int = Field(description="Turned away by a sidecar with no descriptors.")
    unmatched_checks: list[str] = Field(description="The subjects of checks that met no call.")
    stalled_calls: int = Field(description="Still open after a long time, and so in no count.")
    missing_parents: int = Field(0, description="This and the rest count defects of a file.")
    duplicate_spans: int = 0
    cycles: int = 0
    skewed_spans: int = 0
    unreadable_spans: int = 0
    unreadable_lines: int = 0


class BaselineUse(BaseModel):
    source: Literal["learned", "chosen"]
    coverage: float | None = Field(description="The share of calls whose time could be judged.")


class Ranking(BaseModel):
    status: Status
    summary: str
    method: Method
    by: By
    failures: Failures
    start: datetime
    end: datetime
    transactions: Totals
    quality: Quality
    baseline: BaselineUse
    ranking: list[Entry]


def totals_of(tally: Tally) -> Totals:
    return Totals(
        passed=tally[TOTAL, "passed"],
        failed=tally[TOTAL, "failed"] + tally[TOTAL, "masked"],
        masked=tally[TOTAL, "masked"],
        incomplete=tally[TOTAL, "incomplete"],
    )


class Diagnosis:
    """In two steps, because only the suspects say which passed transactions are worth reading."""

    def __init__(self, observed: Evidence, question: Question) -> None:
        self._observed = observed
        self._question = question
        self._listed = by_origin = find_suspects(observed, question)
        if question.method != "origin":
            by_origin = find_suspects(observed, replace(question, method="origin"))
        self._culprits = [suspect for suspect in by_origin if suspect.role == "culprit"]

    def shown_by_passes(self) -> list[Component]:
        return [s.component for s in self._listed if s.symptom in ("slow", "early_return")]

    def report(
        self,
        passed: Sequence[Assembled],
        bounds_s: tuple[float, float],
        *,
        blind_spots: BlindSpots | None = None,
        defects: Mapping[str, int] | None = None,
    ) -> Ranking:
        observed, question, tally = self._observed, self._question, self._observed.tally
        blind_spots = blind_spots or BlindSpots()
        status, summary = assess(tally, question, self._listed, self._culprits, blind_spots)
        inferred, carried = tally[LINK, "inferred"], tally[LINK, "header"]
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
                skipped_checks=sum(count for _, count in select(tally, SKIPPED)),
                unattached_exceptions=tally[LOST, "unattached"],
                inferred_link_share=inferred / (inferred + carried) if inferred else 0.0,
                silent_services=list(blind_spots.silent_services),
                ingest_lag_s=round(blind_spots.lag_s, 1),
                redis_problem=blind_spots.redis_problem,
                refused_connections=tally[LOST, "refused"],
                unmatched_checks=list(blind_spots.unmatched_checks),
                stalled_calls=sum(stall.calls for stall in blind_spots.open_calls),
                **(defects or {}),
            ),
            baseline=_baseline_use(observed),
            ranking=entries_of(self._listed, tally, question, [*observed.failed, *passed]),
        )


def _baseline_use(observed: Evidence) -> BaselineUse:
    calls = {series: h.total() for series, h in observed.profile.items() if series.kind == OWN}
    known = {series for series, h in observed.baseline.items() if h.total() >= MIN_CALLS}
    judged = sum(count for series, count in calls.items() if series in known)
    return BaselineUse(
        source="learned" if observed.chosen_baseline is None else "chosen",
        coverage=judged / sum(calls.values()) if calls else None,
    )
