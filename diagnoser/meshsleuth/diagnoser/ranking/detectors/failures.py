"""Blame each failure on the call at which it starts.

The counts say where every failure started. The rules in `attribution/` then look at a sample of
whole transactions, and may show that some of those failures came from elsewhere: a check fails at
`web`, but the wrong value was made by `quotes`. Their counts then move to the real cause.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from meshsleuth.common.percentages import percent
from meshsleuth.contracts.protocols.base import is_work
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.ranking.attribution.absorbed_failures import by_absorbed_failure
from meshsleuth.diagnoser.ranking.attribution.correlated_callees import by_correlated_callee
from meshsleuth.diagnoser.ranking.attribution.refusals import by_refusal
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    few_of_each_transaction,
    sampled_failures_in,
    weight_of,
)
from meshsleuth.diagnoser.ranking.attribution.unusual_sizes import by_unusual_size
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.finding import Finding, others_in
from meshsleuth.diagnoser.ranking.spectra import Spectra
from meshsleuth.diagnoser.ranking.wording import counted, name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import reason_of

_CAUSE_WORDS = {
    "no_response": "gave no response",
    "exception": "returned an error",
    "content": "failed a check on its response",
    "late": "answered too late",
}
_MORE_THAN_USUAL = 8.0
"""A rise this clear is never excused by the baseline. Chance gives it about once in 30,000."""
_MERE_CHANCE = 1.5
"""A rise this weak is always excused. Chance gives it about once in 25."""
_NEARLY_ALL = 0.9
"""Once this share of an operation's failures is traced elsewhere, the rest is taken to follow."""


def detect(evidence: Evidence) -> list[Finding]:
    question, window, baseline = evidence.question, evidence.profile, evidence.baseline
    all_cases = sampled_failures_in(evidence.failed, evidence.tally, question.counted)
    cases = few_of_each_transaction(all_cases)
    attributions = by_unusual_size(cases, window, baseline)
    attributions += by_refusal(_unsettled(cases, attributions), window, baseline)
    attributions += by_correlated_callee(_unsettled(cases, attributions), evidence.tally)
    ledger = _Ledger(evidence, all_cases)
    for attribution in attributions:
        ledger.follow(attribution, "wrong_value", clears_origin=True)
    for attribution in by_absorbed_failure(cases, evidence.failed):
        # The absorbed failure is still one, though it did not reach the entry call.
        ledger.follow(attribution, "failures", clears_origin="masked" not in question.counted)
    findings = ledger.findings()
    if evidence.chosen_baseline is not None:
        usual = Spectra(evidence.chosen_baseline, question.by, question.counted)
        _excuse_the_usual(findings, evidence.spectra, usual)
    return findings


def _unsettled(
    cases: Sequence[SampledFailure], attributions: Sequence[Attribution]
) -> list[SampledFailure]:
    settled = {case for attribution in attributions for case in attribution.cases}
    return [case for case in cases if case not in settled]


def _excuse_the_usual(findings: Sequence[Finding], spectra: Spectra, usual: Spectra) -> None:
    """Failures that are no commoner than in a chosen baseline do not explain what has changed."""
    for finding in findings:
        places = [finding.component, *others_in(finding.group, finding.component)]
        now, before = (_failures_at(places, side) for side in (spectra, usual))
        is_as_common = now[0] > 0 and now[0] * before[1] < 2 * before[0] * now[1]
        # One failure more or less in a rare kind is chance, whatever the ratio.
        is_as_common |= min(now[0], before[0]) > 0 and rise_ratio(*now, *before) < _MERE_CHANCE
        if is_as_common and rise_ratio(*now, *before) < _MORE_THAN_USUAL:
            finding.role, finding.discount = "hint", "as_in_baseline"
            finding.why += (
                f" This is not new: in the baseline, {before[0]:,} of its {before[1]:,} "
                "transactions failed here too."
            )


def _failures_at(places: Sequence[Component], spectra: Spectra) -> tuple[int, int]:
    spectrum = max((spectra[place] for place in places), key=lambda s: s.started.total())
    return min(spectrum.started.total(), spectrum.involved), spectrum.involved


