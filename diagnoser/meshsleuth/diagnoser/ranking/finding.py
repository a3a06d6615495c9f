"""What an analysis finds, and the arithmetic that the analyses share."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, Literal

from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.transactions.assembly import Assembled

type By = Literal["operation", "service"]
type Role = Literal["culprit", "bystander", "hint"]
"""A bystander shows the effects of another's fault. A hint is too weak to raise an alarm."""
type Symptom = Literal["failures", "wrong_value", "slow", "stalled", "early_return"]

MAX_GROUP: Final = 50
"""Each member of a group lists the others, so an answer would grow with the square of its size."""


@dataclass
class Suspect:
    component: Component
    symptom: Symptom
    role: Role
    score: float
    """From 0 to 1."""
    why: str
    shown_by: Callable[[Assembled], bool]
    """Whether a transaction is an example of it."""
    explains: int = 0
    """Failed transactions."""
    group: list[Component] = field(default_factory=list)
    """The others that the evidence cannot tell from it."""


def score_of(evidence: float) -> float:
    """Bring a log-likelihood ratio to the scale of Ochiai. One that just alarms is about 0.2."""
    return evidence / (evidence + 50)


def at_level(by: By, service: str, operation: str | None) -> Component:
    return service, operation if by == "operation" else None


def others_in(group: Sequence[Component], member: Component) -> list[Component]:
    return [other for other in group[: MAX_GROUP + 1] if other != member][:MAX_GROUP]


def name_of(component: Component) -> str:
    return " ".join(filter(None, component))


def in_ms(milliseconds: float) -> str:
    return f"{milliseconds:,.0f} ms" if milliseconds >= 10 else f"{milliseconds:.2g} ms"


def log_likelihood(hits: float, trials: float, chance: float | None = None) -> float:
    """Of so many hits, by default under the chance that fits them best."""
    if not trials:
        return 0.0
    chance = hits / trials if chance is None else chance
    return (hits * math.log(chance) if hits else 0.0) + (
        (trials - hits) * math.log(1 - chance) if hits < trials else 0.0
    )


def surprise(hits: float, trials: float, chance: float) -> float:
    """The log-likelihood ratio for more hits than chance gives. 10 is a chance of about 1e-5."""
    if hits <= chance * trials:
        return 0.0
    return log_likelihood(hits, trials) - log_likelihood(hits, trials, chance)


def rise(hits: float, trials: float, usual_hits: float, usual_trials: float) -> float:
    """The same, against a chance that is itself known only from a sample."""
    if hits * usual_trials <= usual_hits * trials:
        return 0.0
    apart = log_likelihood(hits, trials) + log_likelihood(usual_hits, usual_trials)
    return apart - log_likelihood(hits + usual_hits, trials + usual_trials)
