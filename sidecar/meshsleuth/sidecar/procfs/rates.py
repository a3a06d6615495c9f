"""Turn totals into rates."""

from collections.abc import Mapping


class Rates:
    """For totals that are read together, from one source."""

    def __init__(self) -> None:
        self._at_s = 0.0
        self._totals: Mapping[str, float] = {}

    def per_second(self, totals: Mapping[str, float], at_s: float) -> dict[str, float]:
        """A total that the last call did not have has no rate yet."""
        span_s, before = at_s - self._at_s, self._totals
        self._at_s, self._totals = at_s, totals
        return {
            name: max(0.0, total - before[name]) / span_s
            for name, total in totals.items()
            if name in before and span_s > 0
        }
