"""The stretches of a container's log that its sidecar is given, to tie their lines to requests."""

import math
from typing import Final, NamedTuple

import msgspec

MAX_LINES: Final = 200
"""In one excerpt. One is sent each second."""
_SENT_AFTER_LAST_LINE_S = 900.0
"""That a service has fallen silent is news too, for a while."""


class Line(NamedTuple):
    at_s: float
    template: str
    trace: str | None


class Excerpt(msgspec.Struct, array_like=True, tag=2):
    """Every line from `start_s` up to `end_s`, on the wall clock of the service's host."""

    start_s: float
    end_s: float
    lines: list[Line]


class Excerpts:
    """Cuts one log. A busy second gives only its start, since a stretch must have no holes."""

    def __init__(self, start_s: float) -> None:
        self._start_s = start_s
        self._lines: list[Line] = []
        self._first_dropped_s = math.inf
        self._last_line_s = self._last_dropped_s = -math.inf

    def has_room(self, at_s: float) -> bool:
        """Ask for each line, before its template is made. One that has no room leaves a hole."""
        self._last_line_s = max(self._last_line_s, at_s)
        if at_s < self._start_s:
            # It came late. The next excerpt will not join the last, which was incomplete.
            self._start_s = math.nextafter(self._start_s, math.inf)
            return False
        if len(self._lines) >= MAX_LINES:
            self._first_dropped_s = min(self._first_dropped_s, at_s)
            self._last_dropped_s = max(self._last_dropped_s, at_s)
            return False
        return True

    def add(self, line: Line) -> None:
        self._lines.append(line)

    def skip_to(self, at_s: float) -> None:
        """Say that lines before then may have been missed."""
        self._start_s = max(self._start_s, at_s)
        self._lines.clear()
        self._first_dropped_s = math.inf

    def take(self, read_to_s: float) -> Excerpt | None:
        start_s, end_s = self._start_s, min(read_to_s, self._first_dropped_s)
        if end_s < start_s:
            return None
        lines = sorted(
            (line for line in self._lines if line.at_s < end_s), key=lambda one: one.at_s
        )
        self._lines = [line for line in self._lines if line.at_s >= end_s]
        self._start_s = end_s
        if self._first_dropped_s < math.inf:
            self.skip_to(math.nextafter(self._last_dropped_s, math.inf))
        is_news = start_s < end_s and end_s - self._last_line_s < _SENT_AFTER_LAST_LINE_S
        return Excerpt(start_s, end_s, lines) if is_news else None
