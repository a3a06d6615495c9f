"""Find a read that has become many times as slow, while the rest of its database has not."""

from collections import Counter
from typing import NamedTuple

from meshsleuth.diagnoser.baselines.reads import MANY_TIMES, Read, is_busy, maybe_slow_reads
from meshsleuth.diagnoser.baselines.slowdowns import Slowdown, slow_episode, slowdown
from meshsleuth.diagnoser.counts.histograms import OWN, Histogram, Series
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.evidence import Evidence


class SlowRead(NamedTuple):
    read: Read
    slowdown: Slowdown
    stretch_s: tuple[float, float]


def slow_read(series: Series, evidence: Evidence) -> SlowRead | None:
    """Return the clearest one in a `WORKLOAD` series."""
    recent, usual = (one.get(series, Counter()) for one in (evidence.profile, evidence.baseline))
    found = (
        SlowRead(read, *episode)
        for read in maybe_slow_reads(series, recent, usual).values()
        if (
            episode := slow_episode(
                read.times_in, read.times(recent), evidence.slices, read.usual, MANY_TIMES
            )
        )
    )
    own = (one for one in found if _is_its_own(one, evidence))
    return max(own, key=lambda one: one.slowdown.log_likelihood_ratio, default=None)


def _is_its_own(slow: SlowRead, evidence: Evidence) -> bool:
    """It is not, if the read began that slow, as on a cold cache, or if all calls slowed."""
    read, stretch = slow.read, Episode(*slow.stretch_s, hits=0, trials=0)
    usual_then = read.times(evidence.usual_when_it_began(read.series, stretch))
    since = slowdown(read.times(evidence.during(read.series, stretch)), usual_then, MANY_TIMES)
    if not (since and since.alarming):
        return False
    parts = evidence.slices_of(stretch)
    others: Histogram = sum((read.others_in(part.tally.histograms) for part in parts), Counter())
    own = (*evidence.by_service(OWN)[read.series.service], read.series)
    profile_then = {series: evidence.usual_when_it_began(series, stretch) for series in own}
    return not is_busy(others, read.others_in(profile_then))
