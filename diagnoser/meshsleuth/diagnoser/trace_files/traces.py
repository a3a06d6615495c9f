"""What a trace file holds: transactions, and the counts of what was logged with them."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Final, NamedTuple

from meshsleuth.contracts.records import LoggedError
from meshsleuth.diagnoser.counts.histograms import Measure
from meshsleuth.diagnoser.counts.logs import error_measures, seconds_watched
from meshsleuth.diagnoser.counts.tallies import Slice, Tally, tally_of
from meshsleuth.diagnoser.transactions.assembly import Assembled

LOGGING_SERVICES: Final = ("logging-services",)
"""In the tally of a whole file. Without it, a quiet log would look like none."""


class UntiedErrors(NamedTuple):
    """Equal errors that belong to no transaction."""

    at_s: float
    service: str
    error: LoggedError
    times: int


@dataclass(frozen=True)
class Traces:
    transactions: list[Assembled]
    """Oldest first."""
    defects: Counter[str]
    warnings: Sequence[str] = ()
    logged: dict[str, list[Measure]] = field(default_factory=dict)
    """What each trace's log records add to the histograms."""
    untied: Sequence[UntiedErrors] = ()
    logging_services: Collection[str] = ()
    has_ordinary_lines: bool = False
    """It has log records that are no errors, as any other time would have."""

    def tally(self) -> Tally:
        tally = self.slices(1)[0].tally
        tally[LOGGING_SERVICES] = len(self.logging_services)
        return tally

    def slices(self, most: int) -> list[Slice]:
        """Cut it into parts with equally many transactions."""
        slices = []
        for part in batched(self.transactions, math.ceil(len(self.transactions) / most)):
            slices.append(Slice(part[0].at_s, part[-1].at_s, tally := tally_of(part)))
            measures = Counter(one for t in part for one in self.logged.get(t.trace, ()))
            for (series, value), count in measures.items():
                tally.add_histogram(series, {value: count})
        for at_s, service, error, count in self.untied:
            place = bisect_right(slices, at_s, lo=1, key=lambda part: part.start_s) - 1
            for series, value in error_measures(service, None, error):
                slices[place].tally.add_histogram(series, {value: count})
        self._add_seconds(slices)
        return slices

    def _add_seconds(self, slices: Sequence[Slice]) -> None:
        services = {edge.service for part in slices for edge in part.tally.edges()}
        ends_s = [*(part.start_s for part in slices[1:]), slices[-1].end_s + 1]
        for part, end_s in zip(slices, ends_s, strict=True):
            for service in services.union(self.logging_services):
                part.tally.add_histogram(*seconds_watched(service, int(end_s) - int(part.start_s)))
