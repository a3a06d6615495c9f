"""Rank the components of a window by how likely each is to be at fault.

`ochiai` asks how alike "this component took part" and "the transaction failed" are. It cannot
separate components that always run together. `origin` puts "the failure started here" in the
place of "took part and failed", so a caller that only passes a failure on scores nothing.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

from meshsleuth.diagnoser.evidence import Card
from meshsleuth.diagnoser.tallies import INVOLVED, ORIGIN, TOTAL, Component, Tally, select

type By = Literal["operation", "service"]
type Method = Literal["origin", "ochiai"]
type Failures = Literal["any", "visible"]

EXAMPLES = 3
_PHASE_WORDS = {
    "no_response": "no response",
    "exception": "an exception",
    "content": "wrong content",
}


@dataclass
class Spectrum:
    failed: int = 0
    passed: int = 0
    started: Counter[str] = field(default_factory=Counter)
    """The failures that started here, by phase."""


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


def ochiai(failed: int, involved: int, all_failed: int) -> float:
    return failed / math.sqrt(all_failed * involved) if failed else 0.0


def rank(
    tally: Tally, cards: Sequence[Card], by: By, method: Method, failures: Failures
) -> list[Entry]:
    counted = ("failed", "masked") if failures == "any" else ("failed",)
    all_failed = sum(tally[TOTAL, outcome] for outcome in counted)
    spectra = _spectra(tally, by, counted)
    cards = [card for card in cards if failures == "any" or not card.masked]

    def blamed(spectrum: Spectrum) -> int:
        return spectrum.failed if method == "ochiai" else spectrum.started.total()

    # Exact fractions, because rounding must neither make a tie nor break one.
    order = {
        component: Fraction(blamed(spectrum) ** 2, spectrum.failed + spectrum.passed)
        for component, spectrum in spectra.items()
        if spectrum.failed + spectrum.passed and (method == "ochiai" or blamed(spectrum))
    }
    entries: list[Entry] = []
    ranks: dict[Fraction, int] = {}
    for place, component in enumerate(sorted(order, key=lambda c: (-order[c], c)), start=1):
        spectrum = spectra[component]
        involved = spectrum.failed + spectrum.passed
        reasons = _evidence(component, cards, bool(spectrum.started)) if spectrum.failed else {}
        entries.append(
            Entry(
                ranks.setdefault(order[component], place),
                *component,
                score=ochiai(blamed(spectrum), involved, all_failed),
                ochiai=ochiai(spectrum.failed, involved, all_failed),
                failed=spectrum.failed,
                passed=spectrum.passed,
                why=_why(spectrum, all_failed, method, next(iter(reasons.values()), None)),
                examples=list(reasons),
            )
        )
    return entries


def _spectra(tally: Tally, by: By, counted: Sequence[str]) -> dict[Component, Spectrum]:
    spectra: dict[Component, Spectrum] = defaultdict(Spectrum)
    for service, operation, outcome, count in select(tally, INVOLVED):
        if (operation is None) == (by == "service"):
            if outcome in counted:
                spectra[service, operation].failed += count
            else:
                spectra[service, operation].passed += count
    for service, operation, outcome, phase, count in select(tally, ORIGIN):
        if (operation is None) == (by == "service") and outcome in counted:
            spectra[service, operation].started[phase] += count
    return spectra


def _evidence(component: Component, cards: Sequence[Card], origin: bool) -> dict[str, str | None]:
    """Return the newest transactions to look at, each with the reason for its failure there."""
    service, operation = component
    found: dict[str, str | None] = {}
    for card in cards:
        for place in card.origins if origin else [(*c, None) for c in card.components]:
            if place[0] == service and operation in (None, place[1]):
                found.setdefault(card.key.partition(":")[0], place[2])
        if len(found) == EXAMPLES:
            break
    return found


def _why(spectrum: Spectrum, all_failed: int, method: Method, reason: str | None) -> str:
    if method == "ochiai":
        return (
            f"Took part in {spectrum.failed:,} of {all_failed:,} failed transactions, "
            f"and in {spectrum.passed:,} that passed."
        )
    started, involved = spectrum.started.total(), spectrum.failed + spectrum.passed
    phases = " or ".join(_PHASE_WORDS[phase] for phase, _ in spectrum.started.most_common())
    return (
        f"{started:,} of {all_failed:,} failures start here, with {phases}: "
        f"{started / involved:.0%} of its {involved:,} transactions."
        + (f" Latest: {reason}" if reason else "")
    )
