"""Compare each `SELECT` statement, or read, with its own usual time.

A read that has lost its index takes many times as long. On a test database that may be only a few
milliseconds more, which is under the margin of other calls, but it grows with the table. Writes
are left out, since they wait for the disk, whose time varies as much by itself.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from meshsleuth.diagnoser.baselines.slowdowns import MIN_CALLS, Slowdown, slow_limit, slowdown
from meshsleuth.diagnoser.baselines.workloads import by_workload, heavy_workloads, is_larger
from meshsleuth.diagnoser.counts.histograms import (
    OWN,
    WORKLOAD,
    Histogram,
    Series,
    Workload,
    bucket_ms,
    quantile_bucket,
    time_bucket,
)
from meshsleuth.diagnoser.counts.tallies import Tally

_MARGIN_MS = 5
MANY_TIMES: Final = ((_MARGIN_MS, 5, 0.1),)
"""Judgements: a scan of 100,000 rows takes this long, and on a busy machine one call in ten."""
_NEVER_SLOW = time_bucket(_MARGIN_MS)
_QUICKEST = 0.25
"""Other calls are judged by their quickest, since one lost index may slow several reads."""
_BUSY_FACTOR = 2
_STATEMENT = Workload._fields.index("statement_hash")

type _Values = Mapping[Any, int]
"""Of a `WORKLOAD` series: the fields of a workload, and then a time."""


@dataclass(frozen=True)
class Read:
    """One statement, as the baseline knows it."""

    series: Series
    light: list[Workload]
    heavy: set[Workload]
    """With these it has always been slow."""
    usual: Histogram
    """Of the light ones."""

    def includes(self, value: Any) -> bool:
        """A call with a far larger result had more to do."""
        if value[_STATEMENT] != self.light[0].statement_hash:
            return False
        load = Workload(*value[:-1])
        return load not in self.heavy and not is_larger(load, self.light)

    def times(self, values: _Values) -> Histogram:
        return _times_of({value: n for value, n in values.items() if self.includes(value)})

    def times_in(self, tally: Tally) -> Histogram:
        return self.times(tally.histograms.get(self.series, {}))

    def counts_above(self, limit: int) -> Callable[[Tally], tuple[int, int]]:
        def counts(tally: Tally) -> tuple[int, int]:
            times = self.times_in(tally)
            return sum(n for bucket, n in times.items() if bucket > limit), times.total()

        return counts

    def others_in(self, profile: Mapping[Any, _Values]) -> Histogram:
        """Return the times of all other calls of its database."""
        times: Histogram = Counter()
        for (kind, service, *_), values in profile.items():
            if (kind, service) == (OWN, self.series.service):
                times.update(values)
        return times - self.times(profile.get(self.series, {}))

    def slowdown_in(self, values: _Values) -> Slowdown | None:
        return slowdown(self.times(values), self.usual, MANY_TIMES)


def _times_of(values: _Values) -> Histogram:
    times: Histogram = Counter()
    for value, count in values.items():
        times[value[-1]] += count
    return +times


def by_statement(values: _Values) -> dict[int, Histogram]:
    found: dict[int, Histogram] = defaultdict(Counter)
    for value, count in values.items():
        found[value[_STATEMENT]][value] = count
    return found


def _read_of(series: Series, usual: Histogram) -> Read:
    times = by_workload(usual)
    heavy = heavy_workloads(times, slow_limit(_times_of(usual), MANY_TIMES))
    light = [load for load in times if load not in heavy]
    return Read(series, light, heavy, sum((times[load] for load in light), Counter()))


def maybe_slow_reads(series: Series, recent: _Values, usual: _Values) -> dict[int, Read]:
    """Return the known reads, by hash, that have a call long enough to be looked at."""
    if series.kind != WORKLOAD or not series.operation.startswith("SELECT"):
        return {}
    if not (wanted := {one[_STATEMENT] for one in recent if one[-1] > _NEVER_SLOW} - {0}):
        return {}
    return {
        statement: _read_of(series, own)
        for statement, own in by_statement(usual).items()
        if statement in wanted and own.total() >= MIN_CALLS
    }


def is_busy(others: Histogram, usual: Histogram) -> bool:
    """Say whether a database's other calls are slower too, as under more load."""
    now_ms, usual_ms = (bucket_ms(quantile_bucket(one, _QUICKEST)) for one in (others, usual))
    return bool(others and usual) and now_ms >= _BUSY_FACTOR * usual_ms
