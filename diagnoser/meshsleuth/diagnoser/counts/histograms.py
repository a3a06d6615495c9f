"""What is measured of each call beside its verdict. Each measure is a histogram that adds up.

    OWN           its time, without the time that it waited for its own calls
    GAP           how much longer its caller waited than it took: the network, and queues
    PATH          the operations that it called, in order
    ANSWER        its status and the length of its response, in transactions that passed
    REQUEST_SIZE  the length of its request, in transactions that passed

Series and their values are a stored format.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final, NamedTuple

import msgspec

from meshsleuth.contracts.metrics.latencies import quantile
from meshsleuth.contracts.records import ABANDONED, WAITED, Call
from meshsleuth.contracts.timeouts import timed_out
from meshsleuth.diagnoser.transactions.assembly import Assembled

OWN: Final = "own"
GAP: Final = "gap"
PATH: Final = "path"
ANSWER: Final = "answer"
REQUEST_SIZE: Final = "question"
TIMES: Final = (OWN, GAP)

MAX_PATH: Final = 12
_BUCKETS_PER_DOUBLING = 8
"""Steps of 9%, well under the quarter by which a call counts as slow. Stored data has them."""
_SHORTEST_MS = 0.25
_SIZE_STEPS = 48
"""In each doubling of a length."""


class Series(NamedTuple):
    kind: str
    service: str
    operation: str
    caller: str | None = None


type Histogram = Counter[Any]
type Profile = dict[Series, Histogram]
type SeriesKey = tuple[str, str, str, str | None]
"""A `Series` as a plain tuple, which equals it."""
type Histograms = dict[SeriesKey, dict[Any, int]]
"""A profile in plain types, which are far cheaper to make. It may hold counts of zero."""
type Measure = tuple[Series, Any]
type Path = tuple[tuple[str, str], ...]
type Answer = tuple[int | None, int | None]
"""The HTTP status, or gRPC's own, and the response's rounded length."""


class Measured(msgspec.Struct, frozen=True, gc=False):
    """One call's value for each series, or None where it has none."""

    service: str
    operation: str
    caller: str | None
    own_bucket: int | None
    gap_bucket: int | None
    path: Path | None
    answer: Answer | None
    request_bytes: int | None


class Slice(NamedTuple):
    """A part of a window."""

    start_s: float
    end_s: float
    histograms: Histograms


def time_bucket(milliseconds: float) -> int:
    floored_ms = milliseconds if milliseconds > _SHORTEST_MS else _SHORTEST_MS
    return round(math.log2(floored_ms) * _BUCKETS_PER_DOUBLING)


def bucket_ms(bucket: int) -> float:
    return math.exp2(bucket / _BUCKETS_PER_DOUBLING)


def quantile_bucket(histogram: Histogram, share: float) -> int:
    bucket: int | None = quantile(histogram, share)
    return time_bucket(0) if bucket is None else bucket


def request_size_of(call: Call) -> Measure:
    return Series(REQUEST_SIZE, call.service, call.operation, call.caller), _size(
        call.request_bytes
    )


def answer_of(call: Call) -> Measure:
    return Series(ANSWER, call.service, call.operation), _answer(call)


def _answer(call: Call) -> Answer:
    return call.status if call.grpc_status is None else call.grpc_status, _size(call.response_bytes)


@lru_cache(maxsize=4096)
def _size(length: int | None) -> int | None:
    """Exact for short bodies, where one digit more or less shows, and to 1% for long ones."""
    return length and round(math.exp2(round(math.log2(length) * _SIZE_STEPS) / _SIZE_STEPS))


def measure(transaction: Assembled) -> list[Measured]:
    """Measure each call. Equal ones are counted before they are spelled out."""
    # A lost record would count as its parent's own time.
    if not transaction.whole or transaction.outcome == "background":
        return []
    found: list[Measured] = []
    passed = transaction.outcome == "passed"
    for call in transaction.calls.values():
        if (duration_ms := call.duration_ms) is None or (call.phase and not timed_out(call)):
            continue
        if call.flags & WAITED:
            continue
        if call.flags & ABANDONED and not call.phase:
            continue  # Its user left early, so neither its time nor its answer is known.
        own = gap = answer = request_size = None
        path: Path | None = None
        if (below := transaction.children.get(call.id)) is None:
            own, path = time_bucket(duration_ms), ()
        # A pause before a retry is the fault of the call that failed.
        elif passed or not any(child.phase for child in below):
            own = time_bucket(transaction.own_ms(call) or 0)
            path = tuple({(child.service, child.operation): None for child in below})[:MAX_PATH]
        view = transaction.caller_views.get(call.id, call)
        if call.phase:
            path = None
        elif view is not call and view.duration_ms is not None:
            gap = time_bucket(view.duration_ms - duration_ms)
        if passed:
            answer, request_size = _answer(call), call.request_bytes and _size(call.request_bytes)
        found.append(
            Measured(
                call.service, call.operation, call.caller, own, gap, path, answer, request_size
            )
        )
    return found


def measures_of(transaction: Assembled) -> Iterator[tuple[SeriesKey, Any]]:
    for measured in measure(transaction):
        yield from measures_in(measured)


def measures_in(measured: Measured) -> Iterator[tuple[SeriesKey, Any]]:
    service, operation = measured.service, measured.operation
    if measured.own_bucket is not None:
        yield (OWN, service, operation, None), measured.own_bucket
    if measured.gap_bucket is not None:
        yield (GAP, service, operation, measured.caller), measured.gap_bucket
    if measured.path is not None:
        yield (PATH, service, operation, None), measured.path
    if measured.answer:
        yield (ANSWER, service, operation, None), measured.answer
    if measured.request_bytes:
        yield (REQUEST_SIZE, service, operation, measured.caller), measured.request_bytes
