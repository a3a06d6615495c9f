"""A sampled failure, and an attribution: the claim that some of them have their cause elsewhere."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from meshsleuth.contracts.records import CHECKED, Call
from meshsleuth.diagnoser.counts.tallies import Component, Operation, Tally
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import origins_of, reached_entry

_TINY = 4
"""Bodies such as `{}`, `ok` and `null` match by chance."""
_MAX_EXAMINED_ORIGINS = 20
"""A closer look at one origin walks its whole transaction, so their number needs a bound. This one
is a guess at more operations than fail by themselves in one request. The rest keep their blame."""


@dataclass(frozen=True, eq=False)
class SampledFailure:
    transaction: Assembled
    origin: Call
    weight: float
    """How many of the counted failures it stands for."""

    @property
    def place(self) -> Operation:
        return operation_of(self.origin)

    @cached_property
    def maker(self) -> Call:
        """The call that made the origin's answer."""
        call, has_own_check = self.origin, bool(self.origin.flags & CHECKED)
        for _ in self.transaction.calls:
            source = relayed_from(self.transaction, call)
            if source is None or (has_own_check and source.flags & CHECKED):
                break
            call = source
        return call


@dataclass
class Attribution:
    """Failures that belong to other operations than those at which they were counted."""

    cases: Sequence[SampledFailure]
    suspects: Sequence[Operation]
    """Several, if the evidence cannot tell them apart."""
    why: str


def operation_of(call: Call) -> Operation:
    return call.service, call.operation


def relayed_from(transaction: Assembled, call: Call) -> Call | None:
    """Return the call whose answer this one only passed on: a refusal, or a body of its length."""
    if not (below := transaction.children.get(call.id)) or (last := below[-1]).phase:
        return None
    refused = min(call.status or 0, last.status or 0) >= 400
    relayed = call.response_bytes == last.response_bytes and (last.response_bytes or 0) > _TINY
    return last if refused or relayed else None


def few_of_each_transaction(cases: Iterable[SampledFailure]) -> list[SampledFailure]:
    taken: Counter[int] = Counter()
    few = []
    for case in cases:
        taken[id(case.transaction)] += 1
        if taken[id(case.transaction)] <= _MAX_EXAMINED_ORIGINS:
            few.append(case)
    return few


def weight_of(cases: Iterable[SampledFailure]) -> int:
    return round(sum(case.weight for case in cases))


def sampled_failures_in(
    sample: Sequence[Assembled], tally: Tally, counted: Collection[str]
) -> list[SampledFailure]:
    totals: Counter[tuple[Component, str]] = Counter()
    for service, operation, outcome, _, count in tally.origins():
        totals[(service, operation), outcome] += count if outcome in counted else 0
    found = []
    for transaction in sample:
        origins = origins_of(transaction)
        seen = reached_entry(transaction, origins)
        kinds = {(operation_of(o), "failed" if o.id in seen else "masked"): o for o in origins}
        found += [(transaction, origin, kind) for kind, origin in kinds.items() if totals[kind]]
    sampled = Counter(kind for *_, kind in found)
    return [
        SampledFailure(whole, origin, totals[kind] / sampled[kind]) for whole, origin, kind in found
    ]
