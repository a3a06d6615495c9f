"""Follow a wrong refusal to the callee that advised it, with a 200 such as `{"allowed": false}`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from meshsleuth.diagnoser.counts.histograms import Profile, answer_of
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import (
    Attribution,
    Operation,
    SampledFailure,
    operation_of,
)
from meshsleuth.diagnoser.ranking.finding import name_of

_YES_OR_NO = 2


def refusal_leads(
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
        why = f"It gave the rarer of its two answers, and {name_of(refuser)} then refused."
        yield Attribution(own, [adviser], why)
