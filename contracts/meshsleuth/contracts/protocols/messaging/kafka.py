"""Kafka's produce and fetch. Other requests are only framed, so that the responses stay in step.

Records are often compressed, so they stay unread. A batch stands for its messages.
"""

import re
import struct
from collections import deque
from collections.abc import Collection
from typing import ClassVar, cast

from meshsleuth.contracts.protocols.base import (
    CONNECT,
    Decoder,
    Rejection,
    SpanAttributes,
    UndecodableError,
    opens_like,
)
from meshsleuth.contracts.protocols.messaging import kafka_errors, work
from meshsleuth.contracts.protocols.messaging.kafka_fields import (
    Batch,
    Fields,
    Reading,
    Stream,
    encode_length,
)
from meshsleuth.contracts.protocols.parts import (
    Delivered,
    ErrorName,
    Exchange,
    Fact,
    Message,
    Part,
    Published,
)
from meshsleuth.contracts.records import Call

_PRODUCE, _FETCH, _METADATA, _API_VERSIONS, _LOGIN = 0, 1, 3, 18, 36
_FLEXIBLE_FROM = {_PRODUCE: 9, _FETCH: 12, _METADATA: 9, _LOGIN: 2}
_NEWEST = {_PRODUCE: 13, _FETCH: 18, _METADATA: 13, _LOGIN: 2}
"""A later version may be laid out otherwise, so it is only framed."""
_TOPIC_IDS_FROM = 13
_OPENING = re.compile(
    rb"\0...(?!\0{4})\0[\0-\3\x0a\x11\x12]\0[\0-\x14]....(?:\0.|\xff\xff)", re.DOTALL
)
"""ZooKeeper's clients open with what would be a produce of version 0, which Kafka has dropped."""
_USUAL_OPENING = b"\0\0\0\x20\0\x12\0\3\0\0\0\1\0\7"
_HEAD_BYTES = 2048
"""Enough for a request's header and its first topic."""
_OTHER_BROKER = re.compile(rb"broker-\d+-fetcher|raft-client")
_MAX_TOPICS = _MAX_PARTITIONS = 10_000


class _Request(Exchange):
    is_call = True
    key = version = correlation = 0
    is_read = True

    def __init__(self) -> None:
        super().__init__("fetch")
        self.partitions: list[tuple[bytes, list[int]]] = []
        """For each topic's name or id."""

    def fields(self, fields: Fields) -> Fields:
        fields.is_flexible = self.version >= _FLEXIBLE_FROM[self.key]
        return fields


