"""Learn, for each operation, which call follows which and after what pause.

A request in flight is always at some step: it has made certain calls, and waits for one or does
not. For each step we count how long requests stay there and what ends the stay. That gives the
rate at which a request that has been at its step for so long makes a given call, and the request
with the highest rate is the likeliest parent. A guess teaches only as far as it was certain.
"""

import math
from collections import defaultdict
from collections.abc import Sequence

from meshsleuth.sidecar.calls.open_call import OpenCall, Step

_SHORTEST_S = 16e-6
_PER_DOUBLING = 2
_BUCKETS = 22 * _PER_DOUBLING
"""Of pauses, up to a minute."""
_MAX_STEPS = 2_000
_MAX_CALLEES = 64
_MAX_REPEATS = 12
_MAX_STAYS = 2_000
"""At this many, a step's counts are halved, so that a change in behaviour is learned."""
_PRIOR_STAYS = 2.0
_CERTAINTY_POWER = 4

type _Callee = tuple[str, str]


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
        self._stays: dict[tuple[str, Step], _Stays] = {}

    def likeliest(self, requests: Sequence[OpenCall], call: OpenCall) -> tuple[OpenCall, float]:
        """Return the parent, with the chance that it is the right one."""
        if len(requests) == 1:
            return requests[0], 1.0
        callee = call.route.service, call.operation
        rates = [
            self._at(request).rate(_pause(request, call.started), callee, request.step.waiting > 0)
            for request in requests
        ]
        return requests[rates.index(best := max(rates))], best / sum(rates)

    def called(self, request: OpenCall, call: OpenCall, certainty: float) -> None:
        callee, step = (call.route.service, call.operation), request.step
        request.certainty = min(request.certainty, certainty)
        repeats = min(_MAX_REPEATS, step.repeats + 1) if callee == step.last_callee else 1
        self._move(request, call.started, callee, Step(callee, repeats, step.waiting + 1))

    def call_ended(self, request: OpenCall, now: float) -> None:
        waiting = max(0, request.step.waiting - 1)
        self._move(request, now, None, request.step._replace(waiting=waiting))

    def answered(self, request: OpenCall, now: float) -> None:
        self._move(request, now, None, request.step)

    def _move(self, request: OpenCall, now: float, callee: _Callee | None, to: Step) -> None:
        self._at(request).note(_pause(request, now), callee, request.certainty**_CERTAINTY_POWER)
        request.step, request.stepped = to, now

    def _at(self, request: OpenCall) -> _Stays:
        key = request.operation, request.step
        if (stays := self._stays.get(key)) is None:
            if len(self._stays) == _MAX_STEPS:
                del self._stays[next(iter(self._stays))]
            stays = self._stays[key] = _Stays()
        return stays


def _pause(request: OpenCall, now: float) -> int:
    return _bucket(now - (request.stepped or request.started))
