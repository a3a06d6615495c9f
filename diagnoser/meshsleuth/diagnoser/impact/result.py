"""What an analysis returns. Free of numpy, so that the API's own process never loads it."""

from dataclasses import dataclass
from typing import Final

from meshsleuth.contracts.api.impact import Impact

ALPHA: Final = 0.05
MAX_POINTS: Final = 100_000
MAX_CONTROLS: Final = 20


@dataclass(frozen=True)
class Analysis:
    impact: Impact
    path: list[tuple[float, float, float]]
    """The prediction for each point from the start on, between its 95% bounds."""


def false_discovery_rates(p_values: list[float]) -> list[float]:
    """Return Benjamini and Hochberg's q-value for each p-value."""
    rates, least = [1.0] * len(p_values), 1.0
    ranked = sorted(range(len(p_values)), key=p_values.__getitem__)
    for rank, index in reversed(list(enumerate(ranked, start=1))):
        rates[index] = least = min(least, p_values[index] * len(p_values) / rank)
    return rates
