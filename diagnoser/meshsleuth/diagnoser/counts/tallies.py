"""Reduce transactions to counters that add up, so that any window is the sum of its buckets.

A tally maps a tuple to a count. The tuple's first item says what is counted:

    (TOTAL, outcome)                                transactions
    (INVOLVED, service, operation, outcome)         transactions that involve a component
    (ORIGIN, service, operation, outcome, cause)    transactions whose failure starts there
    (ROW, outcome, components)                      transactions with this row of the matrix
    (EDGE, caller, service, operation, result)      calls that pass, fail or are background
    (LINK, link)                                    calls by how they were linked
    (SKIPPED, service)                              checks that could not run
    (LOST, cause)                                   records dropped, late, unreadable or unattached

An operation of None stands for the whole service. Beside these counts, a tally holds the
histograms of `measures`. Both are a stored format.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Final

from meshsleuth.diagnoser.counts.histograms import (
    Histograms,
    Measured,
    Profile,
    Series,
    measure,
    measures_in,
)
from meshsleuth.diagnoser.transactions.assembly import Assembled, Outcome
from meshsleuth.diagnoser.transactions.origins import cause_of, origins_of, reached_entry

TOTAL: Final = "total"
INVOLVED: Final = "involved"
ORIGIN: Final = "origin"
ROW: Final = "row"
EDGE: Final = "edge"
LINK: Final = "link"
SKIPPED: Final = "skipped"
LOST: Final = "lost"


type Key = tuple[Any, ...]
type Component = tuple[str, str | None]


class Tally(Counter[Key]):
    def __init__(self) -> None:
        self.histograms: Histograms = {}

    def add(self, other: "Tally") -> None:
        add_counts(self, other)
        for series, values in other.histograms.items():
            self.add_histogram(series, values)

    def add_histogram(self, series: Key, values: dict[Any, int]) -> None:
        if (own := self.histograms.get(series)) is None:
            self.histograms[series] = values.copy()
        else:
            add_counts(own, values)


def add_counts(total: dict[Any, int], more: Mapping[Any, int]) -> None:
    get = total.get
    for key, count in more.items():
        total[key] = get(key, 0) + count


type _Calls = tuple[tuple[str | None, str, str, str, bool, int], ...]
type _Origins = tuple[tuple[str, str, Outcome, str | None], ...]
type Shape = tuple[Outcome, _Calls, _Origins]
"""All that the counters need of a transaction. Most transactions share theirs with others."""


def shape_of(transaction: Assembled) -> Shape:
    calls = tuple(
        [
            (
                call.caller,
                call.service,
                call.operation,
                call.link,
                not call.phase,
                call.skipped_checks,
            )
            for call in transaction.calls.values()
        ]
    )
    if transaction.outcome not in ("failed", "masked"):
        return (transaction.outcome, calls, ())
    origins = origins_of(transaction)
    seen = reached_entry(transaction, origins)
    return (
        transaction.outcome,
        calls,
        tuple(
            (c.service, c.operation, "failed" if c.id in seen else "masked", cause_of(c))
            for c in origins
        ),
    )


def add_shape(tally: Tally, shape: Shape, times: int) -> None:
    outcome, calls, failures = shape
    tally[TOTAL, outcome] += times
    for caller, service, operation, link, passed, skipped in calls:
        result = "background" if outcome == "background" else "pass" if passed else "fail"
        tally[EDGE, caller, service, operation, result] += times
        if outcome != "background":
            tally[LINK, link] += times
        if skipped:
            tally[SKIPPED, service] += times * skipped
    if outcome in ("incomplete", "background"):
        return
    operations = sorted({(call[1], call[2]) for call in calls})
    tally[ROW, outcome, tuple(operations)] += times
    for component in (*operations, *{(service, None) for service, _ in operations}):
        tally[INVOLVED, *component, outcome] += times
    # A component counts once in a transaction, and as visible if any of its failures was.
    origins: dict[Component, tuple[Outcome, str | None]] = {}
    for service, operation, seen_as, phase in sorted(failures, key=lambda o: o[2] == "masked"):
        origins.setdefault((service, operation), (seen_as, phase))
        origins.setdefault((service, None), (seen_as, phase))
    for component, how in origins.items():
        tally[ORIGIN, *component, *how] += times


def add_measured(tally: Tally, measured: Measured, times: int) -> None:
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


def select(tally: Tally, kind: str) -> list[tuple[Any, ...]]:
    """Return the entries of one kind, each as its key without the kind, then its count."""
    return [(*key[1:], count) for key, count in tally.items() if key[0] == kind and count > 0]
