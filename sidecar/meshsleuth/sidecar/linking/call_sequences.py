"""Learn, for each operation, which call follows which and after what pause.

A request in flight is always at some step: it has made certain calls, and waits for one or does
not. For each step we count how long requests stay there and what ends the stay. That gives the
rate at which a request that has been at its step for so long makes a given call, and the request
with the highest rate is the likeliest parent. A guess teaches only as far as it was certain.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from meshsleuth.sidecar.calls.open_call import OpenCall

_SHORTEST_S = 16e-6
_PER_DOUBLING = 2
"""The grid of pauses starts below the time between two system calls, and is coarse to fill soon."""
_BUCKETS = 22 * _PER_DOUBLING
"""Of pauses, up to a minute."""
_MAX_STEPS = 2_000
_MAX_CALLEES = 64
_MAX_REPEATS = 12
"""These three only bound memory."""
_MAX_STAYS = 2_000
"""At this many, a step's counts are halved, so that a change in behaviour is learned."""
_PRIOR_STAYS = 2.0
"""A prior worth two observations, so that one odd pause decides nothing."""
_CERTAINTY_POWER = 4
"""A doubtful link must teach little, or wrong guesses would confirm themselves.

Check a change to these with `benchmarks/linking.py`.
"""

type _Callee = tuple[str, str]


class _Step(NamedTuple):
    """How far a request has come with its own calls."""

    last_callee: tuple[str, str] | None = None
    repeats: int = 0
    waiting: int = 0


@dataclass(slots=True)
class _Progress:
    step: _Step
    since: float
    certainty: float = 1.0
    """Of the least certain link to one of the request's calls."""


def _bucket(pause_s: float) -> int:
    return min(_BUCKETS - 1, int(_PER_DOUBLING * math.log2(1 + max(0.0, pause_s) / _SHORTEST_S)))


class _Stays:
    """At one step."""

    def __init__(self) -> None:
        self._lengths = [0.0] * _BUCKETS
        self._calls: dict[_Callee, list[float]] = defaultdict(lambda: [0.0] * _BUCKETS)

    def note(self, bucket: int, callee: _Callee | None, weight: float) -> None:
        self._lengths[bucket] += weight
        if callee and (callee in self._calls or len(self._calls) < _MAX_CALLEES):
            self._calls[callee][bucket] += weight
        if sum(self._lengths) > _MAX_STAYS:
            for counts in (self._lengths, *self._calls.values()):
                counts[:] = [count / 2 for count in counts]

    def rate(self, bucket: int, callee: _Callee, waiting: bool) -> float:
        calls = self._calls.get(callee, ())
        # Until we know better, a request that waits for one call seldom makes another.
        share = (sum(calls) + (0.05 if waiting else 0.5)) / (sum(self._lengths) + 1)
        near = (sum(calls[max(0, bucket - 1) : bucket + 2]) + calls[bucket]) / 4 if calls else 0.0
        lasted = sum(self._lengths[bucket:])
        chance = (near + _PRIOR_STAYS * share / 2 / _PER_DOUBLING) / (lasted + _PRIOR_STAYS)
        return chance / math.exp2(bucket / _PER_DOUBLING)


class CallSequences:
    def __init__(self) -> None:
        self._stays: dict[tuple[str, _Step], _Stays] = {}
        self._progress: dict[OpenCall, _Progress] = {}
        """Of the requests in flight."""

    def likeliest(self, requests: Sequence[OpenCall], call: OpenCall) -> tuple[OpenCall, float]:
        """Return the parent, with the chance that it is the right one."""
        if len(requests) == 1:
            return requests[0], 1.0
        callee, rates = (call.route.service, call.operation), []
        for request in requests:
            progress = self._progress_of(request)
            pause, is_waiting = _bucket(call.started - progress.since), progress.step.waiting > 0
            rates.append(self._at(request, progress.step).rate(pause, callee, is_waiting))
        return requests[rates.index(best := max(rates))], best / sum(rates)

    def called(self, request: OpenCall, call: OpenCall, certainty: float) -> None:
        progress = self._progress_of(request)
        callee, step = (call.route.service, call.operation), progress.step
        progress.certainty = min(progress.certainty, certainty)
        repeats = min(_MAX_REPEATS, step.repeats + 1) if callee == step.last_callee else 1
        self._end_stay(request, progress, call.started, callee)
        progress.step = _Step(callee, repeats, step.waiting + 1)

    def call_ended(self, request: OpenCall, now: float) -> None:
        progress = self._progress_of(request)
        self._end_stay(request, progress, now, None)
        progress.step = progress.step._replace(waiting=max(0, progress.step.waiting - 1))

    def answered(self, request: OpenCall, now: float) -> None:
        self._end_stay(request, self._progress_of(request), now, None)
        del self._progress[request]

    def _progress_of(self, request: OpenCall) -> _Progress:
        if (progress := self._progress.get(request)) is None:
            progress = self._progress[request] = _Progress(_Step(), request.started)
        return progress

    def _end_stay(
        self, request: OpenCall, progress: _Progress, now: float, callee: _Callee | None
    ) -> None:
        weight = progress.certainty**_CERTAINTY_POWER
        self._at(request, progress.step).note(_bucket(now - progress.since), callee, weight)
        progress.since = now

    def _at(self, request: OpenCall, step: _Step) -> _Stays:
        key = request.operation, step
        if (stays := self._stays.get(key)) is None:
            if len(self._stays) == _MAX_STEPS:
                del self._stays[next(iter(self._stays))]
            stays = self._stays[key] = _Stays()
        return stays
