"""Count each component's part in passed and failed transactions, and apply Ochiai's formula.

The formula asks how alike "this component took part" and "the transaction failed" are. It cannot
separate components that always run together, and knows nothing of time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from meshsleuth.contracts.api.ranking import By
from meshsleuth.diagnoser.counts.tallies import TOTAL, Component, Tally


@dataclass
class Spectrum:
    failed: int = 0
    passed: int = 0
    started: Counter[str] = field(default_factory=Counter)
    """The failures that started here, by cause."""

    @property
    def involved(self) -> int:
        return self.failed + self.passed


class Spectra(defaultdict[Component, Spectrum]):
    def __init__(self, tally: Tally, by: By, counted: Collection[str]) -> None:
        """`counted` are the outcomes that count as failures."""
        super().__init__(Spectrum)
        self.by = by
        self.counted = counted
        self.all_failed = sum(tally[TOTAL, outcome] for outcome in counted)
        for service, operation, outcome, count in tally.involvements():
            if (operation is None) == (by == "service"):
                if outcome in counted:
                    self[service, operation].failed += count
                else:
                    self[service, operation].passed += count
        for service, operation, outcome, cause, count in tally.origins():
            if (operation is None) == (by == "service") and outcome in counted:
                self[service, operation].started[cause] += count

    def ochiai(self, component: Component, blamed: int | None = None) -> float:
        """By default, it is blamed for every failure in which it took part."""
        spectrum = self[component]
        blamed = spectrum.failed if blamed is None else min(blamed, spectrum.failed)
        # One division of whole numbers, because rounding must neither make a tie nor break one.
        return math.sqrt(blamed**2 / (self.all_failed * spectrum.involved)) if blamed else 0.0
