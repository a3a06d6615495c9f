"""Blame each failure on where it starts, unless a sample shows that it came from elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from meshsleuth.common.percentages import percent
from meshsleuth.diagnoser.counts.histograms import Profile
from meshsleuth.diagnoser.counts.tallies import Component, Tally
from meshsleuth.diagnoser.ranking.attribution.absorbed_failures import absorbed_failure_leads
from meshsleuth.diagnoser.ranking.attribution.correlated_callees import correlated_callee_leads
from meshsleuth.diagnoser.ranking.attribution.refusals import refusal_leads
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    cases_in,
    few_of_each_transaction,
    weight_of,
)
from meshsleuth.diagnoser.ranking.attribution.unusual_sizes import unusual_size_leads
from meshsleuth.diagnoser.ranking.finding import (
    Suspect,
    Symptom,
    at_level,
    name_of,
    others_in,
    rise,
)
from meshsleuth.diagnoser.ranking.ochiai import Spectra
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import reason_of

_CAUSE_WORDS = {
    "no_response": "no response",
    "exception": "an exception",
    "content": "wrong content",
    "late": "a late answer",
}
_MORE_THAN_USUAL, _MERE_CHANCE = 8.0, 1.5
_NEARLY_ALL = 0.9
"""Once this share of an operation's failures is traced elsewhere, the rest is taken to follow."""


def failure_suspects(
    spectra: Spectra, tally: Tally, sample: Sequence[Assembled], window: Profile, baseline: Profile
) -> list[Suspect]:
    all_cases = cases_in(sample, tally, spectra.counted)
    cases = few_of_each_transaction(all_cases)
    leads = unusual_size_leads(cases, window, baseline)
    leads += refusal_leads(_unsettled(cases, leads), window, baseline)
    leads += correlated_callee_leads(_unsettled(cases, leads), tally)
    ledger = _Ledger(spectra, all_cases)
    for lead in leads:
        ledger.follow(lead, "wrong_value", clears_origin=True)
    for lead in absorbed_failure_leads(cases, sample):
        # The absorbed failure is still one, though it did not reach the entry call.
        ledger.follow(lead, "failures", clears_origin="masked" not in spectra.counted)
    return ledger.suspects()


def _unsettled(
    cases: Sequence[SampledFailure], leads: Sequence[Attribution]
) -> list[SampledFailure]:
    settled = {case for lead in leads for case in lead.cases}
    return [case for case in cases if case not in settled]


def excuse_the_usual(suspects: Sequence[Suspect], spectra: Spectra, usual: Spectra) -> None:
    """Failures that are no commoner than in a chosen baseline do not explain what has changed."""
    for suspect in suspects:
        places = [suspect.component, *suspect.group]
        now, before = (_failures_at(places, side) for side in (spectra, usual))
        is_as_common = now[0] > 0 and now[0] * before[1] < 2 * before[0] * now[1]
        # One failure more or less in a rare kind is chance, whatever the ratio.
        is_as_common |= min(now[0], before[0]) > 0 and rise(*now, *before) < _MERE_CHANCE
        if is_as_common and rise(*now, *before) < _MORE_THAN_USUAL:
            suspect.role, suspect.score = "hint", suspect.score / 100
            suspect.why += f" The baseline had them too: {before[0]:,} in {before[1]:,}."


def _failures_at(places: Sequence[Component], spectra: Spectra) -> tuple[int, int]:
    spectrum = max((spectra[place] for place in places), key=lambda s: s.started.total())
    return min(spectrum.started.total(), spectrum.involved), spectrum.involved


