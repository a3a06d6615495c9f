"""Count each component's part in passed and failed transactions, and apply Ochiai's formula.

The formula asks how alike "this component took part" and "the transaction failed" are. It cannot
separate components that always run together, and knows nothing of time.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from meshsleuth.contracts.api.ranking import By
from meshsleuth.diagnoser.counts.tallies import (
    INVOLVED_INSTANCE,
    ORIGIN_INSTANCE,
    TOTAL,
    Component,
    Tally,
)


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
        involvements, origins = tally.involvements(), tally.origins()
        if by == "instance":
            # A service whose instances are unknown, such as an outside host, counts as one.
            known = tally.involvements(INVOLVED_INSTANCE)
            divided = {one.service for one in known}
            involvements = known + [
                i for i in involvements if not (i.operation or i.service in divided)
            ]
            whole = [one for one in origins if not (one.operation or one.service in divided)]
            origins = tally.origins(ORIGIN_INSTANCE) + whole
        else:
            involvements = [i for i in involvements if (i.operation is None) == (by == "service")]
            origins = [one for one in origins if (one.operation is None) == (by == "service")]
        for service, part, outcome, count in involvements:
            if outcome in counted:
                self[service, part].failed += count
            else:
                self[service, part].passed += count
        for service, part, outcome, cause, count in origins:
            if outcome in counted:
                self[service, part].started[cause] += count

    def ochiai(self, component: Component) -> float:
        spectrum = self[component]
        if not spectrum.failed:
            return 0.0
        # One division of whole numbers, because rounding must neither make a tie nor break one.
        return math.sqrt(spectrum.failed**2 / (self.all_failed * spectrum.involved))
