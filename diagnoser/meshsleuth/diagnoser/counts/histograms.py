"""What is measured of each call beside its verdict. Each measure is a histogram that adds up.

    OWN        its time, without the time that it waited for its own calls
    GAP        how much longer its caller waited than it took: the network, and queues at both ends
    PATH       the operations that it called, in order
    ANSWER     its status and the length of its response, in transactions that passed
    QUESTION   the length of its request, in transactions that passed

Series and their values are a stored format.
"""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Final, NamedTuple

from meshsleuth.contracts.metrics.latencies import quantile
from meshsleuth.contracts.records import ABANDONED, Call
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.timeouts import timed_out

OWN: Final = "own"
GAP: Final = "gap"
PATH: Final = "path"
ANSWER: Final = "answer"
QUESTION: Final = "question"
TIMES: Final = (OWN, GAP)

MAX_PATH: Final = 12
_BUCKETS_PER_DOUBLING = 8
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
type Histograms = dict[tuple[Any, ...], dict[Any, int]]
"""A profile in plain types, which are far cheaper to make. It may hold counts of zero."""
type Measure = tuple[Series, Any]
type Measured = tuple[str, str, str | None, Any, Any, Any, Any, Any]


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


def question_of(call: Call) -> Measure:
    return Series(QUESTION, call.service, call.operation, call.caller), _size(call.request_bytes)


def answer_of(call: Call) -> Measure:
    return Series(ANSWER, call.service, call.operation), _answer(call)


def _answer(call: Call) -> tuple[int | None, int | None]:
    return call.status if call.grpc_status is None else call.grpc_status, _size(call.response_bytes)


@lru_cache(maxsize=4096)
def _size(length: int | None) -> int | None:
    """Exact for short bodies, where one digit more or less shows, and to 1% for long ones."""
    return length and round(math.exp2(round(math.log2(length) * _SIZE_STEPS) / _SIZE_STEPS))


def measure(transaction: Assembled) -> list[Measured]:
    """Return one tuple for each call. Equal ones are counted before they are spelled out."""
    # A lost record would count as its parent's own time.
    if not transaction.whole or transaction.outcome == "background":
        return []
    found: list[Measured] = []
    passed = transaction.outcome == "passed"
    for call in transaction.calls.values():
        if (duration_ms := call.duration_ms) is None or (call.phase and not timed_out(call)):
            continue
        if call.flags & ABANDONED and not call.phase:
            continue  # Its user left early, so neither its time nor its answer is known.
        own = gap = answer = question = None
        path: tuple[tuple[str, str], ...] | None = None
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
            answer, question = _answer(call), call.request_bytes and _size(call.request_bytes)
        found.append((call.service, call.operation, call.caller, own, gap, path, answer, question))
    return found


def measures_of(transaction: Assembled) -> Iterator[tuple[tuple[Any, ...], Any]]:
    for measured in measure(transaction):
        yield from measures_in(measured)


def measures_in(measured: Measured) -> Iterator[tuple[tuple[Any, ...], Any]]:
    service, operation, caller, own, gap, path, answer, question = measured
    if own is not None:
        yield (OWN, service, operation, None), own
    if gap is not None:
        yield (GAP, service, operation, caller), gap
    if path is not None:
        yield (PATH, service, operation, None), path
    if answer:
        yield (ANSWER, service, operation, None), answer
    if question:
        yield (QUESTION, service, operation, caller), question
