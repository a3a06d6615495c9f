"""Compare an operation's times only among calls that had as much to do.

If large queries go from 2% to 30% of an operation's calls, the operation is slower and nothing is
wrong. So calls are divided into those whose workload is usually quick, those whose workload is
usually slow, and those that had more to do than any quick call before, which cannot be judged.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS, Slowdown, slow_limit, slowdown
from meshsleuth.diagnoser.counts.histograms import Histogram, Workload, quantile_bucket, time_bucket

_LARGER_DOUBLINGS = 2
_SMALL_DOUBLINGS = 9
"""Under 512 bytes, a size says nothing of the work behind it."""
_SLOWEST_MISS = time_bucket(1000)
"""A judgement: a cold cache or a new query is no excuse for more than a second."""
_NEW_TARGETS = 10
"""A smoke test asks for a few targets, which may be in a cache even the first time."""
_MOST_OF_A_STATEMENT = 0.75

type _Times = dict[Workload, Histogram]


def comparable_times(recent: Histogram, usual: Histogram) -> list[tuple[Histogram, Histogram]]:
    """Take two `WORKLOAD` histograms. Return the pairs of times that may be compared."""
    now, before = by_workload(recent), by_workload(usual)
    heavy = heavy_workloads(before, slow_limit(sum(before.values(), Counter())))
    light = [load for load in before if load not in heavy]
    only_repeats = sum(before[load].total() for load in light if load.is_new_target) < _NEW_TARGETS
    quick: Histogram = Counter()
    for load, times in now.items():
        if load in light or not (load in heavy or is_larger(load, light)):
            is_untried = (load.is_new_target and only_repeats) or _is_new_query(load, light)
            quick.update({b: n for b, n in times.items() if not is_untried or b > _SLOWEST_MISS})
    pairs = [(quick, sum((before[load] for load in light), Counter()))]
    return pairs + [(now[load], before[load]) for load in heavy if load in now]


def is_explained_by_workload(recent: Histogram, usual: Histogram, least_ratio: float) -> bool:
    """Say whether comparable calls show no slowdown that is this clear."""
    if not recent or usual.total() < MIN_CALLS:
        return False
    found = (slowdown(now, before) for now, before in comparable_times(recent, usual))
    return all(one is None or one.log_likelihood_ratio < least_ratio for one in found)


def slow_statements(recent: Histogram, usual: Histogram) -> Iterator[Slowdown]:
    """Find a statement that has become slow among the many that share its operation.

    A new statement is held to its operation's times, if a known caller has begun to send it.
    """
    now, before = by_workload(recent), by_workload(usual)
    callers = {load.caller_hash for load in before}
    for statement in sorted({load.statement_hash for load in now} - {0}):
        known = [times for load, times in before.items() if load.statement_hash == statement]
        own = {load: times for load, times in now.items() if load.statement_hash == statement}
        times = (t for load, t in own.items() if known or load.caller_hash in callers)
        found = slowdown(sum(times, Counter()), sum(known or before.values(), Counter()))
        if found and found.alarming and found.share >= _MOST_OF_A_STATEMENT:
            yield found


def heavy_workloads(usual: _Times, limit: int) -> set[Workload]:
    return {load for load, times in usual.items() if quantile_bucket(times, 0.5) > limit}


def is_larger(load: Workload, light: list[Workload]) -> bool:
    size = max([_SMALL_DOUBLINGS - 1, *(other.size_doublings for other in light)])
    calls = max((other.call_doublings for other in light), default=0)
    return load.size_doublings >= size + _LARGER_DOUBLINGS or load.call_doublings > calls


def _is_new_query(load: Workload, light: list[Workload]) -> bool:
    """The quick calls all came from other pages, with other statements."""
    return not any(
        load.statement_hash == other.statement_hash or load.caller_hash == other.caller_hash
        for other in light
    )


def by_workload(values: Histogram) -> _Times:
    times: _Times = defaultdict(Counter)
    for (*load, bucket), count in values.items():
        times[Workload(*load)][bucket] += count
    return dict(times)
