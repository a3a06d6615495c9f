"""Choose the JSON responses whose fields are listed, and add the lists to their records.

A body is only copied while it passes. It is read just before its record is sent, so no response
waits for its own reading, and several bodies share the cost of a cold processor cache.

Each operation has a bucket of tokens. A burst or a modest rate is sampled whole. Under heavy load
the bucket is empty, and its steady refill spreads the sample over time.
"""

import re
from collections import OrderedDict, deque
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Final

from meshsleuth.contracts.naming.spelling import OTHER_OPERATION
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.messages import MAX_BODY_BYTES, Message, content_of
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.recording.fields.response_fields import ResponseFields

OPERATION_RATE, SIDECAR_RATE = 40.0, 500.0
"""Tokens a second. The operations that are in use share the second figure equally."""
_BURST_S, _SMALLEST_BURST = 12.5, 100.0
_BYTES_PER_TOKEN = 8 * 1024
"""A response costs one token, and one more for each so many bytes."""
_MAX_COLLECTING = 64
"""Bodies that have begun and not ended."""
_MAX_UNREAD_BYTES = 8 * 2**20
_SMALLEST_BYTES = 512
"""A smaller body takes about as much memory and time as one of this size."""
MAX_OPERATIONS: Final = 1000
MAX_OPERATION_SIZE, MAX_TOTAL_SIZE = 4000, 40_000
"""In the units of `ResponseFields.size`: about 1 MB and 12 MB."""
_RESPONSES_BETWEEN_COUNTS = 64
_WHOLE_BODY_STATUSES = frozenset(range(200, 300)) - {204, 205, 206}
_JSON = re.compile(rb"[\w.-]+/(?:[\w.-]+\+|x-|x-amz-)?json(?:-1\.\d)?\s*(?:;|$)", re.IGNORECASE)
_STREAM = re.compile(rb"stream[+=]", re.IGNORECASE)

type _Key = tuple[str, str]
"""A service and an operation."""


@lru_cache(maxsize=64)
def _is_json(content_type: bytes) -> bool:
    return bool(_JSON.match(content_type)) and not _STREAM.search(content_type)


class _Bucket:
    __slots__ = ("filled_at", "tokens")

    def __init__(self, tokens: float, now: float) -> None:
        self.tokens, self.filled_at = tokens, now


class _Operation:
    def __init__(self) -> None:
        self.fields = ResponseFields()
        self.responses = self.size = 0


class FieldSampler:
    def __init__(self, is_wanted: Callable[[str], bool], clock: Callable[[], float]) -> None:
        """`is_wanted` says whether the configuration lets a service's fields be learned."""
        self._is_wanted = is_wanted
        self._clock = clock
        self._buckets: dict[_Key, _Bucket] = {}
        self._rate, self._burst = OPERATION_RATE, OPERATION_RATE * _BURST_S
        self._shared_at = 0.0
        self._collecting: dict[OpenCall, _Bucket] = {}
        self._unread: deque[tuple[Call, Message, _Bucket]] = deque()
        self.unread_bytes = 0
        self._operations: OrderedDict[_Key, _Operation] = OrderedDict()
        self._total_size = 0

    def offer(self, call: OpenCall, status: int, headers: Mapping[bytes, bytes]) -> Message | None:
        """Take a response's head. If it is sampled, return the message that is to be filled."""
        if call.callee_has_sidecar or not _is_json(headers.get(b"content-type", b"")[:200]):
            return None
        service = call.route.service
        if not self._is_wanted(service):
            return None
        if (bucket := self._buckets.get((service, call.operation))) is None:
            if len(self._buckets) >= MAX_OPERATIONS:
                return None
            bucket = self._buckets[service, call.operation] = _Bucket(self._burst, self._clock())
        now = self._clock()
        bucket.tokens = min(self._burst, bucket.tokens + (now - bucket.filled_at) * self._rate)
        bucket.filled_at = now
        if bucket.tokens < 1 or not self._can_read(call, status, headers):
            return None
        bucket.tokens -= 1
        self._collecting[call] = bucket
        if call.response is None:
            call.response = Message(True)
            call.response.headers = [(b"content-encoding", headers.get(b"content-encoding", b""))]
        elif call.response.body is None:
            call.response.body = bytearray()
        return call.response

    def _can_read(self, call: OpenCall, status: int, headers: Mapping[bytes, bytes]) -> bool:
        length = headers.get(b"content-length", b"")[:20]
        return (
            status in _WHOLE_BODY_STATUSES
            and call.method != "HEAD"
            and call.ended is None
            and not call.is_health_check
            and not (length.isdigit() and int(length) > MAX_BODY_BYTES)
            and len(self._collecting) < _MAX_COLLECTING
            and self.unread_bytes < _MAX_UNREAD_BYTES
        )

    def end(self, call: OpenCall, response: Message | None, record: Call | None) -> None:
        if (bucket := self._collecting.pop(call, None)) is None or response is None:
            return
        size = MAX_BODY_BYTES if response.body is None else len(response.body)
        bucket.tokens -= size // _BYTES_PER_TOKEN
        is_whole = response.complete and response.body is not None
        if record and is_whole and record.operation != OTHER_OPERATION:
            self._unread.append((record, response, bucket))
            self.unread_bytes += max(size, _SMALLEST_BYTES)

    def read_some(self, most_bytes: int) -> None:
        """Fill in the records that have waited longest."""
        while self._unread and most_bytes > 0:
            record, response, bucket = self._unread.popleft()
            sent_bytes = len(response.body or b"")
            self.unread_bytes -= max(sent_bytes, _SMALLEST_BYTES)
            # A bucket is deep in debt if small bodies have turned out to be large ones, compressed.
            body = content_of(response) if bucket.tokens > -self._burst else b""
            if body or (body is not None and not sent_bytes):
                record.fields = self._fields_of((record.service, record.operation), body)
            read_bytes = MAX_BODY_BYTES if body is None else len(body)
            bucket.tokens -= max(0, read_bytes - sent_bytes) // _BYTES_PER_TOKEN
            most_bytes -= max(sent_bytes, _SMALLEST_BYTES)
        self._share_rate()

    def _fields_of(self, key: _Key, body: bytes) -> tuple[str, ...] | None:
        operation = self._operations.get(key) or self._operations.setdefault(key, _Operation())
        self._operations.move_to_end(key)
        fields = operation.fields.of(body)
        if fields is None or operation.responses % _RESPONSES_BETWEEN_COUNTS == 0:
            self._keep_within_bounds(operation)
        operation.responses += 1
        return fields

    def _keep_within_bounds(self, operation: _Operation) -> None:
        if (size := operation.fields.size()) > MAX_OPERATION_SIZE:
            operation.fields.forget_keys()
            size = 0
        self._total_size += size - operation.size
        operation.size = size
        while self._total_size > MAX_TOTAL_SIZE or len(self._operations) > MAX_OPERATIONS:
            self._total_size -= self._operations.popitem(last=False)[1].size

    def _share_rate(self) -> None:
        if (now := self._clock()) - self._shared_at < 1:
            return
        self._shared_at = now
        self._buckets = {
            key: bucket
            for key, bucket in self._buckets.items()
            if bucket.filled_at > now - _BURST_S
        }
        self._rate = min(OPERATION_RATE, SIDECAR_RATE / max(1, len(self._buckets)))
        self._burst = max(_SMALLEST_BURST, self._rate * _BURST_S)
