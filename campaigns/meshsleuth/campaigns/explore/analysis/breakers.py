"""Notice when untouched transactions stop making a call, as they do behind an open breaker.

While that lasts, a trial's transaction would fail or change for a reason that is not its own fault.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from meshsleuth.campaigns.explore.analysis.call_trees import Name
from meshsleuth.contracts.api.exploration import CircuitBreaker

_SKIPS_OF_A_BREAKER = 3
"""In a row. Fewer may be a wrong link, or a connection that another trial has reset."""
LONGEST_OPEN_S = 70.0
"""Resilience4j waits the longest of the usual libraries by default, which is 60 s."""


class Edge(NamedTuple):
    caller: str
    callee: str


@dataclass
class _Episode:
    edge: Edge
    last_made_s: float
    first_skip_s: float
    last_skip_s: float
    skips: int = 0
    made_again_s: float = math.inf

    @property
    def is_breaker(self) -> bool:
        return self.skips >= _SKIPS_OF_A_BREAKER


class Breakers:
    def __init__(self) -> None:
        self._episodes: list[_Episode] = []
        self._open: dict[tuple[Name, Edge], _Episode] = {}
        self._last_usual_s: dict[Name, float] = {}

    def note_usual(self, entry: Name, at_s: float) -> None:
        """A transaction has made all the calls that its entry operation always makes."""
        self._last_usual_s[entry] = at_s
        for key in [key for key in self._open if key[0] == entry]:
            if at_s > self._open[key].last_skip_s:
                self._open.pop(key).made_again_s = at_s

    def note_skip(self, entry: Name, edge: Edge, at_s: float) -> bool:
        """Return False once it has lasted so long that it must count as the usual."""
        if (episode := self._open.get((entry, edge))) is None:
            episode = _Episode(edge, self._last_usual_s.get(entry, at_s), at_s, at_s)
            self._open[entry, edge] = episode
            self._episodes.append(episode)
        episode.skips, episode.last_skip_s = episode.skips + 1, max(at_s, episode.last_skip_s)
        return at_s - episode.first_skip_s < LONGEST_OPEN_S

    def open_edges(self, now_s: float) -> set[Edge]:
        return {
            episode.edge
            for episode in self._open.values()
            if episode.skips > 1 and now_s - episode.first_skip_s < LONGEST_OPEN_S
        }

    def guarded_edges(self) -> set[Edge]:
        return {episode.edge for episode in self._episodes if episode.is_breaker}

    def disturbed(self, edges: Collection[Edge], start_s: float, end_s: float) -> bool:
        """Say whether one of these edges may have been cut off at some moment of this stretch."""
        return any(
            one.edge in edges
            and one.last_made_s < end_s
            and start_s < min(one.made_again_s, one.first_skip_s + LONGEST_OPEN_S)
            for one in self._episodes
        )

    def found(self) -> list[CircuitBreaker]:
        return [
            _breaker(edge, (one for one in self._episodes if one.edge == edge and one.is_breaker))
            for edge in sorted(self.guarded_edges())
        ]


def _breaker(edge: Edge, episodes: Iterable[_Episode]) -> CircuitBreaker:
    """Several entry operations may have seen one opening."""
    spans: list[list[float]] = []
    is_closed = True
    for one in sorted(episodes, key=lambda one: one.first_skip_s):
        if spans and one.last_made_s <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], one.last_skip_s)
        else:
            spans.append([one.first_skip_s, one.last_skip_s])
        is_closed = one.made_again_s < math.inf
    return CircuitBreaker(
        caller=edge.caller,
        callee=edge.callee,
        times_opened=len(spans),
        longest_open_s=round(max(end - start for start, end in spans), 1),
        closed_again=is_closed,
    )
