"""Pass on the bytes of a decoded connection, and carry out its faults.

The decoder says which exchange each part of the stream belongs to. `calls` keeps a call for each,
and `messages` follows what a broker carries. If the decoder fails, the byte relay takes its place.
"""

from functools import cached_property, partial
from weakref import WeakKeyDictionary

from mitmproxy.connection import Connection
from mitmproxy.proxy.commands import SendData
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator

from meshsleuth.contracts.faults.actions import Cut, LoseReply, Reject, Reset
from meshsleuth.contracts.protocols.base import CONNECT, Decoder, Rejection, UndecodableError
from meshsleuth.contracts.protocols.parts import (
    Acknowledged,
    Answered,
    Bound,
    Delivered,
    Exchange,
    HttpExchange,
    Part,
    Published,
    Reply,
    Withdrawn,
)
from meshsleuth.contracts.protocols.tcp import ByteRelay, port_operation
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.faults.effects import INJECTED_RESET, FaultEffects
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.commands import CloseConnections, Wait
from meshsleuth.sidecar.protocols.decoded.calls import ExchangeCalls
from meshsleuth.sidecar.protocols.decoded.messages import BrokerMessages
from meshsleuth.sidecar.protocols.decoded.part_reader import Chunk, PartReader
from meshsleuth.sidecar.protocols.duplex import Commands, DuplexLayer

MAX_OPEN_CALLS = 10_000
"""On one connection. A client may send a million commands before it reads a reply."""

type GoesOn = CommandGenerator[bool]
"""Returns whether the connection goes on."""


class _Faulted:
    """An exchange that a fault has hit, or may yet hit."""

    effects: FaultEffects | None = None
    rejection: Rejection | None = None
    """Until its request has ended."""
    response_bytes = 0
    """Counted only while a fault cuts the response."""

    def __init__(self, call: OpenCall) -> None:
        self.call = call
        self.held: list[bytes] | None = []
        """The start of its request, until the faults are drawn."""


