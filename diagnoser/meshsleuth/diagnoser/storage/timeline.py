"""A window's transactions and their latency, in even steps.

Even steps need narrow buckets, of which a few minutes have thousands. So they are read in chunks,
and a chunk that has settled is read again only now and then, for records that came very late.
"""

import asyncio
import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from redis.asyncio import Redis

from meshsleuth.diagnoser.counts.tallies import TOTAL, Tally
from meshsleuth.diagnoser.storage.windows import (
    RETENTION_S,
    SETTLED_S,
    WIDTHS,
    narrowest_width,
    read_window,
)

_STEPS_S = (1, 2, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200)
_MOST_STEPS = 160
"""Enough for 5 minutes in steps of 2 s, also once a ranking has widened them."""
_STEPS_IN_A_CHUNK = 15
_REUSED_FOR_S = 60


@dataclass
class Step:
    passed: int = 0
    failed: int = 0
    durations: Counter[int] = field(default_factory=Counter)
    """Of the requests from outside, by `time_bucket`."""

    def add(self, tally: Tally) -> None:
        self.passed += tally[TOTAL, "passed"]
        self.failed += tally.failed_transactions()
        for (caller, _), histogram in tally.durations().items():
            if caller is None:
                self.durations.update(histogram)


class _Chunk(NamedTuple):
    read_at_s: float
    steps: dict[int, Step]


def step_starts(start_s: float, end_s: float, now_s: float) -> range:
    """Choose the steps for a window. They leave out the future, and what is no longer kept."""
    start_s = max(start_s, now_s - RETENTION_S[WIDTHS[-1]])
    end_s = max(start_s, min(end_s, now_s))
    least_s = max(narrowest_width(start_s, now_s), round(end_s - start_s) / _MOST_STEPS)
    step_s = next(step_s for step_s in _STEPS_S if step_s >= least_s)
    return range(int(start_s // step_s) * step_s, math.ceil(end_s / step_s) * step_s, step_s)


class StepReader:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._settled: dict[range, _Chunk] = {}

    async def read(self, starts: range, now_s: float) -> list[Step]:
        fresh_s = now_s - _REUSED_FOR_S
        self._settled = {key: one for key, one in self._settled.items() if one.read_at_s > fresh_s}
        length_s = starts.step * _STEPS_IN_A_CHUNK
        steps: dict[int, Step] = {}
        for first in range(starts.start // length_s * length_s, starts.stop, length_s):
            steps |= await self._chunk(range(first, first + length_s, starts.step), now_s)
        return [steps.get(start) or Step() for start in starts]

    async def _chunk(self, starts: range, now_s: float) -> dict[int, Step]:
        if known := self._settled.get(starts):
            return known.steps
        widest_s = max(width for width in WIDTHS if starts.step % width == 0)
        window = await read_window(
            self._redis, starts.start, starts.stop, now_s, histograms=False, widest_s=widest_s
        )

        def add_up() -> dict[int, Step]:
            steps: dict[int, Step] = defaultdict(Step)
            for part in window.slices:
                steps[int(part.start_s // starts.step) * starts.step].add(part.tally)
            return {start: step for start, step in steps.items() if start in starts}

        steps = await asyncio.to_thread(add_up)
        if not window.lag_s and starts.stop < now_s - SETTLED_S:
            self._settled[starts] = _Chunk(now_s, steps)
        return steps
