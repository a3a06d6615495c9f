"""AMQP 0-9-1, as RabbitMQ speaks it: frames, the handshake, and closes. See also `amqp_channel`."""

import re
import struct

from meshsleuth.contracts.protocols.base import (
    CONNECT,
    Decoder,
    Rejection,
    SpanAttributes,
    TransactionState,
    UndecodableError,
    opens_with,
)
from meshsleuth.contracts.protocols.error_messages import without_values
from meshsleuth.contracts.protocols.messaging import work
from meshsleuth.contracts.protocols.messaging.amqp_channel import OPERATIONS, Channel, is_probe
from meshsleuth.contracts.protocols.messaging.amqp_fields import ContentHeader, Fields, method_frame
from meshsleuth.contracts.protocols.parts import Answered, ErrorName, Exchange, Fact, Part
from meshsleuth.contracts.records import Call

_OPENINGS = (b"AMQP\0\0\x09\1", b"AMQP\1\1\0\x09")
_FRAME = struct.Struct("!BHI").unpack_from
_METHOD, _HEADER, _BODY, _HEARTBEAT = 1, 2, 3, 8
_OPEN_OK, _CLOSE, _CLOSE_OK = (10, 41), (10, 50), (10, 51)
_OPEN_CHANNEL, _CLOSE_CHANNEL, _CLOSE_CHANNEL_OK = (20, 10), (20, 40), (20, 41)
_OPERATIONS = {CONNECT, *OPERATIONS.values()}
_NAMED = re.compile(rb"(?:(?<=queue ')|(?<=exchange '))[^']+")
_NAMED_EXCHANGE = re.compile(rb"exchange '(?!amq\.default')([^']+)'")
"""A publish to the default exchange is named by its queue."""
_NORMAL, _NOT_FOUND = 200, 404
_MAX_CHANNELS = 2048
"""RabbitMQ's own limit."""
_ERRORS: dict[ErrorName, tuple[int, bytes]] = {
    "unavailable": (320, b"CONNECTION_FORCED - broker forced connection closure"),
    "too_many_connections": (530, b"NOT_ALLOWED - connection limit is reached"),
}


