"""What a detector returns. It states the evidence, and `scoring` turns that into a score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Final, Literal

from meshsleuth.contracts.api.ranking import Role
from meshsleuth.diagnoser.counts.tallies import Component
from meshsleuth.diagnoser.transactions.assembly import Assembled

HINT_RATIO: Final = 2.0
"""Weak evidence is enough for a hint: chance gives this much about once in 40 tries."""
MAX_GROUP: Final = 50
"""Each member of a group lists the others, so an answer would grow with the square of its size."""


type Discount = Literal["as_in_baseline", "other_end_of_link"]
"""Why a finding weighs less: the baseline has it too, or a slow link's other end is likelier."""


@dataclass
class Finding:
    """Give its strength as either `blamed_failures` or `log_likelihood_ratio`."""

    component: Component
    """The suspect, from `evidence.question.component`."""
    symptom: str
    """A word or two for what was seen, such as "slow". Users see it, and programs match it."""
    role: Role
    """A culprit makes the status `suspects`. A hint is listed only if the user asks for hints.

    Call a component a bystander if it only passes on what its callee does.
    """
    why: str
    """Whole sentences that name the suspect, what it did, and what is usual."""
    blamed_failures: int | None = None
    """For a finding about failed transactions: how many of them point here."""
    log_likelihood_ratio: float = 0.0
    """For any other finding. See `counts/likelihood.py`. From about 12 on, call it a culprit."""
    discount: Discount | None = None
    headline: str | None = None
    """For the summary, such as "it is slow". Any culprit that is not about failures needs one."""
    shown_by: Callable[[Assembled], bool] = lambda _: False
    """Whether a transaction is an example of it. `measures_of` gives what it was counted as."""
    shows_in_passes: bool = False
    """Its examples are to be looked for among passed transactions too."""
    explains: int = 0
    """The failed transactions that are put down to it."""
    group: Sequence[Component] = ()
    """Those that the evidence cannot tell apart. It may list the suspect itself."""


def others_in(group: Sequence[Component], member: Component) -> list[Component]:
    return [other for other in group[: MAX_GROUP + 1] if other != member][:MAX_GROUP]
