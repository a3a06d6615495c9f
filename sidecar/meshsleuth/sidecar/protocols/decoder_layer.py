"""The one layer that drives every decoder of `contracts/protocols/`, the byte relay included.

The decoder says where requests and responses begin and end. This layer passes the bytes on, opens
and ends the calls, and carries out faults. Calls wait in a queue, since responses come in the
order of their requests. If the decoder fails, the byte relay takes its place.

The byte relay sees no boundaries, so it has at most one open call. Further bytes from the client
belong to that call, and the server's first bytes answer it.
"""

from collections import deque

from mitmproxy.proxy.commands import SendData
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.tls import ClientHello

from meshsleuth.common.redaction.text import redact
from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.faults.actions import Cut, Reject, Reset
from meshsleuth.contracts.protocols.base import Decoder, RequestPart, ResponsePart
from meshsleuth.contracts.protocols.tcp import ByteRelay
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.faults.effects import INJECTED_RESET, FaultEffects
from meshsleuth.sidecar.monitor import HALF_CLOSE_S, Monitor
from meshsleuth.sidecar.protocols.duplex import Commands, DuplexLayer
from meshsleuth.sidecar.protocols.part_reader import Chunk, PartReader

_TLS_HANDSHAKE = b"\x16\x03"
_TLS_HELLO_START = 9
_MAX_ERROR_CODE_LENGTH = 64


class _Exchange:
    effects: FaultEffects | None = None
    error_reply: bytes | None = None
    """What a fault sends in the server's place."""
    request_has_ended = False
    response_bytes = 0
    """Counted only while a fault cuts the response."""

    def __init__(self, call: OpenCall, may_be_goodbye: bool) -> None:
        self.call = call
        self.may_be_goodbye = may_be_goodbye


