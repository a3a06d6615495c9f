"""What is measured of each call beside its verdict. Each measure is a histogram that adds up.

    OWN           its time, without the time that it waited for its own calls
    GAP           how much longer its caller waited than it took: the network, and queues
    PATH          the operations that it called, in order
    ANSWER        its status and the length of its response, in transactions that passed
    REQUEST_SIZE  the length of its request, in transactions that passed
    WORKLOAD      its own time again, beside what shows how much it had to do
    STATUS        how it ended, and whether one of its own calls had been refused or had failed
    CALLS         how often it called each operation, and each service
    FIELDS        the paths and types in its JSON response, if that was sampled

Series and their values are a stored format.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, Final, NamedTuple

import msgspec

from meshsleuth.contracts.metrics.latencies import quantile
from meshsleuth.contracts.records import ABANDONED, NEW_TARGET, ORPHAN, WAITED, Call
from meshsleuth.contracts.timeouts import timed_out
from meshsleuth.diagnoser.transactions.assembly import Assembled

OWN: Final = "own"
GAP: Final = "gap"
PATH: Final = "path"
ANSWER: Final = "answer"
REQUEST_SIZE: Final = "question"
WORKLOAD: Final = "workload"
STATUS: Final = "status"
CALLS: Final = "calls"
FIELDS: Final = "fields"
TIMES: Final = (OWN, GAP)

OK: Final = "OK"
FAILED: Final = "failed"
"""Two statuses. Each other one is a 3xx, a 4xx or a protocol's error code."""
ANY_OPERATION: Final = ""
EACH_REQUEST: Final = ("", ANY_OPERATION, 0)
"""Among `CALLS`, it counts the requests, since a callee that was not called has no value."""

MAX_PATH: Final = 12
_BUCKETS_PER_DOUBLING = 8
"""Steps of 9%, well under the quarter by which a call counts as slow. Stored data has them."""
_SHORTEST_MS = 0.25
_EXACT_CALLS = 256
_MOSTLY_WAITING = 2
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


type Status = tuple[str, bool]
type CallCount = tuple[str, str, int]
"""A service, its operation or `ANY_OPERATION`, and how often one request called it."""


class Workload(NamedTuple):
    """How much a call had to do. Times are comparable only among calls for which this is alike."""

    size_doublings: int
    """Of its request and response. With no length of its own, it has that of its caller."""
    call_doublings: int
    is_new_target: bool
    statement_hash: int
    caller_hash: int
    """Of the operation that sent the statement. Both are zero if there is no statement."""


class Measured(msgspec.Struct, gc=False, frozen=True):
    """One call's value for each series, or None where it has none."""

    service: str
    operation: str
    caller: str | None
    status: Status
    fields: tuple[str, ...] | None
    duration_bucket: int | None
    """As its caller saw it."""
    own_bucket: int | None = None
    workload: tuple[int, int, bool, int, int] | None = None
    gap_bucket: int | None = None
    callees: tuple[tuple[str, str], ...] | None = None
    """In order, with repeats."""
    answer: Answer | None = None
    request_bytes: int | None = None


def time_bucket(milliseconds: float) -> int:
    floored_ms = milliseconds if milliseconds > _SHORTEST_MS else _SHORTEST_MS
    return round(math.log2(floored_ms) * _BUCKETS_PER_DOUBLING)


def bucket_ms(bucket: int) -> float:
    return math.exp2(bucket / _BUCKETS_PER_DOUBLING)


def quantile_bucket(histogram: Histogram, share: float) -> int:
    bucket: int | None = quantile(histogram, share)
    return time_bucket(0) if bucket is None else bucket


def quantile_ms(histogram: Histogram, share: float) -> float | None:
    return round(bucket_ms(quantile_bucket(histogram, share)), 3) if histogram else None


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


def status_of(call: Call) -> str:
    if call.phase:
        return FAILED
    is_redirect = call.status in (301, 302, 303, 307, 308)
    return call.error_code or (str(call.status) if is_redirect or (call.status or 0) >= 400 else OK)


def measure(transaction: Assembled) -> list[Measured]:
    """Measure each call. Equal ones are counted before they are spelled out."""
    # A lost record would count as its parent's own time.
    if not transaction.whole or transaction.outcome == "background":
        return []
    # So would a lost span, whose parent may be any call that took as long itself.
    orphans = [call for call in transaction.calls.values() if call.flags & ORPHAN]
    lost_ms = max((call.duration_ms or 0 for call in orphans), default=0.0)
    return [
        _measure(transaction, call, lost_ms)
        for call in transaction.calls.values()
        # A user who left early shows neither the call's time nor its answer.
        if not call.flags & WAITED and (call.phase or not call.flags & ABANDONED)
    ]


