"""Blame a wrong refusal on the callee that advised it.

A service may ask another whether to go ahead, get a 200 with `{"allowed": false}`, and answer 403.
If a check rejects that 403, and the callee gave the rarer of its only two answers, it is blamed.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from meshsleuth.common.percentages import percent
from meshsleuth.diagnoser.counts.histograms import Profile, answer_of
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    SampledFailure,
    operation_of,
)
from meshsleuth.diagnoser.ranking.wording import name_of

_YES_OR_NO = 2


def by_refusal(
    cases: Sequence[SampledFailure], window: Profile, baseline: Profile
) -> Iterator[Attribution]:
    advised: dict[tuple[Operation, Operation], list[SampledFailure]] = defaultdict(list)
    for case in cases:
        below = case.transaction.children.get(case.maker.id)
        if below and case.origin.phase == "content" and (case.maker.status or 0) >= 400:
            series, answer = answer_of(below[-1])
            known = baseline.get(series, Counter()) + window.get(series, Counter())
            if len(known) == _YES_OR_NO and answer == known.most_common()[-1][0]:
                advised[operation_of(below[-1]), operation_of(case.maker)].append(case)
    for (adviser, refuser), own in advised.items():
        series, answer = answer_of(own[0].transaction.children[own[0].maker.id][-1])
        known = baseline.get(series, Counter()) + window.get(series, Counter())
        why = (
            f"{name_of(adviser)} gave an answer that it gives to "
            f"{percent(known[answer] / known.total())} of calls. {name_of(refuser)} then refused "
            f"the request with status {own[0].maker.status}."
        )
        yield Attribution(own, [adviser], why)
