"""Rank the components of a window by how likely each is to be at fault.

`ochiai` asks how alike "this component took part" and "the transaction failed" are. It cannot
separate components that always run together, and knows nothing of time. `origin` merges what the
analyses in `blame` find.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Literal

from meshsleuth.diagnoser.counts.histograms import Profile, Slice
from meshsleuth.diagnoser.counts.tallies import ORIGIN, ROW, Component, Tally, select
from meshsleuth.diagnoser.ranking.detectors.early_returns import early_return_suspects
from meshsleuth.diagnoser.ranking.detectors.failures import excuse_the_usual, failure_suspects
from meshsleuth.diagnoser.ranking.detectors.slowness import slow_suspects
from meshsleuth.diagnoser.ranking.detectors.stalls import ReportedStall, stall_suspects
from meshsleuth.diagnoser.ranking.finding import (
    MAX_GROUP,
    By,
    Role,
    Suspect,
    Symptom,
    at_level,
    name_of,
    others_in,
)
from meshsleuth.diagnoser.ranking.ochiai import Spectra
from meshsleuth.diagnoser.transactions.assembly import Assembled

type Method = Literal["origin", "ochiai"]
type Failures = Literal["any", "visible"]

EXAMPLES = 3
MAX_HINTS = 10
_ROLES: Sequence[Role] = ("culprit", "bystander", "hint")


@dataclass(frozen=True)
class Question:
    by: By = "operation"
    method: Method = "origin"
    failures: Failures = "any"
    hints: bool = False

    @property
    def counted(self) -> tuple[str, ...]:
        return ("failed", "masked") if self.failures == "any" else ("failed",)

    def needs_rows(self, tally: Tally) -> bool:
        """They tell Ochiai's twins, and which callees supply a wrong value."""
        causes = {cause for *_, cause, _ in select(tally, ORIGIN)}
        return "content" in causes or (self.method == "ochiai" and bool(causes))


@dataclass(frozen=True)
class Evidence:
    tally: Tally
    profile: Profile
    failed: Sequence[Assembled] = ()
    """A sample, newest first, with some of each origin."""
    baseline: Profile = field(default_factory=dict)
    chosen_baseline: Tally | None = None
    """All counts of the baseline, if the user chose it."""
    slices: Sequence[Slice] = ()
    stalls: Sequence[ReportedStall] = ()


@dataclass(frozen=True)
class Member:
    service: str
    operation: str | None


@dataclass(frozen=True)
class Entry:
    rank: int
    service: str
    operation: str | None
    score: float
    ochiai: float
    failed: int
    passed: int
    why: str
    examples: list[str]
    role: Role | None
    symptom: Symptom | None
    explains: int | None
    group: list[Member]


def find_suspects(observed: Evidence, question: Question) -> list[Suspect]:
    """Return them in the order of the ranking."""
    spectra = Spectra(observed.tally, question.by, question.counted)
    if question.method == "ochiai":
        return sorted(_by_ochiai(spectra, observed.tally), key=lambda s: (-s.score, s.component))
    window, baseline = observed.profile, observed.baseline
    found = failure_suspects(spectra, observed.tally, observed.failed, window, baseline)
    if observed.chosen_baseline is not None:
        usual = Spectra(observed.chosen_baseline, question.by, question.counted)
        excuse_the_usual(found, spectra, usual)
    others = slow_suspects(window, observed.slices, baseline, question.by)
    others += stall_suspects(observed.stalls, question.by)
    if question.hints:
        others += early_return_suspects(window, baseline, question.by)
    found = _merged([*found, *(s for s in others if question.hints or s.role != "hint")])
    _scale_below_culprits(found)
    services = Spectra(observed.tally, "service", question.counted)
    # Within a tie, the service that has least to do with passing transactions is listed first.
    found.sort(
        key=lambda s: (
            s.role != "culprit",
            (-s.score, -services.ochiai((s.component[0], None)), s.symptom != "failures"),
            s.component,
        )
    )
    surplus = [id(suspect) for suspect in found if suspect.role == "hint"][MAX_HINTS:]
    return [suspect for suspect in found if id(suspect) not in surplus]


