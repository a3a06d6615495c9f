"""Keep a failure that its caller copes with from hiding the caller's own failure.

If `web` usually answers well although `ads` fails, then `ads` does not explain a failure of `web`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
)
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import cause_of, origins_of

_LEAST_ABSORBED = 3
"""A judgement: once or twice may be a wrong link."""
_LEAST_SHARE = 1 / 3
"""Guesses: a caller has a fallback if it coped so often, and with this share of the failures."""

type _Edge = tuple[Operation, Operation]


def by_absorbed_failure(
    cases: Sequence[SampledFailure], sample: Sequence[Assembled]
) -> Iterator[Attribution]:
    absorbed = _absorbed_edges(sample)
    hidden: dict[_Edge, list[SampledFailure]] = defaultdict(list)
    for case in cases if absorbed else ():
        transaction = case.transaction
        chain = [case.origin, *transaction.ancestors(case.origin)]
        harmless = [
            call.id
            for call, parent in pairwise(chain)
            if (operation_of(parent), operation_of(call)) in absorbed
        ]
        above = {call.id for call in chain[1:]}
        for origin in origins_of(transaction, harmless) if harmless else ():
            if origin.id in above:
                hidden[operation_of(origin), case.place].append(case)
    for (place, below), own in hidden.items():
        why = (
            f"{name_of(below)} fails in those transactions too, but that is not the cause: "
            f"{name_of(place)} copes with the same failure in other transactions."
        )
        yield Attribution(own, [place], why, "failures")


def _absorbed_edges(sample: Sequence[Assembled]) -> set[_Edge]:
    failures: Counter[_Edge] = Counter()
    absorbed: Counter[_Edge] = Counter()
    for transaction in sample:
        for parent in transaction.calls.values():
            below = transaction.children.get(parent.id, ())
            # One that passed on another go was needed all the same.
            # And a caller that cannot see a failed check has only passed a wrong value on.
            passed = {operation_of(c) for c in below if not c.phase or cause_of(c) == "content"}
            for callee in {operation_of(call) for call in below} - passed:
                failures[operation_of(parent), callee] += 1
                absorbed[operation_of(parent), callee] += not parent.phase
    return {
        edge
        for edge, count in absorbed.items()
        if count >= max(_LEAST_ABSORBED, _LEAST_SHARE * failures[edge])
    }
