"""Learn how long one event of an operation usually comes after another."""

_ROOM = 2
"""A judgement: a gap of up to this many times the usual one is still usual."""
_MEMORY = 10


class UsualGaps:
    """A running mean for each operation. One long stall moves it little."""

    def __init__(self, unknown_s: float) -> None:
        self._unknown_s = unknown_s
        self._usual_s: dict[str, float] = {}

    def knows(self, operation: str) -> bool:
        return operation in self._usual_s

    def note(self, operation: str, gap_s: float) -> None:
        usual_s = self._usual_s.get(operation) or gap_s
        self._usual_s[operation] = usual_s + (min(gap_s, (_ROOM + 1) * usual_s) - usual_s) / _MEMORY

    def is_usual(self, operation: str, gap_s: float) -> bool:
        return gap_s < _ROOM * self._usual_s.get(operation, self._unknown_s)
