"""Blame a failure on the first callee whose response had lost a field, or changed a field's type.

A harmless change may well be there when something else breaks. So the failures must go with it:
they have it far more often than the callee's other responses do, or they began when it did.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.records import Call
from meshsleuth.diagnoser.baselines.response_fields import FieldChange, field_changes
from meshsleuth.diagnoser.counts.histograms import FIELDS, Series
from meshsleuth.diagnoser.counts.likelihood import log_likelihood_ratio
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
)
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.transactions.origins import cause_of

_NEEDED_RATIO = 2.0
_MOSTLY = 0.5
_HARMLESS_AFTER_FAILURES = 5
"""If the caller passed, with the change in place, where so many failures were due, it copes."""
_HARMLESS_AFTER_PASSES = 10


def by_changed_field(cases: Sequence[SampledFailure], evidence: Evidence) -> Iterator[Attribution]:
    in_window = {
        (series.service, series.operation): changes
        for series, recent, usual in evidence.series_of(FIELDS)
        if (changes := field_changes(recent, usual))
    }

    @lru_cache(maxsize=1024)
    def changes_in(callee: Operation, fields: tuple[str, ...]) -> list[FieldChange]:
        return field_changes(Counter(fields), evidence.baseline[Series(FIELDS, *callee)])

    suspects = {
        case: [call for call in _suppliers(case) if operation_of(call) in in_window]
        for case in (cases if in_window else ())
    }
    sampled: dict[tuple[Operation, Operation], list[list[FieldChange]]] = defaultdict(list)
    for case, calls in suspects.items():
        for call in calls:
            if call.fields is not None:
                callee = operation_of(call)
                sampled[case.place, callee].append(changes_in(callee, call.fields))

    @cache
    def presumed(place: Operation, callee: Operation) -> list[FieldChange]:
        """A response that was not sampled is taken to be like most of those that were."""
        if alike := sampled.get((place, callee)):
            changed = list(filter(None, alike))
            return changed[0] if len(changed) >= _MOSTLY * len(alike) else []
        return [
            one for one in in_window[callee] if _share(_samples(one, callee, evidence)) >= _MOSTLY
        ]

    accused: dict[tuple[Operation, Operation], list[tuple[SampledFailure, FieldChange]]]
    accused = defaultdict(list)
    for case, calls in suspects.items():
        for call in calls:
            callee, fields = operation_of(call), call.fields
            if (
                changes := presumed(case.place, callee)
                if fields is None
                else changes_in(callee, fields)
            ):
                accused[case.place, callee].append((case, changes[0]))
                break
    for (place, callee), found in accused.items():
        own, change = [case for case, _ in found], found[0][1]
        if _goes_with(own, change, place, callee, evidence):
            known = (one for one in in_window[callee] if one.key == change.key)
            change = next(known, change)
            text = change.describe()
            fact = Fact(kind="response", text=text, count=change.responses)
            why = f"Its response has changed: {text}."
            yield Attribution(own, [callee], why, "changed_response", [fact])


def _suppliers(case: SampledFailure) -> list[Call]:
    if cause_of(case.origin) == "content":
        return case.finished_before
    # An error page is no changed response.
    return case.finished_before[:-1] if cause_of(case.origin) == "exception" else []


def _samples(change: FieldChange, callee: Operation, evidence: Evidence) -> list[tuple[int, int]]:
    """For each slice: the callee's responses that show the change, and those that could have."""
    series = Series(FIELDS, *callee)
    return [change.count_in(part.tally.histogram(series)) for part in evidence.slices]


def _share(counts: Sequence[tuple[int, int]]) -> float:
    """Of the responses from the first that showed the change to the last."""
    shown = [place for place, (hits, _) in enumerate(counts) if hits]
    own = counts[shown[0] : shown[-1] + 1] if shown else []
    return sum(hits for hits, _ in own) / max(1, sum(trials for _, trials in own))


def _goes_with(
    cases: Sequence[SampledFailure],
    change: FieldChange,
    place: Operation,
    callee: Operation,
    evidence: Evidence,
) -> bool:
    counted = evidence.question.counted
    failures = evidence.tally.starting_at(place, counted)
    samples = _samples(change, callee, evidence)
    share = min(0.99, max(0.01, _share(samples)))
    sampled = max(len(cases), round(failures / cases[0].weight))
    if share < _MOSTLY and log_likelihood_ratio(len(cases), sampled, share) >= _NEEDED_RATIO:
        return True
    runs = [
        (p.tally.starting_at(place, counted), p.tally.involving(place)) for p in evidence.slices
    ]
    changed = next((n for n, (hits, _) in enumerate(samples) if hits), 0)
    # A new sidecar reports no fields at first, so the change came after the last usual sample.
    last_usual = max((n for n in range(changed) if samples[n][1]), default=0)
    first_failure = next((n for n in range(last_usual, len(runs)) if runs[n][0]), last_usual)
    (failed_before, ran_before), (_, passes), (failed_since, ran_since) = (
        (sum(failed for failed, _ in own), sum(ran for _, ran in own))
        for own in (runs[:last_usual], runs[changed:first_failure], runs[first_failure:])
    )
    rate = failed_since / max(1, ran_since)
    has_coped = passes >= _HARMLESS_AFTER_PASSES and passes * rate >= _HARMLESS_AFTER_FAILURES
    failed_already = failed_before > 1 and failed_before >= _MOSTLY * rate * ran_before
    is_stray = failed_since < _HARMLESS_AFTER_FAILURES and rate < 1 / _HARMLESS_AFTER_PASSES
    return not (has_coped or failed_already or is_stray)