class _Ledger:
    def __init__(self, spectra: Spectra, cases: Sequence[SampledFailure]) -> None:
        self._spectra = spectra
        self._cases: dict[Component, list[SampledFailure]] = defaultdict(list)
        for case in cases:
            self._cases[self._place(case)].append(case)
        self._lost: dict[Component, dict[Component, float]] = defaultdict(dict)
        self._gained: dict[Component, list[tuple[Attribution, list[SampledFailure], Symptom]]] = (
            defaultdict(list)
        )
        self._groups: dict[Component, list[Component]] = {}
        self._failures = sum(spectrum.started.total() for spectrum in spectra.values())
        """One for each component at which a transaction's failure starts, so the parts add up."""

    def _place(self, case: SampledFailure) -> Component:
        return at_level(self._spectra.by, *case.place)

    def follow(self, lead: Attribution, symptom: Symptom, *, clears_origin: bool) -> None:
        suspects = list(dict.fromkeys(at_level(self._spectra.by, *s) for s in lead.suspects))
        for suspect in suspects:
            if foreign := [case for case in lead.cases if self._place(case) != suspect]:
                self._gained[suspect].append((lead, foreign, symptom))
            if len(suspects) > 1:
                self._groups.setdefault(suspect, suspects)
        if not clears_origin:
            self._failures += weight_of(c for c in lead.cases if self._place(c) not in suspects)
        for case in lead.cases:
            if clears_origin and self._place(case) not in suspects:
                lost = self._lost[self._place(case)]
                lost[suspects[0]] = lost.get(suspects[0], 0) + case.weight

    def suspects(self) -> list[Suspect]:
        origins = [
            c for c, spectrum in self._spectra.items() if spectrum.started and spectrum.failed
        ]
        found = {c: self._suspect(c) for c in dict.fromkeys([*origins, *self._gained])}
        groups = {id(members): members for members in self._groups.values()}
        scores = {key: max(found[m].score for m in members) for key, members in groups.items()}
        for component, members in self._groups.items():
            found[component].group = others_in(members, component)
            found[component].score = scores[id(members)]
        return list(found.values())

    def _suspect(self, component: Component) -> Suspect:
        spectra, spectrum = self._spectra, self._spectra[component]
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
            why = f"{started:,} failures show here, but they lead to {source}."
            score = spectra.ochiai(component, started)
            return Suspect(component, "failures", "bystander", score, why, shown_by)
        sentences = [self._own_failures(component, kept, own)] if kept else []
        symptom: Symptom = gains[0][2] if weight_of(gained) > kept else "failures"
        if gains:
            sentences.append(self._traced_failures(gained, gains[0][0], gains[0][2]))
            sentences[-1] += "" if kept else self._overlap()
        score = spectra.ochiai(component, explains)
        return Suspect(
            component, symptom, "culprit", score, " ".join(sentences), shown_by, explains
        )

    def _own_failures(
        self, component: Component, started: int, own: Sequence[SampledFailure]
    ) -> str:
        spectrum = self._spectra[component]
        causes = " or ".join(_CAUSE_WORDS[cause] for cause, _ in spectrum.started.most_common())
        reason = reason_of(own[0].origin) if own else None
        return (
            f"{self._of_all(started)} start here, with {causes}: "
            f"{percent(started / spectrum.involved)} of its {spectrum.involved:,} transactions."
            + self._overlap()
            + (f" Latest: {reason}" if reason else "")
        )

    def _traced_failures(
        self, cases: Sequence[SampledFailure], lead: Attribution, symptom: Symptom
    ) -> str:
        count = self._of_all(min(weight_of(cases), self._spectra.all_failed))
        if symptom == "failures":
            return f"About {count} start here. {lead.why}"
        places = Counter(case.place for case in cases).most_common()
        more = f" and {len(places) - 1} more" if len(places) > 1 else ""
        return f"About {count}, at {name_of(places[0][0])}{more}, lead here. {lead.why}"

    def _of_all(self, count: int) -> str:
        return f"{count:,} of {max(self._failures, self._spectra.all_failed):,} failures"

    def _overlap(self) -> str:
        """Say why there are more failures than failed transactions, if there are."""
        failed = self._spectra.all_failed
        if self._failures <= failed:
            return ""
        if failed == 1:
            return " The one failed transaction has several failures."
        return f" Some of the {failed:,} failed transactions have several failures."


def _is_among(cases: Sequence[SampledFailure]) -> Callable[[Assembled], bool]:
    known = {id(case.transaction) for case in cases}
    return lambda transaction: id(transaction) in known