class Amqp(Decoder):
    name = "amqp"
    plural = "AMQP calls"
    operation_hint = work.OPERATION_HINT
    errors = tuple(_ERRORS)

    _has_opened = _is_refused = False
    _login: Exchange | None = None
    _rejected: Exchange | None = None

    def __init__(self, port: int) -> None:
        super().__init__(port)
        self._channels: dict[int, Channel] = {}
        """Those that are open. The broker ignores what a client still sends on the others."""

    @staticmethod
    def parse_operation(text: str) -> str | None:
        return text.lower() if text.lower() in _OPERATIONS else work.parse_operation(text)

    @staticmethod
    def span_attributes(call: Call) -> SpanAttributes:
        return work.span_attributes("rabbitmq", call)

    @property
    def transaction(self) -> TransactionState:
        """A close would have the broker deliver these messages a second time."""
        holds_messages = any(channel.unacknowledged for channel in self._channels.values())
        return "open" if holds_messages else "none"

    @staticmethod
    def recognizes(from_client: bytes, from_server: bytes) -> bool | None:
        return False if from_server else opens_with(from_client, *_OPENINGS)

    def read_request(self, data: bytes, start: int) -> Part | None:
        if self._has_opened:
            return self._read_frame(data, start, from_client=True)
        if len(data) < start + 8:
            return None
        self._has_opened, self._login = True, Exchange(CONNECT)
        return Part(8, self._login)

    def read_response(self, data: bytes, start: int) -> Part | None:
        return self._read_frame(data, start, from_client=False)

    def _read_frame(self, data: bytes, start: int, *, from_client: bool) -> Part | None:
        if len(data) < start + 7:
            return None
        kind, number, size = _FRAME(data, start)
        if kind not in (_METHOD, _HEADER, _BODY, _HEARTBEAT) or len(self._channels) > _MAX_CHANNELS:
            raise UndecodableError
        read_to = start + 7 + (min(size, work.FINGERPRINTED_BYTES) if kind == _BODY else size)
        if len(data) < read_to:
            return None
        payload, length = data[start + 7 : read_to], size + 8
        if kind == _HEARTBEAT:
            return Part(length)
        channel = self._channels.get(number)
        if kind != _METHOD:
            return self._read_content(channel, kind, payload, size, from_client)
        fields = Fields(payload)
        method = fields.number(2), fields.number(2)
        if method in (_CLOSE, _CLOSE_CHANNEL):
            if not from_client:
                return self._read_close(number, fields, length)
            # Answers and errors may still be on their way, so the channels stay.
            released = [fact for one in self._affected(number) for fact in one.leave()]
            return Part(length, facts=released)
        if not number:
            return self._read_connection_method(method, length, from_client)
        if method == _CLOSE_CHANNEL_OK and not from_client:
            return Part(length, facts=self._close_channels(number))
        if method == _OPEN_CHANNEL and from_client and not channel:
            channel = self._channels[number] = Channel()
        if not channel:
            return Part(length)
        read = channel.read_client_method if from_client else channel.read_server_method
        return read(method, fields, length)

    def _affected(self, number: int) -> list[Channel]:
        """Channel 0 stands for the whole connection."""
        return [channel for own, channel in self._channels.items() if number in (0, own)]

    def _close_channels(self, number: int) -> list[Fact]:
        facts = [fact for channel in self._affected(number) for fact in channel.close()]
        self._channels = {own: one for own, one in self._channels.items() if number not in (0, own)}
        return facts

    def _read_content(
        self, channel: Channel | None, kind: int, payload: bytes, size: int, from_client: bool
    ) -> Part:
        content = channel and (channel.publishing if from_client else channel.delivering)
        if not (channel and content):
            return Part(size + 8)  # Its channel was closed under it.
        facts: list[Fact] = []
        if kind == _HEADER:
            content.header = ContentHeader.read(payload)
            content.bytes_left = content.header.body_bytes
            if not content.bytes_left:
                facts = channel.describe(content, b"")
        else:
            if not content.header or content.bytes_left == content.header.body_bytes:
                facts = channel.describe(content, payload)
            content.bytes_left -= size
        return Part(size + 8, content.call, content.bytes_left <= 0, facts)

    def _read_connection_method(
        self, method: tuple[int, int], length: int, from_client: bool
    ) -> Part:
        login, rejected = self._login, self._rejected
        if (
            rejected
            and not from_client
            and method == (_OPEN_OK if rejected is login else _CLOSE_OK)
        ):
            return self._close_with_error(rejected, length)
        if self._is_refused and method == _CLOSE_OK:
            return Part(length, replacement=_close_frame(_NORMAL, b"") if from_client else b"")
        if method == _CLOSE_OK:
            return Part(length, facts=() if from_client else self._close_channels(0))
        if login:
            login.awaits_client = not from_client and method != _OPEN_OK
        if method == _OPEN_OK:
            self._login = None
        return Part(length, login, method == _OPEN_OK)

    def _read_close(self, number: int, fields: Fields, length: int) -> Part:
        """The broker closes a channel, or the connection."""
        code, text = fields.number(2), fields.short_string()
        cause, channels = (fields.number(2), fields.number(2)), self._affected(number)
        failed: list[Exchange] = []
        if code != _NORMAL and number:
            named = _NAMED_EXCHANGE.search(text)
            exchange_name = work.name_of(named[1]) if named else None
            failed += filter(None, (one.failed_call(cause, exchange_name) for one in channels))
        elif code != _NORMAL:
            failed += [call for channel in channels for call in channel.open_calls()]
            failed += [self._login] if self._login else []
        for call in failed:
            _judge(call, code, text)
        facts = [*map(Answered, failed[1:]), *self._close_channels(number)]
        return Part(length, failed[0] if failed else None, True, facts)

    def _close_with_error(self, rejected: Exchange, length: int) -> Part:
        """As a broker does, leave the socket open, so that the client can confirm the close."""
        assert rejected.injected_error
        code, text = _ERRORS[rejected.injected_error]
        self._is_refused, self._rejected, self._login = rejected is self._login, None, None
        waiting = (call for channel in self._affected(0) for call in channel.open_calls())
        others = [call for call in waiting if call is not rejected]
        for call in (rejected, *others):
            _judge(call, code, text)
        facts = [*map(Answered, others), *self._close_channels(0)]
        return Part(length, rejected, True, facts, _close_frame(code, text))

    def reject(self, exchange: Exchange, request: bytes) -> Rejection:
        self._rejected, self.holds_back, exchange.has_reply = exchange, True, True
        if exchange is self._login:
            return Rejection(request)
        # The broker answers our close once it has dealt with all that came before.
        return Rejection(_close_frame(_NORMAL, b""), ends_session=True)


def _close_frame(code: int, text: bytes) -> bytes:
    return method_frame(0, _CLOSE, code.to_bytes(2) + len(text).to_bytes(1) + text + bytes(4))


def _judge(call: Exchange, code: int, text: bytes) -> None:
    call.error_code, call.awaits_client = str(code), False
    if not (code == _NOT_FOUND and is_probe(call)):
        text = _NAMED.sub(lambda name: work.name_of(name[0]).encode(), text)
        call.failure = f"{code} {without_values(text.decode(errors='replace'))}"
