"""Find when something began and whether it has ended, from its counts in each slice of time.

A running sum gains with each hit and loses with each miss, as the log-likelihood ratio of "it is
going on" against "all is as usual". An episode lasts from the sum's leaving zero to its last peak.
The sum is capped, so that a long incident ends as soon as a short one does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from meshsleuth.diagnoser.counts.histograms import Series
from meshsleuth.diagnoser.counts.tallies import Slice, Tally

type Counts = Callable[[Tally], tuple[float, float]]
"""Gives a slice's hits, and the trials that could have been hits."""

_SURE = 6.0
"""After misses that chance gives once in 400 tries, an episode is over."""
_MOST_LIKELY = 0.75
"""So that it takes five misses to end even an episode in which every trial was a hit."""
_RARER_AS_USUAL = 20
_STRAY_HITS, _STRAY_SHARE = 3, 0.25
_SHORT_BREAK_S = 5


@dataclass(frozen=True)
class WithoutHistograms:
    """Marks `Counts` that read no histogram. Those are most of the work of decoding a slice."""

    counts: Counts

    def __call__(self, tally: Tally) -> tuple[float, float]:
        return self.counts(tally)


class Episode(NamedTuple):
    start_s: float
    end_s: float
    hits: float
    trials: float
    has_ended: bool = False
    may_be_older: bool = False
    """No calm trial came before it, so it may have begun before the window."""

    def holds(self, part: Slice) -> bool:
        return self.start_s <= part.start_s and part.end_s <= self.end_s

    def overlaps(self, other: "Episode", slack_s: float) -> bool:
        return self.start_s - slack_s <= other.end_s and other.start_s - slack_s <= self.end_s


class _Point(NamedTuple):
    part: Slice
    hits: float
    trials: float


def share_of(series: Series, is_hit: Callable[[Any], bool]) -> Counts:
    """Count some values of a histogram as hits, and all as trials."""

    def counts(tally: Tally) -> tuple[int, int]:
        values = tally.histograms.get(series, {})
        return sum(n for value, n in values.items() if is_hit(value)), sum(values.values())

    return counts


def episodes_in(slices: Sequence[Slice], counts: Counts, usual_share: float = 0.0) -> list[Episode]:
    measured = ((part, *counts(part.tally)) for part in slices)
    points = [_Point(part, hits, max(hits, n)) for part, hits, n in measured if hits > 0 or n > 0]
    if not (with_hits := [place for place, point in enumerate(points) if point.hits]):
        return []
    span = points[with_hits[0] : with_hits[-1] + 1]
    share = sum(point.hits for point in span) / sum(point.trials for point in span)
    share = min(_MOST_LIKELY, max(share, 3 * usual_share))
    usual = min(max(usual_share, share / _RARER_AS_USUAL), share / 2)
    gain, loss = math.log(share / usual), math.log((1 - usual) / (1 - share))
    episodes, level, first, last = [], 0.0, None, 0
    for place, point in enumerate(points):
        change = point.hits * gain - (point.trials - point.hits) * loss
        if change > 0:
            first, last = place if first is None else first, place
            level = min(_SURE, level + change)
        elif first is not None and (level := level + change) <= 0:
            episodes.append(_episode(points, first, last, loss))
            level, first = 0.0, None
    if first is not None:
        episodes.append(_episode(points, first, last, loss))
    return episodes or [_episode(points, with_hits[0], with_hits[-1], loss)]


def latest_episode(
    slices: Sequence[Slice], counts: Counts, usual_share: float = 0.0
) -> Episode | None:
    """Return the last one that is more than a few stray hits."""
    if not (episodes := episodes_in(slices, counts, usual_share)):
        return None
    most = max(episode.hits for episode in episodes)
    least = min(most, max(_STRAY_HITS, min(_STRAY_SHARE * most, 10)))
    return next(episode for episode in reversed(episodes) if episode.hits >= least)


def start_by_the_second(seconds: Sequence[Slice], counts: Counts, rough_s: float) -> float:
    """Refine a start that is a wide bucket's edge, given the seconds on both sides of it."""
    first_s = next(
        (one.start_s for one in seconds if one.start_s >= rough_s and counts(one.tally)[0] > 0),
        rough_s,
    )
    across = (one.start_s for one in episodes_in(seconds, counts) if one.end_s > first_s)
    return min([first_s, *across])


def end_by_the_second(seconds: Sequence[Slice], counts: Counts, rough_s: float) -> float:
    """The same for an end, which is a start with time running backwards."""
    mirrored = [Slice(-one.end_s, -one.start_s, one.tally) for one in reversed(seconds)]
    return -start_by_the_second(mirrored, counts, -rough_s)


def latest_spell(slices: Sequence[Slice], seconds: Callable[[Tally], float]) -> Episode | None:
    """For a state that is sampled once a second: the last stretch with three seconds of it."""
    hits = [(part, count) for part in slices if (count := seconds(part.tally))]
    spells: list[Episode] = []
    for part, count in hits:
        last = (
            spells.pop() if spells and part.start_s - spells[-1].end_s <= _SHORT_BREAK_S else None
        )
        start_s, count = (last.start_s, count + last.hits) if last else (part.start_s, count)
        has_ended = slices[-1].end_s - part.end_s > _SHORT_BREAK_S
        spells.append(Episode(start_s, part.end_s, count, part.end_s - start_s, has_ended))
    return next((spell for spell in reversed(spells) if spell.hits >= _STRAY_HITS), None)


def _episode(points: Sequence[_Point], first: int, last: int, loss: float) -> Episode:
    own = points[first : last + 1]
    calm_before, calm_after = (
        sum(point.trials - point.hits for point in side) * loss
        for side in (points[:first], points[last + 1 :])
    )
    return Episode(
        own[0].part.start_s,
        own[-1].part.end_s,
        sum(point.hits for point in own),
        sum(point.trials for point in own),
        has_ended=calm_after >= _SURE,
        may_be_older=calm_before < _SURE,
    )
