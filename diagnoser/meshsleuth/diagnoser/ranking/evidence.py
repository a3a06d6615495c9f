"""What a detector is given: the question, and all that is known of the window.

Live traffic and trace files both arrive in this form, so a detector cannot tell them apart.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from meshsleuth.contracts.api.ranking import By, Failures, Method
from meshsleuth.contracts.fleet.events import Event
from meshsleuth.diagnoser.baselines.history import History
from meshsleuth.diagnoser.control.fleet import ReportedStall
from meshsleuth.diagnoser.counts.histograms import Histogram, Profile, Series
from meshsleuth.diagnoser.counts.tallies import Component, Slice, Tally
from meshsleuth.diagnoser.ranking.episodes import Episode
from meshsleuth.diagnoser.ranking.spectra import Spectra
from meshsleuth.diagnoser.transactions.assembly import Assembled


@dataclass(frozen=True)
class Question:
    by: By = "operation"
    method: Method = "origin"
    failures: Failures = "any"
    hints: bool = False

    @property
    def counted(self) -> tuple[str, ...]:
        """The outcomes of a transaction that count as a failure."""
        return ("failed", "masked") if self.failures == "any" else ("failed",)

    def component(self, service: str, operation: str | None) -> Component:
        """Return what a finding is about: the operation, or its whole service.

        A ranking by instance divides each service's finding afterwards.
        """
        return service, operation if self.by == "operation" else None

    def needs_rows(self, tally: Tally) -> bool:
        """The matrix's rows show Ochiai's ties, and which callees supply a wrong value."""
        causes = {origin.cause for origin in tally.origins()}
        return "content" in causes or (self.method == "ochiai" and bool(causes))


@dataclass(frozen=True)
class Evidence:
    question: Question
    tally: Tally
    """The window's counts, such as `tally.edges()`. They cover every transaction."""
    profile: Profile
    """The window's histograms. See `histograms.py`, `logs.py` and `saturation.py` in `counts/`."""
    failed: Sequence[Assembled] = ()
    """A sample of whole failed transactions, newest first, with some of each origin."""
    baseline: Profile = field(default_factory=dict)
    """The same histograms as `profile`, of a time that is taken for normal.

    A learned one is as it was at the window's end. It leaves out what the learner finds unusual.
    """
    chosen_baseline: Tally | None = None
    """All counts of the baseline, if the user chose it."""
    slices: Sequence[Slice] = ()
    """The window's counts and histograms again, in order of time. Empty stretches are left out."""
    history: History | None = None
    """Of a learned baseline."""
    stalls: Sequence[ReportedStall] = ()
    """Calls that are still open, and so in no count."""
    later: Sequence[Slice] = ()
    """The seconds just after the window, in which the calls that were open at its end show."""
    events: Sequence[Event] = ()
    """Oldest first, from long before the window to its end."""
    earlier: Tally = field(default_factory=Tally)
    """The counts of the hour before the window. They are read only if a queue has grown."""
    bounds_s: tuple[float, float] = (0.0, 0.0)
    now_s: float = 0.0
    """When `stalls` were read."""

    @cached_property
    def spectra(self) -> Spectra:
        """Each component's passed and failed transactions."""
        by: By = "operation" if self.question.by == "operation" else "service"
        return Spectra(self.tally, by, self.question.counted)

    def by_service(self, kind: str) -> Mapping[str, list[Series]]:
        """Return the window's series of a kind."""
        return self._by_kind.get(kind, {})

    @cached_property
    def _by_kind(self) -> dict[str, dict[str, list[Series]]]:
        found: dict[str, dict[str, list[Series]]] = {}
        for series in self.profile:
            found.setdefault(series.kind, {}).setdefault(series.service, []).append(series)
        return found

    def series_of(self, kind: str) -> Iterator[tuple[Series, Histogram, Histogram]]:
        """Yield each series of a kind that has a baseline, with its recent and its usual values."""
        for series, recent in self.profile.items():
            if series.kind == kind and (usual := self.baseline.get(series)):
                yield series, recent, usual

    def usual_before(self, series: Series, at_s: float) -> Histogram:
        if self.history is None:
            return self.baseline.get(series, Counter())
        return self.history.usual(series, at_s)

    def usual_when_it_began(self, series: Series, episode: Episode) -> Histogram:
        """What came before anything else was known is no departure, whatever was learned later."""
        # A wide slice may hold both the start and the calm before it.
        return self.usual_before(series, self.slices_of(episode)[0].end_s)

    def slices_of(self, episode: Episode) -> list[Slice]:
        return [part for part in self.slices if episode.holds(part)]

    def during(self, series: Series, episode: Episode) -> Histogram:
        return sum((part.tally.histogram(series) for part in self.slices_of(episode)), Counter())
