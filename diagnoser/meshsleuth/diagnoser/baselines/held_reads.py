"""Keep the calls of a read that has become many times as slow out of the baseline.

They may be too quick or too few to fail a trial of their operation. So they wait here, and are
learned only if they prove to be strays, or if the whole database has become slower.
"""

from collections import Counter
from dataclasses import dataclass, field

from meshsleuth.diagnoser.baselines.reads import (
    MANY_TIMES,
    Read,
    by_statement,
    is_busy,
    maybe_slow_reads,
)
from meshsleuth.diagnoser.baselines.slowdowns import EPISODE_CALLS, episode_limit
from meshsleuth.diagnoser.counts.histograms import Histogram, Profile, Series


@dataclass
class _Held:
    usual_others: Histogram | None = None
    others: Histogram = field(default_factory=Counter)
    values: Histogram = field(default_factory=Counter)
    in_a_row: int = 0
    """How many came while most of the read's calls were slow."""


class HeldReads:
    def __init__(self) -> None:
        self._held: dict[Series, dict[int, _Held]] = {}

    def sift(self, series: Series, baseline: Profile, recent: Profile) -> Histogram:
        """Return the values that may be learned now: most of the new, and some that were held."""
        new = recent[series]
        reads = maybe_slow_reads(series, new, baseline.get(series, {}))
        if not (reads or self._held.get(series)):
            return new
        held, learned = self._held.setdefault(series, {}), new.copy()
        for statement, own in by_statement(new).items():
            read = reads.get(statement)
            slow = _slow_ones(own, read) if read else Counter()
            learned -= slow
            if read and 2 * slow.total() >= own.total():
                run = held.setdefault(statement, _Held())
                run.usual_others = run.usual_others or read.others_in(baseline)
                run.others += read.others_in(recent)
                run.values += slow
                run.in_a_row += slow.total()
                if run.in_a_row >= EPISODE_CALLS and is_busy(run.others, run.usual_others):
                    learned += held.pop(statement).values
                continue
            ended = held.pop(statement, _Held())
            if ended.in_a_row >= EPISODE_CALLS:
                continue  # The slow ones of this moment are the run's last.
            learned += ended.values
            if slow:  # They may be the first of a run.
                held[statement] = _Held(values=slow)
        return learned


def _slow_ones(values: Histogram, read: Read) -> Histogram:
    limit = episode_limit(read.usual, MANY_TIMES)
    return Counter({one: n for one, n in values.items() if one[-1] > limit and read.includes(one)})
