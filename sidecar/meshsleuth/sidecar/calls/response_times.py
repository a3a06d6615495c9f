"""How long each operation usually takes, as far as this sidecar has seen.

A call with no answer means little by itself. A user who leaves after 120 ms has met no fault if
the answer always takes 300 ms, and a call that is open for 15 s has met one if 5 ms is usual.
"""

import statistics
from collections import deque

_REMEMBERED = 128
"""Enough for a steady median, and few enough to follow a change within seconds under load."""
_FEWEST = 3
"""The least that have a median which one cold start does not decide."""
_MARGIN_S, _FACTOR = 0.02, 1.25
"""As in the ranking, a call is slow from this far above the median."""


class ResponseTimes:
    """Of one operation's latest answers."""

    __slots__ = ("answered_at", "seconds", "streams")

    def __init__(self) -> None:
        self.seconds: deque[float] = deque(maxlen=_REMEMBERED)
        self.answered_at = 0.0
        self.streams = 0
        """Its responses that were still flowing when they were judged."""

    @property
    def usual_s(self) -> float | None:
        return statistics.median(self.seconds) if len(self.seconds) >= _FEWEST else None

    @property
    def usually_ends(self) -> bool:
        return len(self.seconds) >= max(_FEWEST, 10 * self.streams)

    def is_ordinary_wait(self, waited_s: float) -> bool:
        usual_s = self.usual_s
        return usual_s is not None and waited_s <= max(usual_s + _MARGIN_S, usual_s * _FACTOR)

    def overdue_after_s(self) -> float:
        """Far beyond the usual, and well beyond the slowest, so that a long tail is no alarm."""
        return max(10 * (self.usual_s or 0), 2 * max(self.seconds, default=0))
