"""What a detector is given: the question, and all that is known of the window.

Live traffic and trace files both arrive in this form, so a detector cannot tell them apart.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from meshsleuth.contracts.api.ranking import By, Failures, Method
from meshsleuth.diagnoser.control.fleet import ReportedStall
from meshsleuth.diagnoser.counts.histograms import Profile, Slice
from meshsleuth.diagnoser.counts.tallies import Component, Tally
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
        """Return what is ranked: the operation, or its whole service."""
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
    """The window's times and paths, and its passed transactions' statuses and sizes.

    See `counts/histograms.py`.
    """
    failed: Sequence[Assembled] = ()
    """A sample of whole failed transactions, newest first, with some of each origin."""
    baseline: Profile = field(default_factory=dict)
    """The same histograms as `profile`, of a time that is taken for normal.

    A learned baseline leaves slow calls out. It does take in a lasting change of any other series.
    """
    chosen_baseline: Tally | None = None
    """All counts of the baseline, if the user chose it."""
    slices: Sequence[Slice] = ()
    """The window's histograms again, in order of time."""
    stalls: Sequence[ReportedStall] = ()
    """Calls that are still open, and so in no count."""

    @cached_property
    def spectra(self) -> Spectra:
        """Each component's passed and failed transactions."""
        return Spectra(self.tally, self.question.by, self.question.counted)