class DecoderLayer(DuplexLayer):
    _faulted: WeakKeyDictionary[Exchange, _Faulted] | None = None
    _ignores_client = _server_has_closed = _is_switching = False

    def __init__(
        self, context: Context, route: Route, monitor: Monitor, protocol: type[Decoder] = ByteRelay
    ) -> None:
        super().__init__(context, route, monitor)
        self._calls = ExchangeCalls(route, monitor)
        self._messages = BrokerMessages(route, monitor, self._calls)
        self._to_server: list[bytes] = []
        self._to_client: list[bytes] = []
        self._use(protocol)
        if not protocol.is_opaque and not protocol.carries_headers:
            self.decoder.declines_tls = monitor.policy_for(route, b"").declines_tls

    def _use(self, protocol: type[Decoder]) -> None:
        self.decoder = decoder = protocol(self.route.upstream.port)
        self._requests = PartReader(decoder, decoder.read_request)
        self._responses = PartReader(decoder, decoder.read_response)

    @cached_property
    def _lost_acks(self) -> dict[object, FaultEffects]:
        return {}

    @property
    def last_user(self) -> OpenCall | None:
        """The request that the last call is thought to belong to."""
        return self._calls.session.previous

    def open_calls(self) -> list[OpenCall]:
        return list(self._calls.open.values())

    def _flush(self, to: Connection) -> Commands:
        waiting = self._to_server if to is self.server else self._to_client
        data = b"".join(waiting)
        waiting.clear()
        yield SendData(to, data)

    def from_client(self, data: bytes) -> Commands:
        if self._ignores_client:
            return
        if not self.route.inbound and self.monitor.owners.is_due(self.route):
            yield from self.find_owners()
        decoder, reader, calls = self.decoder, self._requests, self._calls
        if calls.open and isinstance(decoder, ByteRelay) and calls.has_moved_on():
            decoder.start_over()
        has_faults = bool(self.monitor.faults.active)
        for chunk in reader.feed(data, has_faults):
            if self._ignores_client:
                break
            if (part := chunk.part) is None:
                self._to_server.append(chunk.data)
                continue
            if exchange := part.exchange:
                if not exchange.has_begun:
                    chunk.data = calls.begin(exchange, decoder, chunk.data)
                    if has_faults and chunk.is_intact and not exchange.is_tentative:
                        self._watch_for_faults(exchange)
                calls.note_request(exchange, chunk.is_last)
            if self._faulted and exchange and (faulted := self._faulted.get(exchange)):
                if not (yield from self._pass_on_request(exchange, faulted, chunk)):
                    return
            else:
                self._to_server.append(chunk.data)
            if part.facts and chunk.starts_part and not (yield from self._take_facts(part)):
                return
            if exchange and chunk.is_last and not exchange.has_reply:
                calls.end(exchange)
            if part.then:
                self._stop_decoding(part)
        if self._messages.has_seen_any and self.monitor.publications.has_unsent:
            yield Wait(self.client, self.monitor.publications.sent)
        yield from self._flush(self.server)
        reader.has_stopped |= len(calls.open) > MAX_OPEN_CALLS
        if reader.has_stopped and reader is self._requests and not self._ignores_client:
            yield from self._fall_back_to_relay()

    def _watch_for_faults(self, exchange: Exchange) -> None:
        call = self._calls.open[exchange]
        call.possible_errors = self.decoder.errors_for(exchange)
        self._faulted = self._faulted or WeakKeyDictionary()
        self._faulted[exchange] = _Faulted(call)

    def _pass_on_request(self, exchange: Exchange, faulted: _Faulted, chunk: Chunk) -> GoesOn:
        data = chunk.data
        if faulted.held is not None:
            faulted.held.append(data)
            if self.monitor.faults.await_name_of(faulted.call):
                return True
            data, faulted.held = b"".join(faulted.held), None
            if not (yield from self._survives_faults(exchange, faulted, data)):
                return False
        if (rejection := faulted.rejection) is None:
            self._to_server.append(data)
        elif chunk.is_last:
            faulted.rejection, self._ignores_client = None, rejection.ends_session
            self._to_server.append(rejection.substitute)
            if rejection.reply is not None:
                self._calls.end(exchange)
                yield SendData(self.client, rejection.reply)
                if rejection.ends_session:
                    yield CloseConnections()
                    return False
        return True

    def _survives_faults(self, exchange: Exchange, faulted: _Faulted, request: bytes) -> GoesOn:
        yield from self._flush(self.server)
        decoder = self.decoder
        effects = faulted.effects = yield from self.apply_faults(faulted.call)
        match effects and effects.ending:
            case Reject(status, _, error) if decoder is self.decoder:
                exchange.injected_error = error or "unavailable"
                if isinstance(exchange, HttpExchange):
                    exchange.injected_status = status
                try:
                    faulted.rejection = decoder.reject(exchange, request)
                    return True
                except UndecodableError:
                    pass
            case None:
                if effects and not exchange.has_reply:
                    # There is no response to hold back.
                    yield from self.delay_or_hold(effects, self.client)
                return True
        exchange.may_be_goodbye = False
        yield from self.reset(INJECTED_RESET)
        return False

    def from_server(self, data: bytes) -> Commands:
        reader, calls = self._responses, self._calls
        calls.server_spoke = True
        for chunk in reader.feed(data):
            if (part := chunk.part) is None:
                self._to_client.append(chunk.data)
                continue
            if (exchange := part.exchange) and not exchange.has_begun:
                calls.begin(exchange, self.decoder, b"")
            if exchange and chunk.starts_part:
                exchange.reply_bytes += part.length
            if part.facts and chunk.starts_part and not (yield from self._take_facts(part)):
                return
            faulted = self._faulted.get(exchange) if self._faulted and exchange else None
            if exchange and faulted and faulted.effects:
                if not (yield from self._pass_on_changed(exchange, faulted, chunk)):
                    return
            else:
                self._to_client.append(chunk.data)
                if exchange and chunk.is_last:
                    calls.end(exchange)
                elif exchange:
                    calls.note_response(exchange)
            if part.then == "close":
                yield from self._flush(self.client)
                self._give_up_calls("closed without a reply")
                yield CloseConnections()
                return
            if part.then:
                self._stop_decoding(part)
        yield from self._flush(self.client)
        if reader.has_stopped and reader is self._responses:
            yield from self._fall_back_to_relay()

    def _pass_on_changed(self, exchange: Exchange, faulted: _Faulted, chunk: Chunk) -> GoesOn:
        """Pass on a piece of a response that a fault has hit."""
        effects, data, left = faulted.effects, chunk.data, len(chunk.data)
        assert effects
        yield from self._flush(self.client)

        def pass_on(piece: bytes) -> Commands:
            nonlocal left
            left -= len(piece)
            yield from self.delay_response(effects)
            if chunk.is_last and (self.decoder.is_opaque or not left):
                self._calls.end(exchange)
            else:
                self._calls.note_response(exchange)
            yield SendData(self.client, piece)

        change = effects.response_change(self.monitor.clock())
        is_answer = chunk.is_last or faulted.response_bytes or not exchange.awaits_client
        if isinstance(change, LoseReply) and is_answer:
            # A database may send rows before it commits, so the reset waits for the last part.
            faulted.response_bytes += len(data)
            if chunk.is_last or exchange.awaits_client:
                exchange.may_be_goodbye = False
                yield from self.lose_reply(effects)
                return False
            return True
        if isinstance(change, Cut):
            kept = data[: max(0, change.bytes_to_keep(len(data)) - faulted.response_bytes)]
            faulted.response_bytes += len(kept)
            if kept != data:
                effects.end_change(hit=True)
                yield SendData(self.client, kept)
                yield from self.cut_short(faulted.call)
                return False
        yield from self.hold_or_pace(effects, data, pass_on) if data else pass_on(data)
        return True

    def _take_facts(self, part: Part) -> GoesOn:
        is_rejected = part.exchange and part.exchange.injected_error
        for fact in part.facts:
            if is_rejected and isinstance(fact, Acknowledged | Bound | Published):
                continue
            match fact:
                case Reply(data):
                    yield SendData(self.client, data)
                case Answered(exchange):
                    self._calls.end(exchange)
                case Withdrawn(exchange):
                    self._calls.withdraw(exchange)
                case Acknowledged() if effects := self._lost_acks.pop(fact.tag, None):
                    self._to_server.clear()
                    effects.end_change(hit=True)  # Now, so that the work's record names the fault.
                    self.monitor.unanswered(effects.call, INJECTED_RESET)
                    yield from self.lose_reply(effects)
                    return False
                case _:
                    self._messages.note(fact, part.exchange)
        return (yield from self._begin_works(part))

    def _begin_works(self, part: Part) -> GoesOn:
        """A delivery waits until its work has its place, so that no call can come before."""
        if not (deliveries := self._messages.that_start_work(part.facts)):
            return True
        yield from self._flush(self.client)
        begin = partial(self._messages.begin_works, deliveries, self.decoder)
        works: dict[OpenCall, Delivered] = yield Wait(self.server, begin)
        with self.monitor.works.held_back(list(works), self.monitor.clock):
            for work, delivery in works.items():
                if not (effects := (yield from self.draw_faults(work, self.server))):
                    continue
                yield from self.delay_or_hold(effects, self.server)
                if isinstance(effects.ending, Reset):
                    self.monitor.unanswered(work, INJECTED_RESET)
                    yield from self.reset(INJECTED_RESET)
                    return False
                change = effects.response_change(self.monitor.clock())
                if isinstance(change, LoseReply) and delivery.tag:
                    self._lost_acks[delivery.tag] = effects
        return True

    def _stop_decoding(self, part: Part) -> None:
        """The rest cannot be read, as the protocol itself says."""
        self._is_switching = self._requests.has_stopped = self._responses.has_stopped = True
        if part.then == "tls":
            self.monitor.hidden_by_tls.add(self.route.service)

    def _fall_back_to_relay(self) -> Commands:
        self.monitor.unparsed_connections += not self._is_switching
        if any(exchange.injected_error for exchange in self._calls.open):
            # The client waits for a reply whose place among the others can no longer be found.
            yield from self.reset(INJECTED_RESET)
            return
        self._calls.withdraw_all()
        self._messages.connection_lost(
            by_consumer=False
        )  # Their acknowledgements will pass unread.
        for faulted in self._faulted.values() if self._faulted else ():
            self._to_server += faulted.held or ()
        self._requests.has_stopped = self._responses.has_stopped = True
        self._to_server.append(self._requests.take_held_back())
        self._to_client.append(self._responses.take_held_back())
        self._faulted = None
        self._use(ByteRelay)
        yield from self._flush(self.server)
        yield from self._flush(self.client)

    def _give_up_calls(self, reason: str) -> None:
        self._calls.fail_all(reason)
        self._messages.connection_lost(by_consumer=False)

    def client_closed(self) -> Commands:
        if not self._ignores_client:
            yield SendData(self.server, self._requests.take_held_back())
        self._calls.client_closed()
        self._messages.connection_lost(by_consumer=True)
        if self._server_has_closed:
            # A request that crossed the server's own close can get no response.
            self._calls.server_closed()

    def server_closed(self) -> Commands:
        self._server_has_closed = True
        yield SendData(self.client, self._responses.take_held_back())
        self._calls.server_closed()
        self._messages.connection_lost(by_consumer=False)

    def reset(self, server_fault: str | None) -> Commands:
        calls = self._calls
        calls.withdraw_unawaited()
        if server_fault:
            if not (calls.open or calls.server_spoke or self.route.inbound):
                # The client was waiting for a greeting, as MySQL's and SMTP's clients do.
                port = port_operation(self.route.upstream.port)
                calls.begin(
                    Exchange(port if self.decoder.is_opaque else CONNECT), self.decoder, b""
                )
            self._give_up_calls(server_fault)
        else:
            self._messages.connection_lost(by_consumer=True)
        yield from super().reset(server_fault)
