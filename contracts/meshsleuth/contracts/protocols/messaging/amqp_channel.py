"""One channel of an AMQP connection: its methods, its messages, and their acknowledgements."""

import re
from collections import deque
from dataclasses import dataclass
from itertools import takewhile
from typing import Final, NamedTuple

from meshsleuth.contracts.protocols.base import UndecodableError
from meshsleuth.contracts.protocols.messaging import celery
from meshsleuth.contracts.protocols.messaging.amqp_fields import ContentHeader, Fields
from meshsleuth.contracts.protocols.messaging.work import GIVEN_BACK, REJECTED, fingerprint, name_of
from meshsleuth.contracts.protocols.parts import (
    Acknowledged,
    Answered,
    Bound,
    Delivered,
    Exchange,
    Fact,
    Fanout,
    Message,
    Part,
    Published,
    Released,
    Withdrawn,
)

type Method = tuple[int, int]


class _Request(NamedTuple):
    """A method that gets an answer, unless its no-wait bit is set."""

    operation: str
    names: int = 0
    """The short strings before its bits."""
    no_wait: int = 0


_PUBLISH, _RETURN, _DELIVER, _GET_OK, _CONSUME_OK = (60, 40), (60, 50), (60, 60), (60, 71), (60, 21)
_ACK, _REJECT, _NACK, _CANCEL = (60, 80), (60, 90), (60, 120), (60, 30)
REQUESTS: Final = {
    (20, 10): _Request("channel.open"),
    (40, 10): _Request("exchange.declare", 2, 0x10),
    (40, 20): _Request("exchange.delete", 1, 2),
    (40, 30): _Request("exchange.bind", 3, 1),
    (40, 40): _Request("exchange.unbind", 3, 1),
    (50, 10): _Request("queue.declare", 1, 0x10),
    (50, 20): _Request("queue.bind", 3, 1),
    (50, 30): _Request("queue.purge", 1, 1),
    (50, 40): _Request("queue.delete", 1, 4),
    (50, 50): _Request("queue.unbind", 3),
    (60, 10): _Request("basic.qos"),
    (60, 20): _Request("basic.consume", 2, 8),
    (60, 70): _Request("basic.get", 1),
    (60, 110): _Request("basic.recover"),
    (85, 10): _Request("confirm.select", 0, 1),
    (90, 10): _Request("tx.select"),
    (90, 20): _Request("tx.commit"),
    (90, 30): _Request("tx.rollback"),
}
_ANSWERS = {(kind, number + 1) for kind, number in REQUESTS} | {(40, 51), (60, 72)}
_SETTLEMENTS = {_ACK: "basic.ack", _REJECT: "basic.reject", _NACK: "basic.nack"}
OPERATIONS: Final = {**_SETTLEMENTS, **{method: one.operation for method, one in REQUESTS.items()}}
"""A settlement is a call only if the broker refuses it."""
_FOR_REPLIES = re.compile(rb"\Aamq\.|repl(?:y|ies)|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-", re.IGNORECASE)
"""The broker names such a queue, or the client does, often with a UUID."""
_MAX_TRACKED = 10_000
"""Of consumers, and of messages that await a confirmation or an acknowledgement."""


class _Call(Exchange):
    queue = b""
    needs_acks = True
    is_passive = False


class _Consumer(NamedTuple):
    queue: bytes
    needs_acks: bool


@dataclass
class Content:
    """A message on its way: a method, a header, and then the frames of its body."""

    exchange_name: bytes
    routing_key: bytes
    call: Exchange | None = None
    queue: bytes | None = None
    """For a delivery."""
    tag: int | None = None
    header: ContentHeader | None = None
    bytes_left: int = 0
    is_redelivered: bool = False


