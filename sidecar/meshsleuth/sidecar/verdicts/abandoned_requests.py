"""Judge a user who leaves before the answer comes, as browsers do all the time.

That is a failure only if the user waited longer than the operation usually takes. The first users
may leave before anyone knows how long that is. Their calls fail at once, so that a service which
hangs from its start is found, and are recorded again if the next answers show otherwise.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.response_times import ResponseTimes
from meshsleuth.sidecar.verdicts.failure import REVISABLE_S

_ANSWERS_TO_BE_SURE = 20
"""A judgement: from here on, one more answer hardly moves the median."""
_MAX_IN_DOUBT = 1000


@dataclass(slots=True)
class _Abandoned:
    failure: Call
    times: ResponseTimes
    is_excused: bool


class AbandonedRequests:
    def __init__(self, send: Callable[[Call], None]) -> None:
        self._send = send
        self.in_doubt: deque[_Abandoned] = deque(maxlen=_MAX_IN_DOUBT)

    def doubt(self, failure: Call, times: ResponseTimes) -> None:
        if len(times.seconds) < _ANSWERS_TO_BE_SURE:
            self.in_doubt.append(_Abandoned(failure, times, is_excused=False))

    def review(self, times: ResponseTimes, now: float) -> None:
        """Judge an operation's departures again, now that it has given one more answer."""
        while self.in_doubt and self.in_doubt[0].failure.at_s < now - REVISABLE_S:
            self.in_doubt.popleft()
        if len(times.seconds) > _ANSWERS_TO_BE_SURE:
            return
        for abandoned in (one for one in self.in_doubt if one.times is times):
            failure = abandoned.failure
            is_excused = times.is_ordinary_wait((failure.duration_ms or 0) / 1000)
            if is_excused != abandoned.is_excused:
                abandoned.is_excused = is_excused
                passed = msgspec.structs.replace(failure, phase=None, reason=None)
                self._send(passed if is_excused else failure)
