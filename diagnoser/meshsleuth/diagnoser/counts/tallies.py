"""Reduce transactions to counters that add up, so that any window is the sum of its buckets.

A tally maps a tuple to a count. The tuple's first item says what is counted:

    (TOTAL, outcome)                                transactions
    (INVOLVED, service, operation, outcome)         transactions that involve a component
    (ORIGIN, service, operation, outcome, cause)    transactions whose failure starts there
    (INVOLVED_INSTANCE, ...), (ORIGIN_INSTANCE, ...)  the same, with an instance for the operation
    (ROW, outcome, components)                      transactions with this row of the matrix
    (EDGE, caller, service, operation, result)      calls that pass, fail or are background,
                                                    with their protocol appended if it is known
    (DURATION, caller, service, time bucket)        calls by how long their caller waited
    (LINK, link)                                    calls by how they were linked
    (QUEUE, broker, queue, published or consumed)   messages
    (SKIPPED, service)                              checks that could not run
    (LOST, cause)                                   records dropped, late, unreadable or unattached

An operation of None stands for the whole service. Beside these counts, a tally holds the
`histograms`. Both are a stored format. Readers get each kind of count as a named record.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Final, Literal, NamedTuple

import msgspec

from meshsleuth.diagnoser.counts.histograms import (
    Histogram,
    Histograms,
    Measured,
    Profile,
    Series,
    SeriesKey,
    measure,
    measures_in,
)
from meshsleuth.diagnoser.transactions.assembly import Assembled, Outcome
from meshsleuth.diagnoser.transactions.origins import CAUSES, cause_of, origins_of, reached_entry

TOTAL: Final = "total"
INVOLVED: Final = "involved"
ORIGIN: Final = "origin"
INVOLVED_INSTANCE: Final = "involved-instance"
ORIGIN_INSTANCE: Final = "origin-instance"
ROW: Final = "row"
EDGE: Final = "edge"
DURATION: Final = "duration"
LINK: Final = "link"
QUEUE: Final = "queue"
SKIPPED: Final = "skipped"
LOST: Final = "lost"


type Component = tuple[str, str | None]


type Operation = tuple[str, str]
"""A service, and one of its operations."""
type Key = tuple[str | int | tuple[Operation, ...] | None, ...]


class Involvement(NamedTuple):
    service: str
    operation: str | None
    outcome: Outcome
    transactions: int


class OriginCount(NamedTuple):
    service: str
    operation: str | None
    outcome: Outcome
    cause: str
    transactions: int


class MatrixRow(NamedTuple):
    outcome: Outcome
    operations: tuple[Operation, ...]
    transactions: int


class EdgeCount(NamedTuple):
    caller: str | None
    service: str
    operation: str
    result: Literal["pass", "fail", "background"]
    protocol: str | None = None
    calls: int = 0


class Tally(Counter[Key]):
    def __init__(self) -> None:
        self.histograms: Histograms = {}

    def add(self, other: "Tally") -> None:
        add_counts(self, other)
        for series, values in other.histograms.items():
            self.add_histogram(series, values)

    def add_histogram(self, series: SeriesKey, values: dict[Any, int]) -> None:
        if (own := self.histograms.get(series)) is None:
            self.histograms[series] = values.copy()
        else:
            add_counts(own, values)

    def histogram(self, series: SeriesKey) -> Histogram:
        return +Counter(self.histograms.get(series))

    def failed_transactions(self) -> int:
        """With the masked ones."""
        return self[TOTAL, "failed"] + self[TOTAL, "masked"]

    def involvements(self, kind: str = INVOLVED) -> list[Involvement]:
        return [Involvement._make((*key, count)) for key, count in self._of_kind(kind)]

    def origins(self, kind: str = ORIGIN) -> list[OriginCount]:
        return [OriginCount._make((*key, count)) for key, count in self._of_kind(kind)]

    def involving(self, component: Component, kind: str = INVOLVED) -> int:
        return sum(self[kind, *component, outcome] for outcome in ("passed", "failed", "masked"))

    def starting_at(self, component: Component, outcomes: Iterable[str]) -> int:
        return sum(self[ORIGIN, *component, one, cause] for one in outcomes for cause in CAUSES)

    def queues(self) -> list[tuple[str, str]]:
        """Return each queue with its broker first."""
        return sorted({(str(key[0]), str(key[1])) for key, _ in self._of_kind(QUEUE)})

    def rows(self) -> list[MatrixRow]:
        return [MatrixRow._make((*key, count)) for key, count in self._of_kind(ROW)]

    def edges(self) -> list[EdgeCount]:
        return [EdgeCount._make((*(*key, None)[:5], count)) for key, count in self._of_kind(EDGE)]

    def durations(self) -> dict[tuple[str | None, str], Histogram]:
        """By caller and callee."""
        found: dict[Any, Histogram] = defaultdict(Counter)
        for (caller, service, bucket), count in self._of_kind(DURATION):
            found[caller, service][bucket] = count
        return found

    def skipped_checks(self) -> int:
        return sum(count for _, count in self._of_kind(SKIPPED))

    def _of_kind(self, kind: str) -> Iterator[tuple[Key, int]]:
        return ((key[1:], count) for key, count in self.items() if key[0] == kind and count > 0)


class Slice(NamedTuple):
    """A part of a window."""

    start_s: float
    end_s: float
    tally: Tally


def add_counts(total: dict[Any, int], more: Mapping[Any, int]) -> None:
    get = total.get
    for key, count in more.items():
        total[key] = get(key, 0) + count


# Structs are several times quicker to make than named tuples, and one is made for each call.
class _CallShape(msgspec.Struct, frozen=True, gc=False):
    caller: str | None
    service: str
    operation: str
    protocol: str | None
    link: str
    passed: bool
    skipped_checks: int
    instance: str | None


class _OriginShape(msgspec.Struct, frozen=True, gc=False):
    service: str
    operation: str
    outcome: Outcome
    cause: str
    instance: str | None


class Shape(msgspec.Struct, frozen=True, gc=False):
    """All that the counters need of a transaction. Most transactions share theirs with others."""

    outcome: Outcome
    calls: tuple[_CallShape, ...]
    origins: tuple[_OriginShape, ...] = ()


def shape_of(transaction: Assembled) -> Shape:
    calls = tuple(
        [
            _CallShape(
                c.caller,
                c.service,
                c.operation,
                c.protocol,
                c.shown_link,
                not c.phase,
                c.skipped_checks,
                c.instance,
            )
            for c in transaction.calls.values()
        ]
    )
    if transaction.outcome not in ("failed", "masked"):
        return Shape(transaction.outcome, calls)
    origins = origins_of(transaction)
    visible = reached_entry(transaction, origins)
    shapes = (
        _OriginShape(
            c.service,
            c.operation,
            "failed" if c.id in visible else "masked",
            cause_of(c),
            c.instance,
        )
        for c in origins
    )
    return Shape(transaction.outcome, calls, tuple(shapes))


def add_shape(tally: Tally, shape: Shape, times: int) -> None:
    outcome = shape.outcome
    tally[TOTAL, outcome] += times
    for call in shape.calls:
        result = "background" if outcome == "background" else "pass" if call.passed else "fail"
        edge = (EDGE, call.caller, call.service, call.operation, result)
        tally[(*edge, call.protocol) if call.protocol else edge] += times
        if outcome != "background":
            tally[LINK, call.link] += times
        if call.skipped_checks:
            tally[SKIPPED, call.service] += times * call.skipped_checks
    if outcome in ("incomplete", "background"):
        return
    operations = sorted({(call.service, call.operation) for call in shape.calls})
    tally[ROW, outcome, tuple(operations)] += times
    for component in (*operations, *{(service, None) for service, _ in operations}):
        tally[INVOLVED, *component, outcome] += times
    for instance in {(call.service, call.instance) for call in shape.calls if call.instance}:
        tally[INVOLVED_INSTANCE, *instance, outcome] += times
    # A component counts once in a transaction, and as visible if any of its failures was.
    origins: dict[Key, tuple[Outcome, str]] = {}
    for origin in sorted(shape.origins, key=lambda origin: origin.outcome == "masked"):
        how = origin.outcome, origin.cause
        origins.setdefault((ORIGIN, origin.service, origin.operation), how)
        origins.setdefault((ORIGIN, origin.service, None), how)
        if origin.instance:
            origins.setdefault((ORIGIN_INSTANCE, origin.service, origin.instance), how)
    for place, how in origins.items():
        tally[*place, *how] += times


def add_measured(tally: Tally, measured: Measured, times: int) -> None:
    if measured.duration_bucket is not None:
        # Among the counts, so that a timeline need not decode any histogram.
        tally[DURATION, measured.caller, measured.service, measured.duration_bucket] += times
    histograms = tally.histograms
    for series, value in measures_in(measured):
        if (values := histograms.get(series)) is None:
            histograms[series] = {value: times}
        else:
            values[value] = values.get(value, 0) + times


def profile_of(tally: Tally) -> Profile:
    return {
        Series(*series): Counter(kept)
        for series, values in tally.histograms.items()
        if (kept := {value: count for value, count in values.items() if count > 0})
    }


def tally_of(transactions: Iterable[Assembled]) -> Tally:
    tally = Tally()
    for transaction in transactions:
        add_shape(tally, shape_of(transaction), 1)
        for measured in measure(transaction):
            add_measured(tally, measured, 1)
    return tally
