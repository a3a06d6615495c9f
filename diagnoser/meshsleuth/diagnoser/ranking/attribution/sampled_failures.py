"""A sampled failure, and an attribution: the claim that some of them have their cause elsewhere."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.contracts.records import CHECKED, ORPHAN, Call
from meshsleuth.diagnoser.counts.tallies import Component, Operation, Tally
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import origins_of, reached_entry

_TINY = 4
"""Bodies such as `{}`, `ok` and `null` match by chance."""
_MAX_EXAMINED_ORIGINS = 20
"""A closer look at one origin walks its whole transaction, so their number needs a bound. This one
is a guess at more operations than fail by themselves in one request. The rest keep their blame."""


class CallsByPlace:
    """One for each transaction, so that its many origins do not each search all of it."""

    def __init__(self, transaction: Assembled) -> None:
        self.calls: dict[Component, list[Call]] = defaultdict(list)
        for call in transaction.calls.values():
            self.calls[operation_of(call)].append(call)
            self.calls[call.service, None].append(call)
        orphans = {call.id: call for call in transaction.calls.values() if call.flags & ORPHAN}
        self.cut_off = orphans | transaction.descendants(orphans.values())
        """The calls below a span that is missing."""


@dataclass(frozen=True, eq=False)
class SampledFailure:
    transaction: Assembled
    origin: Call
    weight: float
    """How many of the counted failures it stands for."""
    index: "CallsByPlace"

    @property
    def place(self) -> Operation:
        return operation_of(self.origin)

    @cached_property
    def top(self) -> Call:
        """The entry call, or the highest call above the origin that was recorded."""
        return (self.transaction.ancestors(self.origin) or [self.origin])[-1]

    @cached_property
    def finished_before(self) -> list[Call]:
        """The calls whose answers could have led to it, in order, and last the origin itself."""
        finished = [call for call, is_done in walk(self.transaction, self.top) if is_done]
        return finished[: next(n for n, call in enumerate(finished, 1) if call is self.origin)]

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
    symptom: str = "wrong_value"
    facts: Sequence[Fact] = ()


def operation_of(call: Call) -> Operation:
    return call.service, call.operation


def relayed_from(transaction: Assembled, call: Call) -> Call | None:
    """Return the call whose answer this one only passed on: a refusal, or a body of its length."""
    if not (below := transaction.children.get(call.id)) or (last := below[-1]).phase:
        return None
    refused = min(call.status or 0, last.status or 0) >= 400
    relayed = call.response_bytes == last.response_bytes and (last.response_bytes or 0) > _TINY
    return last if refused or relayed else None


def walk(transaction: Assembled, top: Call) -> Iterator[tuple[Call, bool]]:
    """Yield each call as it begins, and again with True as it finishes."""
    pending, seen = [(top, False)], set()
    while pending:
        call, finished = pending.pop()
        yield call, finished
        if not finished and call.id not in seen:
            seen.add(call.id)
            pending.append((call, True))
            pending += [(c, False) for c in reversed(transaction.children.get(call.id, ()))]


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
        index = CallsByPlace(transaction)
        found += [(transaction, index, o, kind) for kind, o in kinds.items() if totals[kind]]
    sampled = Counter(kind for *_, kind in found)
    return [
        SampledFailure(whole, origin, totals[kind] / sampled[kind], index)
        for whole, index, origin, kind in found
    ]