class Kafka(Decoder):
    name = "kafka"
    plural = "Kafka calls"
    operation_hint = work.OPERATION_HINT
    errors = tuple(kafka_errors.CODES)
    login_errors = ()

    _topic_names: ClassVar[dict[bytes, bytes]] = {}
    """By their ids. A client learns them on one connection, and uses them on others."""
    _sending: _Request | None = None
    _answering: _Request | None = None

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self._queue: deque[_Request] = deque()
        self._requests, self._responses = Stream(), Stream()
        self._published: list[Fact] = []
        self._delivered: list[Fact] = []

    @staticmethod
    def parse_operation(text: str) -> str | None:
        return text.lower() if text.lower() in (CONNECT, "fetch") else work.parse_operation(text)

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return work.span_attributes("kafka", call)

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        is_request = False if from_server else opens_like(from_client, _OPENING, _USUAL_OPENING)
        client_id_bytes = int.from_bytes(from_client[12:14], signed=True)
        return is_request and int.from_bytes(from_client[:4]) >= 10 + client_id_bytes

    def read_request(self, data: bytes, start: int) -> Part | None:
        if not self._requests.reader:
            size = int.from_bytes(data[start : start + 4])
            if len(data) < start + 4 + min(size, _HEAD_BYTES):
                return None
            self._sending = _Request()
            self._requests.begin(self._read_request(self._sending, Fields(4 + size)))
        end = self._requests.advance(data, start)
        facts, self._published = self._published, []
        call = self._sending if self._sending and self._sending.is_call else None
        return Part(end - start, call, not self._requests.reader, facts) if end > start else None

    def _read_request(self, request: _Request, fields: Fields) -> Reading[None]:
        header = struct.unpack("!4xhhi", (yield from fields.take(12)))
        request.key, request.version, request.correlation = header
        client = yield from fields.string()
        request.is_read = 0 <= request.version <= _NEWEST.get(request.key, -1)
        if request.key == _FETCH:
            request.is_read &= not _OTHER_BROKER.match(client)
            request.blocks = request.is_background = True
        elif request.key == _LOGIN:
            request.operation = CONNECT
        elif request.key == _PRODUCE and request.is_read:
            yield from self._read_produce(request, request.fields(fields))
        request.is_call = request.is_read and request.key != _METADATA
        if request.key != _PRODUCE or not request.is_read:
            self._queue.append(request)
        yield from fields.skip(fields.left)

    def _read_produce(self, request: _Request, fields: Fields) -> Reading[None]:
        yield from fields.tags()
        if request.version >= 3:
            yield from fields.string()
        request.has_reply = (yield from fields.number(2)) != 0
        if request.has_reply:
            self._queue.append(request)
        yield from fields.skip(4)
        request.operation = "publish {id}"
        for _ in range((yield from fields.length())):
            topic = yield from self._topic(request, fields)
            if not request.partitions:
                request.operation = f"publish {self._name_of(topic)}"
            request.partitions.append((topic, indexes := []))
            for _ in range((yield from fields.length())):
                indexes.append((yield from fields.number(4)))
                batches = yield from fields.batches()
                self._published += [Published(self._message(topic, batch)) for batch in batches]
                if batches and not request.idempotency_key:
                    request.idempotency_key = batches[0].sequence
                yield from fields.tags()
                if max(len(indexes), len(request.partitions)) > _MAX_PARTITIONS:
                    raise UndecodableError
            yield from fields.tags()

    def _topic(self, request: _Request, fields: Fields) -> Reading[bytes]:
        return (
            yield from fields.take(16) if request.version >= _TOPIC_IDS_FROM else fields.string()
        )

    def _name_of(self, topic: bytes) -> str:
        return work.name_of(self._topic_names.get(topic, topic))

    def _message(self, topic: bytes, batch: Batch) -> Message:
        # Several records may come from several requests, so such a batch joins none.
        fingerprint = work.fingerprint(batch.identity) if batch.records == 1 else None
        return Message(self._name_of(topic), fingerprint, records=batch.records)

    def read_response(self, data: bytes, start: int) -> Part | None:
        if not self._responses.reader:
            if len(data) < start + 8:
                return None
            size, correlation = struct.unpack_from("!ii", data, start)
            if size < 4 or not self._queue or self._queue[0].correlation != correlation:
                raise UndecodableError
            self._answering = request = self._queue.popleft()
            if request.injected_error:
                return Part(4 + size, request, replacement=self._refusal(request))
            self._responses.begin(self._read_response(request, Fields(4 + size)))
        end = self._responses.advance(data, start)
        facts, self._delivered = self._delivered, []
        call = self._answering if self._answering and self._answering.is_call else None
        return Part(end - start, call, not self._responses.reader, facts) if end > start else None

    def _read_response(self, request: _Request, fields: Fields) -> Reading[None]:
        yield from fields.take(8)
        if request.is_read:
            yield from request.fields(fields).tags()
            if request.key == _PRODUCE:
                yield from self._read_produced(request, fields)
            elif request.key == _FETCH:
                yield from self._read_fetched(request, fields)
            elif request.key == _LOGIN:
                kafka_errors.judge(request, (yield from fields.number(2)))
            elif request.version >= 10:
                yield from self._read_topic_ids(fields)
        yield from fields.skip(fields.left)

    def _read_produced(self, request: _Request, fields: Fields) -> Reading[None]:
        for _ in range((yield from fields.length())):
            yield from self._topic(request, fields)
            for _ in range((yield from fields.length())):
                yield from fields.skip(4)
                kafka_errors.judge(request, (yield from fields.number(2)))
                yield from fields.skip(8 * _offsets_in_answer(request.version))
                if request.version >= 8:
                    for _ in range((yield from fields.length())):
                        yield from fields.skip(4)
                        yield from fields.string()
                        yield from fields.tags()
                    yield from fields.string()
                yield from fields.tags()
            yield from fields.tags()

    def _read_fetched(self, request: _Request, fields: Fields) -> Reading[None]:
        version = request.version
        yield from fields.skip(4 * (version >= 1))
        if version >= 7:
            kafka_errors.judge(request, (yield from fields.number(2)))
            yield from fields.skip(4)
        for _ in range((yield from fields.length())):
            topic = yield from self._topic(request, fields)
            for _ in range((yield from fields.length())):
                yield from fields.skip(4)
                kafka_errors.judge(request, (yield from fields.number(2)))
                yield from fields.skip(8 * (1 + (version >= 4) + (version >= 5)))
                for _ in range((yield from fields.length()) if version >= 4 else 0):
                    # A transaction that was aborted. A loop that only skips would not wait.
                    yield from fields.take(16)
                    yield from fields.tags()
                yield from fields.skip(4 * (version >= 11))
                batches = yield from fields.batches()
                self._delivered += [Delivered(self._message(topic, batch)) for batch in batches]
                yield from fields.tags()
            yield from fields.tags()

    def _read_topic_ids(self, fields: Fields) -> Reading[None]:
        yield from fields.skip(4)
        for _ in range((yield from fields.length())):
            for _ in range(2):  # A broker's id and host, and its port and rack.
                yield from fields.skip(4)
                yield from fields.string()
            yield from fields.tags()
        yield from fields.string()
        yield from fields.skip(4)
        for _ in range((yield from fields.length())):
            yield from fields.skip(2)
            name = yield from fields.string()
            if len(self._topic_names) >= _MAX_TOPICS:
                self._topic_names.clear()
            self._topic_names[(yield from fields.take(16))] = name[:256]
            yield from fields.skip(1)
            for _ in range((yield from fields.length())):
                yield from fields.skip(14)
                for _ in range(3):  # Its replicas, those in sync, and those offline.
                    yield from fields.skip(4 * (yield from fields.length()))
                yield from fields.tags()
            yield from fields.skip(4)
            yield from fields.tags()

    def errors_for(self, exchange: Exchange) -> Collection[ErrorName]:
        return (
            self.errors if cast(_Request, exchange).key == _PRODUCE and exchange.has_reply else ()
        )

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        self.holds_back, correlation = True, cast(_Request, exchange).correlation
        return Rejection(struct.pack("!ihhih", 10, _API_VERSIONS, 0, correlation, -1))

    def _refusal(self, request: _Request) -> bytes:
        assert request.injected_error
        code, version = kafka_errors.CODES[request.injected_error], request.version
        kafka_errors.judge(request, code)
        is_flexible = version >= _FLEXIBLE_FROM[_PRODUCE]
        tags = b"\0" if is_flexible else b""
        details = b"\1\0" if is_flexible else bytes(4) + b"\xff\xff" if version >= 8 else b""
        outcome = code.to_bytes(2) + b"\xff" * 8 * _offsets_in_answer(version) + details + tags
        body = request.correlation.to_bytes(4, signed=True) + tags
        body += encode_length(len(request.partitions), 4, is_flexible=is_flexible)
        for topic, indexes in request.partitions:
            if version < _TOPIC_IDS_FROM:
                body += encode_length(len(topic), 2, is_flexible=is_flexible)
            body += topic + encode_length(len(indexes), 4, is_flexible=is_flexible)
            body += b"".join(index.to_bytes(4, signed=True) + outcome for index in indexes) + tags
        body += bytes(4 * (version >= 1)) + tags
        return len(body).to_bytes(4) + body


def _offsets_in_answer(version: int) -> int:
    """The first record's, the time of appending, and the start of the log."""
    return 1 + (version >= 2) + (version >= 5)