class _Ledger:
    """Moves failures from where they were counted to where they came from."""

    def __init__(self, evidence: Evidence, cases: Sequence[SampledFailure]) -> None:
        self._spectra = spectra = evidence.spectra
        self._component = evidence.question.component
        self._cases: dict[Component, list[SampledFailure]] = defaultdict(list)
        for case in cases:
            self._cases[self._place(case)].append(case)
        self._lost: dict[Component, dict[Component, float]] = defaultdict(dict)
        self._gained: dict[Component, list[tuple[Attribution, list[SampledFailure], str]]] = (
            defaultdict(list)
        )
        self._groups: dict[Component, list[Component]] = {}
        self._failures = sum(spectrum.started.total() for spectrum in spectra.values())
        """One for each component at which a transaction's failure starts, so the parts add up."""

    def _place(self, case: SampledFailure) -> Component:
        return self._component(*case.place)

    def follow(self, attribution: Attribution, symptom: str, *, clears_origin: bool) -> None:
        suspects = list(dict.fromkeys(self._component(*s) for s in attribution.suspects))
        for suspect in suspects:
            if foreign := [case for case in attribution.cases if self._place(case) != suspect]:
                self._gained[suspect].append((attribution, foreign, symptom))
            if len(suspects) > 1:
                self._groups.setdefault(suspect, suspects)
        if not clears_origin:
            self._failures += weight_of(
                c for c in attribution.cases if self._place(c) not in suspects
            )
        for case in attribution.cases:
            if clears_origin and self._place(case) not in suspects:
                lost = self._lost[self._place(case)]
                lost[suspects[0]] = lost.get(suspects[0], 0) + case.weight

    def findings(self) -> list[Finding]:
        origins = [
            c for c, spectrum in self._spectra.items() if spectrum.started and spectrum.failed
        ]
        found = {c: self._finding(c) for c in dict.fromkeys([*origins, *self._gained])}
        for component, members in self._groups.items():
            found[component].group = members
        return list(found.values())

    def _finding(self, component: Component) -> Finding:
        spectrum, name = self._spectra[component], name_of(component)
        started, sources = spectrum.started.total(), self._lost[component]
        lost = sum(sources.values())
        kept = 0 if lost >= _NEARLY_ALL * started else round(started - lost)
        gains = sorted(self._gained[component], key=lambda gain: -weight_of(gain[1]))
        gained = [case for _, cases, _ in gains for case in cases]
        explains = min(kept + weight_of(gained), spectrum.failed)
        own = self._cases[component]
        shown_by = _is_among([*gained, *own])
        if not explains and sources:
            source = name_of(max(sources, key=sources.__getitem__))
            why = f"{name} shows {counted(started, 'failure')}, but the cause is {source}."
            return Finding(component, "failures", "bystander", why, started, shown_by=shown_by)
        sentences = [self._own_failures(component, kept, own)] if kept else []
        symptom = gains[0][2] if weight_of(gained) > kept else "failures"
        if gains:
            sentences.append(self._traced_failures(name, gained, gains[0][0], gains[0][2]))
            sentences[-1] += "" if kept else self._overlap()
        why = " ".join(sentences)
        return Finding(
            component, symptom, "culprit", why, explains, shown_by=shown_by, explains=explains
        )

    def _own_failures(
        self, component: Component, started: int, own: Sequence[SampledFailure]
    ) -> str:
        spectrum = self._spectra[component]
        causes = " or ".join(_CAUSE_WORDS[cause] for cause, _ in spectrum.started.most_common())
        reason = reason_of(own[0].origin) if own else None
        return (
            f"{name_of(component)} {causes} in {started:,} of its {spectrum.involved:,} "
            f"transactions ({percent(started / spectrum.involved)})."
            + self._share_of_all(started)
            + self._overlap()
            + (f" Latest reason: {reason.removesuffix('.')}." if reason else "")
            + (_statement_and_caller(own[0]) if own else "")
        )

    def _traced_failures(
        self, name: str, cases: Sequence[SampledFailure], attribution: Attribution, symptom: str
    ) -> str:
        count = self._of_all(min(weight_of(cases), self._spectra.all_failed))
        if symptom == "failures":
            return f"About {count} start at {name}. {attribution.why}"
        places = Counter(case.place for case in cases).most_common()
        more = f" and {counted(len(places) - 1, 'other operation')}" if len(places) > 1 else ""
        return (
            f"About {count} come from {name}, though they show at "
            f"{name_of(places[0][0])}{more}. {attribution.why}"
        )

    def _share_of_all(self, count: int) -> str:
        if count >= max(self._failures, self._spectra.all_failed):
            return " Every failure starts here."
        return f" {self._of_all(count)} start here."

    def _of_all(self, count: int) -> str:
        return f"{count:,} of {max(self._failures, self._spectra.all_failed):,} failures"

    def _overlap(self) -> str:
        """Say why there are more failures than failed transactions, if there are."""
        failed = self._spectra.all_failed
        if self._failures <= failed:
            return ""
        if failed == 1:
            return " Only one transaction failed, but in several places."
        return f" Some of the {failed:,} failed transactions failed in several places."


def _statement_and_caller(case: SampledFailure) -> str:
    """A database's error is mostly a bug in the code that called it."""
    origin = case.origin
    protocol = PROTOCOLS.get(origin.protocol or "")
    if not protocol or protocol.carries_headers or protocol.is_opaque or is_work(origin.operation):
        return ""
    parent = case.transaction.calls.get(origin.parent or "")
    caller = name_of((parent.service, parent.operation)) if parent else origin.caller
    return (f" Called by {caller}." if caller else "") + (
        f" Statement: {origin.statement}" if origin.statement else ""
    )


def _is_among(cases: Sequence[SampledFailure]) -> Callable[[Assembled], bool]:
    known = {id(case.transaction) for case in cases}
    return lambda transaction: id(transaction) in known
