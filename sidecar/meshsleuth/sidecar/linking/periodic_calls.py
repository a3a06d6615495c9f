"""Tell a timer's calls from those that a request in flight has caused."""

_BURST_GAP_S = 0.05
"""Calls closer than this belong to one firing of a timer. A judgement, not fitted."""
_TOLERANCE = 0.2
"""A timer that sleeps between its rounds drifts by the time of its work. Also a judgement."""
_EARLIEST, _LATEST = 0.9, 3.0
"""The next beat, in periods. Timers run late, and hardly ever early."""


class PeriodicCall:
    """The calls to one operation, from the first that came with no request in flight.

    A timer makes a burst of calls at a steady period. Only a call that fits that pattern is taken
    from a request, so queries at boot never hide the queries that come later.
    """

    def __init__(self, now: float) -> None:
        self._beat = self._last_call = now
        self._gap_s = self._period_s = 0.0
        self._burst = self._usual_burst = 1
        self._off_beat = 0.0
        """Recent calls that no timer explains. They show that requests make this call too."""

    def note_while_idle(self, now: float) -> None:
        if now - self._last_call < _BURST_GAP_S:
            self._burst += 1
        else:
            gap_s = now - self._beat
            steady = abs(gap_s - self._gap_s) < _TOLERANCE * gap_s
            self._period_s = min(gap_s, self._gap_s) if steady else 0.0
            self._gap_s, self._usual_burst = gap_s, self._burst
            self._begin_beat(now)
        self._last_call = now

    def claims(self, now: float) -> bool:
        """Say whether a call that came with requests in flight is the timer's."""
        if not self._period_s:
            return False
        on_beat = _EARLIEST <= (now - self._beat) / self._period_s <= _LATEST
        in_burst = now - self._last_call < _BURST_GAP_S and self._burst < self._usual_burst
        if self._off_beat > 0.5 or not (on_beat or in_burst):
            self._off_beat += not on_beat
            return False
        if on_beat:
            self._begin_beat(now)
        else:
            self._burst += 1
        self._last_call = now
        return True

    def _begin_beat(self, now: float) -> None:
        self._beat, self._burst = now, 1
        self._off_beat *= 0.8