class DecoderLayer(DuplexLayer):
    _sending: _Exchange | None = None
    """The last one whose request has started."""
    _answered: _Exchange | None = None
    """In the byte relay, the last one that got a reply. That reply may go on."""
    _server_spoke = False
    last_user: OpenCall | None = None
    """The request that the last call is thought to belong to."""

    def __init__(
        self, context: Context, route: Route, monitor: Monitor, protocol: type[Decoder] = ByteRelay
    ) -> None:
        super().__init__(context, route, monitor)
        self._pending: deque[_Exchange] = deque()
        self._use(protocol)

    def _use(self, protocol: type[Decoder]) -> None:
        self.decoder = protocol(self.route.upstream.port)
        self._requests = PartReader(self.decoder.read_request)
        self._responses = PartReader(self.decoder.read_response)

    def open_calls(self) -> list[OpenCall]:
        return [exchange.call for exchange in self._pending]

    def from_client(self, data: bytes) -> Commands:
        reader, outgoing = self._requests, list[bytes]()
        for chunk in reader.feed(data, hold_back=bool(self.monitor.faults.active)):
            part, exchange = chunk.part, self._sending
            is_current = reader is self._requests
            if part and part.operation and chunk.starts_part and is_current and self._is_new_call():
                exchange = self._begin(part, chunk.data)
                if self.monitor.faults.active and chunk.is_intact:
                    yield SendData(self.server, b"".join(outgoing))
                    outgoing.clear()
                    if not (yield from self._survives_faults(exchange)):
                        return
            elif exchange and part:
                exchange.call.progressed = self.monitor.clock()
            is_kept_back = exchange and exchange.error_reply and not exchange.request_has_ended
            if not is_kept_back:
                outgoing.append(chunk.data)
            if exchange and part and part.is_last and chunk.ends_part:
                exchange.request_has_ended = True
                if is_kept_back:
                    yield from self._send_error_replies()
        if reader is not self._requests:
            outgoing.append(reader.take_held_back())
        yield SendData(self.server, b"".join(outgoing))
        if reader.has_failed:
            yield from self._fall_back_to_relay()

    def _is_new_call(self) -> bool:
        if not (self.decoder.is_opaque and self._pending):
            return True
        call = self._pending[0].call
        if call.parent and call.parent.ended is not None:
            # On a pooled connection, these bytes belong to another request than the last ones.
            self.monitor.caller_left(call)
        if call.ended is not None:
            self._pending.clear()
        return not self._pending

    def _begin(self, part: RequestPart, data: bytes) -> _Exchange:
        host = b"" if self.route.service else _server_name(data)
        call = self.monitor.begin_call(self.route, type(self.decoder), part.operation or "", host)
        self.last_user = call.parent
        self._sending = exchange = _Exchange(call, part.may_be_goodbye)
        self._pending.append(exchange)
        return exchange

    def _survives_faults(self, exchange: _Exchange) -> CommandGenerator[bool]:
        """Apply the faults, and say whether the connection goes on."""
        decoder = self.decoder
        exchange.effects = yield from self.apply_faults(exchange.call)
        match exchange.effects and exchange.effects.ending:
            case Reset():
                exchange.may_be_goodbye = False
                yield from self.reset(INJECTED_RESET)
                return False
            case Reject() if decoder is self.decoder:
                exchange.error_reply = decoder.error_reply()
        return True

    def _send_error_replies(self) -> Commands:
        """Answer the rejected requests, each in its place among the server's responses."""
        while self._pending and (exchange := self._pending[0]).request_has_ended:
            if (reply := exchange.error_reply) is None:
                return
            for chunk in PartReader(self.decoder.read_response).feed(reply):
                self._note_error(exchange.call, chunk)
            self._finish(exchange)
            yield SendData(self.client, reply)

    def from_server(self, data: bytes) -> Commands:
        self._server_spoke = True
        reader, outgoing = self._responses, list[bytes]()
        for chunk in reader.feed(data):
            exchange = self._pending[0] if self._pending else self._answered
            if exchange is None or exchange.error_reply:
                outgoing.append(chunk.data)
                continue
            self._note_error(exchange.call, chunk)
            is_last = bool(chunk.part and chunk.part.is_last and chunk.ends_part)
            if exchange.effects:
                yield SendData(self.client, b"".join(outgoing))
                outgoing.clear()
                if not (yield from self._pass_on_changed(exchange, chunk.data, is_last)):
                    return
            else:
                outgoing.append(chunk.data)
                if is_last:
                    self._finish(exchange)
                else:
                    exchange.call.progressed = self.monitor.clock()
            if is_last and self._pending and self._pending[0].error_reply:
                yield SendData(self.client, b"".join(outgoing))
                outgoing.clear()
                yield from self._send_error_replies()
        yield SendData(self.client, b"".join(outgoing))
        if reader.has_failed:
            yield from self._fall_back_to_relay()

    def _note_error(self, call: OpenCall, chunk: Chunk[ResponsePart]) -> None:
        if chunk.starts_part and (part := chunk.part):
            if part.error_code:
                call.error_code = redact(part.error_code)[:_MAX_ERROR_CODE_LENGTH]
            if part.failure:
                call.error = storable_reason(part.failure)

    def _finish(self, exchange: _Exchange) -> None:
        if self._pending and self._pending[0] is exchange:
            self._pending.popleft()
            self._answered = exchange if self.decoder.is_opaque else None
            self.monitor.answered(exchange.call)

    def _pass_on_changed(
        self, exchange: _Exchange, data: bytes, is_last: bool
    ) -> CommandGenerator[bool]:
        """Pass on a response that a fault has hit, and say whether the connection goes on."""
        effects, left = exchange.effects, len(data)
        assert effects

        def pass_on(piece: bytes) -> Commands:
            nonlocal left
            left -= len(piece)
            yield from self.delay_response(effects)
            if is_last and (self.decoder.is_opaque or not left):
                self._finish(exchange)
            yield SendData(self.client, piece)

        if isinstance(change := effects.response_change(self.monitor.clock()), Cut):
            kept = data[: max(0, change.bytes_to_keep(len(data)) - exchange.response_bytes)]
            exchange.response_bytes += len(kept)
            if kept != data:
                effects.end_change(hit=True)
                yield SendData(self.client, kept)
                yield from self.cut_short(exchange.call)
                return False
        yield from self.hold_or_pace(effects, data, pass_on) if data else pass_on(data)
        return True

    def _fall_back_to_relay(self) -> Commands:
        if self.decoder.is_opaque:
            return  # The other direction has failed too.
        self.monitor.unparsed_connections += 1
        if any(exchange.error_reply for exchange in self._pending):
            # The client waits for a reply whose place among the others can no longer be found.
            yield from self.reset(INJECTED_RESET)
            return
        while self._pending:
            self.monitor.discard(self._pending.popleft().call)
        held_back, self._sending = self._requests.take_held_back(), None
        self._use(ByteRelay)
        yield SendData(self.server, held_back)

    def client_closed(self) -> Commands:
        yield SendData(self.server, self._requests.take_held_back())
        for exchange in self._pending:
            if self.monitor.clock() - exchange.call.progressed > HALF_CLOSE_S:
                self.monitor.caller_left(exchange.call)
            elif self.decoder.is_opaque:
                # A last message, such as a log line, that the server may answer or not.
                exchange.may_be_goodbye = True

    def server_closed(self) -> Commands:
        for exchange in self._pending:
            if exchange.may_be_goodbye or _needed_no_reply(exchange.call):
                self.monitor.discard(exchange.call)
            else:
                self.monitor.unanswered(exchange.call, "closed without a reply")
        yield from ()

    def reset(self, server_fault: str | None) -> Commands:
        for exchange in self._pending:
            if (exchange.may_be_goodbye and self._server_spoke) or _needed_no_reply(exchange.call):
                self.monitor.discard(exchange.call)
        if server_fault and not (self._pending or self._server_spoke or self.route.inbound):
            # The client was waiting for a greeting, as MySQL's and SMTP's clients do.
            self._begin(RequestPart(1, ByteRelay(self.route.upstream.port).operation), b"")
        yield from super().reset(server_fault)


def _needed_no_reply(call: OpenCall) -> bool:
    return call.protocol.is_opaque and call.outlived_its_request


def _server_name(first_bytes: bytes) -> bytes:
    if not first_bytes.startswith(_TLS_HANDSHAKE):
        return b""
    try:
        return (ClientHello(first_bytes[_TLS_HELLO_START:]).sni or "").encode()
    except (EOFError, ValueError):
        return b""