def entries_of(
    suspects: Sequence[Suspect], tally: Tally, question: Question, sample: Sequence[Assembled]
) -> list[Entry]:
    spectra = Spectra(tally, question.by, question.counted)
    is_origin = question.method == "origin"
    ranks: dict[tuple[bool, float], int] = {}
    return [
        Entry(
            ranks.setdefault((suspect.role == "culprit", suspect.score), place),
            *suspect.component,
            score=suspect.score,
            ochiai=spectra.ochiai(suspect.component),
            failed=spectra[suspect.component].failed,
            passed=spectra[suspect.component].passed,
            why=suspect.why + _group_words(suspect.group),
            examples=[t.trace for t in islice(filter(suspect.shown_by, sample), EXAMPLES)],
            role=suspect.role if is_origin else None,
            symptom=suspect.symptom if is_origin else None,
            explains=suspect.explains if is_origin else None,
            group=[Member(*member) for member in suspect.group],
        )
        for place, suspect in enumerate(suspects, start=1)
    ]


def _by_ochiai(spectra: Spectra, tally: Tally) -> Iterable[Suspect]:
    twins = _twins(spectra, tally)
    involved: dict[int, set[Component]] = {}

    def took_part(component: Component, transaction: Assembled) -> bool:
        if id(transaction) not in involved:
            calls = transaction.calls.values() if transaction.outcome in spectra.counted else ()
            involved[id(transaction)] = {
                at_level(spectra.by, c.service, c.operation) for c in calls
            }
        return component in involved[id(transaction)]

    for component, spectrum in list(spectra.items()):
        if spectrum.involved:
            why = (
                f"Took part in {spectrum.failed:,} of {spectra.all_failed:,} failed transactions, "
                f"and in {spectrum.passed:,} that passed."
            )
            shown_by = partial(took_part, component)
            score, group = spectra.ochiai(component), twins.get(component, [])
            yield Suspect(component, "failures", "culprit", score, why, shown_by, group=group)


def _twins(spectra: Spectra, tally: Tally) -> dict[Component, list[Component]]:
    """Group the suspects that took part in exactly the same transactions."""
    rows: dict[Component, set[int]] = defaultdict(set)
    for number, (_, operations, _) in enumerate(select(tally, ROW)):
        for service, operation in operations:
            rows[service, operation if spectra.by == "operation" else None].add(number)
    groups: dict[frozenset[int], list[Component]] = defaultdict(list)
    for component in sorted(component for component in rows if spectra[component].failed):
        groups[frozenset(rows[component])].append(component)
    return {c: others_in(group, c) for group in groups.values() for c in group}


def _merged(suspects: Iterable[Suspect]) -> list[Suspect]:
    """Give a component one entry: its strongest, with the reasons of all that are no weaker."""
    merged: dict[Component, Suspect] = {}
    for suspect in sorted(suspects, key=lambda s: (_ROLES.index(s.role), -s.score)):
        if (first := merged.get(suspect.component)) is None:
            merged[suspect.component] = replace(suspect)
        elif suspect.role == first.role and suspect.symptom != first.symptom:
            first.why += f" {suspect.why}"
            first.explains += suspect.explains
        elif suspect.role == "hint" and suspect.score > first.score:
            first.why, first.score = f"{first.why} {suspect.why}", suspect.score
    return list(merged.values())


def _scale_below_culprits(suspects: Sequence[Suspect]) -> None:
    """Bystanders and hints rank below every culprit, and their scores must show that order."""
    weakest = min((s.score for s in suspects if s.role == "culprit"), default=None)
    for suspect in suspects:
        if weakest is not None and suspect.role != "culprit":
            suspect.score *= weakest * 0.9


def _group_words(group: Sequence[Component]) -> str:
    names = ", ".join(map(name_of, group[:3]))
    if len(group) > 3:
        names += f" and {'at least ' if len(group) == MAX_GROUP else ''}{len(group) - 3} more"
    return f" The evidence cannot tell it from {names}." if group else ""
