"""Blame wrong state on the operation that has stopped writing it.

If `orders` no longer tells `accounts` of a sale, that transaction passes, and a later one reads a
wrong balance. Nothing in the failed transaction shows why. The usual calls of `orders` do.
"""

import re
from collections.abc import Iterator, Sequence

from meshsleuth.contracts.api.ranking import Fact
from meshsleuth.diagnoser.baselines.statuses import refusals_in
from meshsleuth.diagnoser.counts.histograms import PATH, STATUS, Histogram, Series
from meshsleuth.diagnoser.counts.likelihood import rise_ratio
from meshsleuth.diagnoser.counts.tallies import Operation
from meshsleuth.diagnoser.ranking.attribution.sampled_failures import Attribution, SampledFailure
from meshsleuth.diagnoser.ranking.evidence import Evidence
from meshsleuth.diagnoser.ranking.wording import name_of
from meshsleuth.diagnoser.transactions.origins import cause_of

_NEEDED_RATIO = 3.0
_WRITE = re.compile(
    r"(POST|PUT|PATCH|DELETE|INSERT|UPDATE|H?SET\w*|H?DEL|H?INCR\w*|publish|mutation)\b",
    re.IGNORECASE,
)


def by_skipped_write(cases: Sequence[SampledFailure], evidence: Evidence) -> Iterator[Attribution]:
    left = [case for case in cases if cause_of(case.origin) == "content"]
    for series, recent, usual in evidence.series_of(PATH) if left else ():
        for write, skipping in _skipped_writes(series, recent, usual, evidence):
            if readers := [case for case in left if (write[0], None) in case.index.calls]:
                left = [case for case in left if case not in readers]
                text = f"{skipping:,} of its requests left out their call to {name_of(write)}"
                why = f"{text} and passed. The failed transactions read from {write[0]}."
                fact = Fact(kind="calls", text=text, count=skipping)
                yield Attribution(readers, [(series.service, series.operation)], why, facts=[fact])


def _skipped_writes(
    series: Series, recent: Histogram, usual: Histogram, evidence: Evidence
) -> Iterator[tuple[Operation, int]]:
    known = {frozenset(path) for path in usual}
    # A request that is refused leaves out its writes with good reason.
    refused = refusals_in(evidence.tally.histogram(series._replace(kind=STATUS)))
    for path, count in recent.items():
        whole = next((one for one, _ in usual.most_common() if set(path) < set(one)), ())
        write = next((one for one in whole if one not in path and _WRITE.match(one[1])), None)
        if write is None or frozenset(path) in known:
            continue
        unexplained = sum(n for other, n in recent.items() if write not in other) - refused
        if (
            rise_ratio(max(0, min(count, unexplained)), recent.total(), 0, usual.total())
            >= _NEEDED_RATIO
        ):
            yield write, count