def _measure(transaction: Assembled, call: Call, lost_ms: float = 0.0) -> Measured:
    below = transaction.children.get(call.id, ())
    status = status_of(call)
    is_passed_on = status != OK and any(status_of(child) != OK for child in below)
    view = transaction.as_its_caller_saw(call)
    waited = None if view.duration_ms is None else time_bucket(view.duration_ms)
    known = call.service, call.operation, call.caller, (status, is_passed_on), call.fields, waited
    if (duration_ms := call.duration_ms) is None or (call.phase and not timed_out(call)):
        return Measured(*known)
    passed = transaction.outcome == "passed"
    own = workload = gap = callees = None
    # A pause before a retry is the fault of the call that failed.
    if passed or not any(child.phase for child in below):
        own_ms = (transaction.own_ms(call) or 0) if below else duration_ms
        own = None if _may_hide_a_call(transaction, call, own_ms, lost_ms) else time_bucket(own_ms)
        workload = _workload(transaction, call, len(below))
        callees = None if call.phase else tuple([(c.service, c.operation) for c in below])
    if not call.phase and view is not call and view.duration_ms is not None:
        gap = time_bucket(view.duration_ms - duration_ms)
    if not passed:
        return Measured(*known, own, workload, gap, callees)
    request_size = call.request_bytes and _size(call.request_bytes)
    return Measured(*known, own, workload, gap, callees, _answer(call), request_size)


def _may_hide_a_call(transaction: Assembled, call: Call, own_ms: float, lost_ms: float) -> bool:
    if not 0 < lost_ms <= own_ms <= _MOSTLY_WAITING * lost_ms:
        return False
    return not any(one.flags & ORPHAN for one in (call, *transaction.ancestors(call)))


def _workload(transaction: Assembled, call: Call, calls: int) -> tuple[int, int, bool, int, int]:
    parent = transaction.calls.get(call.parent or "")
    sized = parent if parent and call.response_bytes is None else call
    size = ((sized.request_bytes or 0) + (sized.response_bytes or 0)).bit_length()
    # A query is new if the request that caused it is.
    is_new = bool(
        (call.flags | (parent.flags if parent and call.status is None else 0)) & NEW_TARGET
    )
    if not call.statement:
        return size, calls.bit_length(), is_new, 0, 0
    return size, 0, is_new, hash_of(call.statement), hash_of(parent.operation if parent else "")


@lru_cache(maxsize=4096)
def hash_of(text: str) -> int:
    """Never zero, and short, since each value of a histogram repeats it."""
    return zlib.crc32(text.encode(errors="replace")) % 0xFFFF + 1


def calls_that(
    transaction: Assembled, series: Series, is_wanted: Callable[[Any], bool]
) -> list[Call]:
    """Return the calls that added a wanted value to this series."""
    return [
        call
        for call in transaction.calls.values()
        if (call.service, call.operation) == (series.service, series.operation)
        and any(
            own == series and is_wanted(value)
            for own, value in measures_in(_measure(transaction, call))
        )
    ]


def measures_in(measured: Measured) -> Iterator[tuple[SeriesKey, Any]]:
    service, operation = measured.service, measured.operation
    yield (STATUS, service, operation, None), measured.status
    for field in measured.fields or ():
        yield (FIELDS, service, operation, None), field
    if measured.own_bucket is not None and measured.workload:
        yield (OWN, service, operation, None), measured.own_bucket
        yield (WORKLOAD, service, operation, None), (*measured.workload, measured.own_bucket)
    if measured.gap_bucket is not None:
        yield (GAP, service, operation, measured.caller), measured.gap_bucket
    if measured.callees is not None:
        yield (PATH, service, operation, None), tuple(dict.fromkeys(measured.callees))[:MAX_PATH]
        for count in call_counts(measured.callees):
            yield (CALLS, service, operation, None), count
    if measured.answer:
        yield (ANSWER, service, operation, None), measured.answer
    if measured.request_bytes:
        yield (REQUEST_SIZE, service, operation, measured.caller), measured.request_bytes


def call_counts(callees: Sequence[tuple[str, str]]) -> list[CallCount]:
    if not callees:
        return [EACH_REQUEST]
    counts = Counter(callees) + Counter((service, ANY_OPERATION) for service, _ in callees)
    rounded = {callee: n if n <= _EXACT_CALLS else _size(n) or n for callee, n in counts.items()}
    return [EACH_REQUEST, *((to, name, n) for (to, name), n in rounded.items())]
