"""Learn which calls a service makes just after it has answered, with no id to show for whom."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from meshsleuth.sidecar.calls.open_call import OpenCall

_SOON_S = 0.25
"""A judgement: work that is handed to a thread starts within this, and a timer seldom does."""
_LEAST_SEEN = 5
_USUALLY = 0.75
"""Judgements, not fitted: a timer that fires near a response by chance reaches neither."""

type _Callee = tuple[str, str]


@dataclass
class _Pattern:
    followed: int = 0
    missed: int = 0
    """Answers after which the service was idle for the usual pause, and made no such call."""
    pause_s: float = 0.0


class AfterResponseCalls:
    """It learns only while nothing is in flight, when a call can have no other parent.

    A timer's calls follow answers too, by chance. So the call must usually follow an answer, and
    the answer must usually be followed by the call.
    """

    def __init__(self) -> None:
        self._patterns: dict[str, dict[_Callee, _Pattern]] = defaultdict(dict)
        self._idle_calls: Counter[_Callee] = Counter()
        self._last: OpenCall | None = None
        self._made: set[_Callee] = set()

    def answered(self, request: OpenCall) -> None:
        self._last = request
        self._made.clear()

    def idleness_ends(self, now: float) -> None:
        if (last := self._last) and last.operation in self._patterns:
            for callee, pattern in self._patterns[last.operation].items():
                pattern.missed += callee not in self._made and _since(last, now) > pattern.pause_s

    def parent_of(self, call: OpenCall, *, idle: bool) -> OpenCall | None:
        callee, last = (call.route.service, call.operation), self._last
        self._idle_calls[callee] += idle and callee not in self._made
        if last is None or (pause_s := _since(last, call.started)) > _SOON_S:
            return None
        patterns = self._patterns[last.operation]
        if idle and callee not in self._made:
            learning = patterns.setdefault(callee, _Pattern())
            learning.followed += 1
            learning.pause_s += (pause_s - learning.pause_s) / learning.followed
        pattern = patterns.get(callee)
        fits = pattern and (idle or (callee not in self._made and pause_s < 2 * pattern.pause_s))
        if not (pattern and fits):
            return None
        self._made.add(callee)
        followed = sum(own[callee].followed for own in self._patterns.values() if callee in own)
        is_established = (
            pattern.followed >= max(_LEAST_SEEN, _USUALLY * (pattern.followed + pattern.missed))
            and followed >= _USUALLY * self._idle_calls[callee]
        )
        return last if is_established else None


def _since(request: OpenCall, now: float) -> float:
    return now - (request.ended or now)