class Channel:
    publishing: Content | None = None
    delivering: Content | None = None
    _confirmed_from: int | None = None
    """The number of the next message, once the client has asked for confirmations."""
    _last_publish: str | None = None
    _has_cancelled = False
    """Clients then give back what they had fetched ahead, and that is no failure."""
    _is_closing = False
    """Clients then drop the messages that were on their way."""

    def __init__(self) -> None:
        self._calls: deque[_Call] = deque()
        self._unconfirmed: dict[int, Exchange] = {}
        self.unacknowledged: dict[int, None] = {}
        self._consumers: dict[bytes, _Consumer] = {}
        self._given_back: deque[int] = deque(maxlen=_MAX_TRACKED)
        """Since the last acknowledgement."""

    def read_client_method(self, method: Method, fields: Fields, length: int) -> Part:
        if method == _PUBLISH:
            return Part(length, self._publish(fields), False)
        if method in _SETTLEMENTS:
            return Part(length, facts=self._settle(method, fields.number(8), fields.number(1)))
        if method == _CANCEL:
            self._consumers.pop(fields.short_string(), None)
            self._has_cancelled, tags = True, list(self._given_back)
            self._given_back.clear()
            return Part(length, facts=[Released((self, tag)) for tag in tags])
        if request := REQUESTS.get(method):
            return self._read_request(request, fields, length)
        return Part(length)

    def _settle(self, method: Method, tag: int, bits: int) -> list[Fact]:
        tags = _take_tags(self.unacknowledged, tag, method != _REJECT and bool(bits & 1))
        requeues = method != _ACK and bits & (1 if method == _REJECT else 2)
        if requeues and self._has_cancelled:
            return [Released((self, one)) for one in tags]
        if requeues and method == _REJECT:
            self._given_back += tags
        else:
            self._given_back.clear()
        refusal = None if method == _ACK else GIVEN_BACK if requeues else REJECTED
        return [Acknowledged((self, one), refusal) for one in tags]

    def _publish(self, fields: Fields) -> Exchange:
        fields.take(2)
        exchange_name, routing_key = fields.short_string(), fields.short_string()
        call = Exchange(f"publish {name_of(exchange_name or routing_key)}")
        call.is_background = bool(celery.CONTROL_EXCHANGES.fullmatch(exchange_name))
        self.publishing = Content(exchange_name, routing_key, call)
        self._last_publish, call.has_reply = call.operation, False
        if (number := self._confirmed_from) is not None:
            self._confirmed_from = number + 1
            if len(self._unconfirmed) < _MAX_TRACKED:
                self._unconfirmed[number], call.has_reply = call, True
        return call

    def _read_request(self, request: _Request, fields: Fields, length: int) -> Part:
        call, operation = _Call(request.operation), request.operation
        fields.take(2 if request.names else 0)
        names = [fields.short_string() for _ in range(request.names)]
        bits = fields.number(1) if request.no_wait or operation == "basic.get" else 0
        call.has_reply = not bits & request.no_wait
        call.is_passive = operation.endswith(".declare") and bool(bits & 1)
        facts: list[Fact] = []
        if operation == "confirm.select":
            self._confirmed_from = self._confirmed_from or 1
        elif operation == "basic.get":
            call.queue, call.needs_acks, call.polls = names[0], not bits & 1, True
        elif operation == "basic.consume":
            call.queue, call.needs_acks = names[0], not bits & 2
            self._add_consumer(names[1], call)
            self._has_cancelled = False
        elif operation == "basic.recover":
            facts = self._release()
        elif operation in ("queue.bind", "queue.unbind"):
            queue, exchange_name = name_of(names[0]), name_of(names[1])
            # A binding with arguments matches on headers, which we do not follow.
            if not fields.long_string():
                facts.append(Bound(exchange_name, queue, names[2], operation == "queue.unbind"))
        elif operation == "queue.delete":
            # A queue leaves the default exchange only as it leaves all others.
            facts.append(Bound("", name_of(names[0]), b"", is_removed=True))
        elif operation == "exchange.declare" and names[1] == b"fanout":
            facts.append(Fanout(name_of(names[0])))
        if call.has_reply:
            self._calls.append(call)
        return Part(length, call, True, facts)

    def _add_consumer(self, tag: bytes, call: _Call) -> None:
        if tag and len(self._consumers) < _MAX_TRACKED:
            self._consumers[tag] = _Consumer(call.queue, call.needs_acks)

    def read_server_method(self, method: Method, fields: Fields, length: int) -> Part:
        if method == _DELIVER:
            consumer = self._consumers.get(fields.short_string())
            self.delivering = self._delivery(fields, consumer, None)
        elif method == _RETURN:
            self.delivering = Content(b"", b"")
        elif method in (_ACK, _NACK):
            tag, is_multiple = fields.number(8), bool(fields.number(1) & 1)
            calls = list(_take_tags(self._unconfirmed, tag, is_multiple).values())
            for call in calls if method == _NACK else ():
                call.error_code, call.failure = "nack", "the broker refused the message"
            return Part(length, calls[-1] if calls else None, True, [*map(Answered, calls[:-1])])
        elif method in _ANSWERS and self._calls:
            answered = self._calls.popleft()
            if method == _CONSUME_OK:
                self._add_consumer(fields.short_string(), answered)
            elif method == _GET_OK:
                consumer = _Consumer(answered.queue, answered.needs_acks)
                self.delivering = self._delivery(fields, consumer, answered)
            return Part(length, answered, method != _GET_OK)
        return Part(length)

    def _delivery(self, fields: Fields, consumer: _Consumer | None, call: _Call | None) -> Content:
        tag, bits = fields.number(8), fields.number(1)
        content = Content(fields.short_string(), fields.short_string(), call)
        content.is_redelivered = bool(bits & 1)
        if consumer:
            content.queue = consumer.queue
            if consumer.needs_acks and len(self.unacknowledged) < _MAX_TRACKED:
                content.tag, self.unacknowledged[tag] = tag, None
        return content

    def describe(self, content: Content, body: bytes) -> list[Fact]:
        """`body` is the message's first bytes."""
        if content.header is None:
            raise UndecodableError
        properties, headers = content.header.properties, content.header.headers
        if celery.CONTROL_EXCHANGES.fullmatch(content.exchange_name):
            return []
        identifying = [
            properties.get(n, b"") for n in ("message_id", "correlation_id", "timestamp")
        ]
        identifying += [headers.get(b"retries", b"").lstrip(b"\0"), content.routing_key]
        is_task = b"task" in headers and b"id" in headers
        message = Message(
            name_of(content.queue or content.exchange_name or content.routing_key),
            fingerprint(*identifying, b"%d" % content.header.body_bytes, body),
            name_of(headers[b"task"]) if is_task else None,
            headers.get(b"traceparent"),
            records=0 if content.is_redelivered else 1,  # It has counted as consumed before.
        )
        if content is self.publishing:
            return [Published(message, content.routing_key if content.exchange_name else None)]
        if content.queue is None:
            return []
        tag = None if content.tag is None else (self, content.tag)
        is_reply = "correlation_id" in properties and _FOR_REPLIES.search(content.queue)
        starts_work = not self._is_closing and (is_task or not is_reply)
        return [Delivered(message, tag, content.call, starts_work)]

    def failed_call(self, method: Method, named_exchange: str | None) -> Exchange | None:
        """Return the call whose method the broker names as it closes the channel."""
        if method != _PUBLISH:
            operation = OPERATIONS.get(method)
        else:
            operation = f"publish {named_exchange}" if named_exchange else self._last_publish
        waiting = (call for call in self.open_calls() if call.operation == operation)
        # A call that awaits no answer has passed already, and its error comes as another.
        return next(waiting, Exchange(operation)) if operation else None

    def open_calls(self) -> list[Exchange]:
        return [*self._calls, *self._unconfirmed.values()]

    def leave(self) -> list[Fact]:
        """The client has asked to close this channel, or its connection."""
        self._is_closing = True
        return self._release()

    def _release(self) -> list[Fact]:
        tags, self.unacknowledged = self.unacknowledged, {}
        return [Released((self, tag)) for tag in tags]

    def close(self) -> list[Fact]:
        unsent = self.publishing.call if self.publishing else None
        calls = dict.fromkeys(filter(None, [*self.open_calls(), unsent]))
        skipped = (call for call in calls if not call.error_code)
        return [*self._release(), *map(Withdrawn, skipped)]


def is_probe(call: Exchange) -> bool:
    """A passive declaration asks whether something exists, and an error is its way to say no."""
    return isinstance(call, _Call) and call.is_passive


def _take_tags[Value](waiting: dict[int, Value], tag: int, is_multiple: bool) -> dict[int, Value]:
    tags = list(takewhile(lambda one: one <= tag or not tag, waiting)) if is_multiple else [tag]
    return {one: waiting.pop(one) for one in tags if one in waiting}
