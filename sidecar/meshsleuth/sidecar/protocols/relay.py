"""Relay bytes that we cannot read, and time each turn from a request to its reply."""

from mitmproxy.proxy.commands import SendData
from mitmproxy.proxy.context import Context
from mitmproxy.tls import ClientHello

from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.faults.effects import bytes_to_keep
from meshsleuth.sidecar.monitor import HALF_CLOSE_S, Monitor
from meshsleuth.sidecar.protocols.database_state import DatabaseState
from meshsleuth.sidecar.protocols.duplex import INJECTED_RESET, Commands, DuplexLayer

_TLS_HANDSHAKE = b"\x16\x03"
_TLS_HELLO_START = 9
_TLS_RECORD_TYPES = (b"\x15\x03", b"\x17\x03")
_MAX_GOODBYE_BYTES = 8
_MAX_TLS_GOODBYE_BYTES = 64


class RelayLayer(DuplexLayer):
    _turn: OpenCall | None = None
    _answering: OpenCall | None = None
    """The last turn that got a reply, which may go on."""
    _reply_bytes = 0
    _may_be_goodbye = False
    _server_spoke = False
    last_user: OpenCall | None = None
    """The request that the last turn is thought to belong to."""

    def __init__(self, context: Context, route: Route, monitor: Monitor) -> None:
        super().__init__(context, route, monitor)
        self.database = DatabaseState()

    def open_calls(self) -> list[OpenCall]:
        return [self._turn] if self._turn else []

    def from_client(self, data: bytes) -> Commands:
        self.database.client_sent(data)
        if self._turn and self._turn.parent and self._turn.parent.ended is not None:
            # On a pooled connection, these bytes belong to another request than the last ones.
            self.monitor.caller_left(self._turn)
        if self._turn is None or self._turn.ended is not None:
            host = b"" if self.route.service else _server_name(data)
            self._turn = self.monitor.begin_turn(self.route, host)
            self.last_user = self._turn.parent
            # Many protocols sign off with a few bytes, which the server answers with a close.
            tls = data.startswith(_TLS_RECORD_TYPES)
            limit = _MAX_TLS_GOODBYE_BYTES if tls else _MAX_GOODBYE_BYTES
            self._may_be_goodbye = self._server_spoke and len(data) <= limit
            if self.monitor.faults.active and (yield from self.apply_faults(self._turn)):
                self._may_be_goodbye = False
                yield from self.reset(INJECTED_RESET)
                return
        else:
            self._turn.progressed = self.monitor.clock()
        yield SendData(self.server, data)

    def from_server(self, data: bytes) -> Commands:
        self._server_spoke = True
        self.database.server_sent(data)
        if self._turn:
            self._answering, self._reply_bytes = self._turn, 0
        if (turn := self._answering) and (rule := self.tampering_of(turn)):
            if rule.kind == "truncate":
                return self._truncate(turn, rule, data)
            return self.hold_up(turn, data, self._pass_on)
        return self._pass_on(data)

    def _truncate(self, turn: OpenCall, rule: Rule, data: bytes) -> Commands:
        kept = data[: bytes_to_keep(rule, len(data)) - self._reply_bytes]
        self._reply_bytes += len(kept)
        if kept == data:
            yield from self._pass_on(data)
            return
        self.monitor.faults.note_hit(turn, rule)
        yield SendData(self.client, kept)
        yield from self.cut_short(turn)

    def _pass_on(self, data: bytes) -> Commands:
        if turn := self._turn:
            if turn.delay_s:
                yield from self.delay_answer(turn)
            self._turn = None
            self.monitor.answered(turn)
        yield SendData(self.client, data)

    def client_closed(self) -> Commands:
        if self._turn and self.monitor.clock() - self._turn.progressed > HALF_CLOSE_S:
            self.monitor.caller_left(self._turn)
        else:
            # A last message, such as a log line, that the server may answer or not.
            self._may_be_goodbye = True
        yield from ()

    def server_closed(self) -> Commands:
        if self._turn and (self._may_be_goodbye or self._turn.outlived_its_request):
            self.monitor.discard(self._turn)
        elif self._turn:
            self.monitor.unanswered(self._turn, "closed without a reply")
        yield from ()

    def reset(self, server_fault: str | None) -> Commands:
        said_goodbye = self._may_be_goodbye and self._server_spoke
        if self._turn and (said_goodbye or self._turn.outlived_its_request):
            self.monitor.discard(self._turn)
        elif server_fault and not self._turn and not self._server_spoke and not self.route.inbound:
            # The client was waiting for a greeting, as MySQL's and SMTP's clients do.
            self._turn = self.monitor.begin_turn(self.route, b"")
        yield from super().reset(server_fault)


def _server_name(first_bytes: bytes) -> bytes:
    if not first_bytes.startswith(_TLS_HANDSHAKE):
        return b""
    try:
        return (ClientHello(first_bytes[_TLS_HELLO_START:]).sni or "").encode()
    except (EOFError, ValueError):
        return b""
