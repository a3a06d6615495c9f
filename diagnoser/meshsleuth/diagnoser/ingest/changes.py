"""What one step of a partition has changed, gathered until it is committed."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from meshsleuth.contracts.records import Amendment, Sample
from meshsleuth.diagnoser.counts.histograms import Measured, measure
from meshsleuth.diagnoser.counts.logs import log_counts_in
from meshsleuth.diagnoser.counts.saturation import saturation_in
from meshsleuth.diagnoser.counts.tallies import (
    LOST,
    QUEUE,
    Shape,
    Tally,
    add_measured,
    add_shape,
    shape_of,
)
from meshsleuth.diagnoser.transactions.assembly import Assembled, Transaction, assemble


class Journal(msgspec.Struct, array_like=True):
    """What one commit changed among the open transactions. A stored format."""

    commit: int
    at_s: float
    transactions: list[bytes]
    early: list[Amendment]
    aliases: list[str] = []


class Counted(msgspec.Struct, gc=False):
    key: str
    blob: bytes
    transaction: Assembled | None
    """None if it turned out to be part of another."""


@dataclass
class Changes:
    tallies: defaultdict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    transactions: list[bytes] = field(default_factory=list)
    early: list[Amendment] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)
    counted: list[Counted] = field(default_factory=list)


class ChangeLog:
    def __init__(self) -> None:
        self.changes = Changes()
        self._untallied: dict[tuple[int, int], tuple[list[Shape], list[Measured]]] = {}
        """By second and sign. Most are alike, so they are tallied together at the end."""

    def note_loss(self, cause: str, records: int, at_s: float) -> None:
        self.changes.tallies[int(at_s)][LOST, cause] += records

    def note_sample(self, sample: Sample) -> None:
        if sample.refused_connections:
            self.note_loss("refused", sample.refused_connections, sample.at_s)
        for queue, (published, consumed) in sample.queues.items():
            tally = self.changes.tallies[int(sample.at_s)]
            tally[QUEUE, sample.service, queue, "published"] += published
            tally[QUEUE, sample.service, queue, "consumed"] += consumed
        for series, values in (*log_counts_in(sample), *saturation_in(sample)):
            self.changes.tallies[int(sample.at_s)].add_histogram(series, values)

    def count(self, transaction: Assembled, sign: int = 1) -> None:
        when = int(transaction.at_s), sign
        shapes, calls = self._untallied.get(when) or self._untallied.setdefault(when, ([], []))
        shapes.append(shape_of(transaction))
        calls += measure(transaction)

    def take_back(self, transaction: Transaction) -> None:
        """Undo what was counted of it, if anything was."""
        if transaction.counted:
            self.count(assemble(transaction.root, transaction.records[: transaction.counted]), -1)

    def take(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        for (second, sign), (shapes, calls) in self._untallied.items():
            for shape, times in Counter(shapes).items():
                add_shape(changes.tallies[second], shape, sign * times)
            for measured, times in Counter(calls).items():
                add_measured(changes.tallies[second], measured, sign * times)
        self._untallied.clear()
        return changes
