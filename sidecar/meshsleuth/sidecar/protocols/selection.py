"""Choose the layer for a connection from its first bytes."""

import logging
from collections.abc import Sequence

from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import NextLayer, NextLayerHook

from meshsleuth.contracts.protocols.base import Decoder
from meshsleuth.contracts.protocols.registry import DECODERS
from meshsleuth.contracts.protocols.tcp import ByteRelay
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.commands import ConnectionBroken, UseStockLayer
from meshsleuth.sidecar.protocols.contexts import SharedContext
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.protocols.duplex import Commands
from meshsleuth.sidecar.protocols.http1.layer import Http1Layer
from meshsleuth.sidecar.protocols.http2.frames import PREFACE, is_greeting
from meshsleuth.sidecar.protocols.http2.layer import Http2Layer
from meshsleuth.sidecar.protocols.proxy_header import proxy_header_length

logger = logging.getLogger(__name__)

DETECTION_TIMEOUT_S = 0.25
"""How long the first bytes may be ambiguous, and how long a refused client has to name its call."""

_METHODS = (
    b"GET POST PUT DELETE PATCH HEAD OPTIONS TRACE QUERY PURGE SEARCH REPORT LINK UNLINK "
    b"COPY MOVE LOCK UNLOCK MKCOL PROPFIND PROPPATCH MERGE"
).split()
_TARGETS = (b"/", b"*", b"http://", b"https://")
_HTTP1_OPENINGS = (b"CONNECT ", *(b"%b %b" % (m, target) for m in _METHODS for target in _TARGETS))
_OPENINGS = (*_HTTP1_OPENINGS, PREFACE)


class Undecided(NextLayer):
    """mitmproxy's NextLayer, but a close or a server's greeting is kept for the chosen layer."""

    def __init__(self, context: Context, route: Route, through_addons: bool) -> None:
        super().__init__(context)
        self.route = route
        self.out_of_time = self.greeted = False
        self._through_addons = through_addons
        self._alarm_set = self.is_broken = False
        self.may_start_with_proxy_header = True
        self._ending: list[events.Event] = []

    def handle_event(self, event: events.Event) -> Commands:
        from_server = getattr(event, "connection", None) is self.context.server
        if from_server and isinstance(event, events.DataReceived) and is_greeting(event.data):
            # An HTTP/2 server may send its settings first. The client's first bytes still decide.
            self.greeted = True
            yield commands.SendData(self.context.client, event.data)
            return
        if isinstance(event, events.Wakeup):
            self.out_of_time = True
        elif isinstance(event, ConnectionBroken) and from_server:
            # The request names the call that fails, so it goes first.
            self.is_broken = True
            self._ending.append(event)
        else:
            self.out_of_time |= not isinstance(event, events.DataReceived)
            self.events.append(event)
        if self.may_start_with_proxy_header and (opening := self.data_client()):
            yield from self._pass_on_proxy_header(opening)
            if not (self.events or self.out_of_time or self.is_broken):
                return
        yield NextLayerHook(self)
        if self.layer is None:
            if not self._alarm_set:
                self._alarm_set = True
                yield commands.RequestWakeup(DETECTION_TIMEOUT_S)
            return
        if self._through_addons and not self.is_broken and isinstance(self.layer, Http1Layer):
            yield UseStockLayer()
        if self.is_broken:
            # So does the refusal before the client's close, which would pass for a goodbye.
            self.events = [e for e in self.events if isinstance(e, events.DataReceived)]
        for earlier in self.events + self._ending:
            yield from self.layer.handle_event(earlier)

    def _pass_on_proxy_header(self, opening: bytes) -> Commands:
        length, client = proxy_header_length(opening), self.context.client
        self.may_start_with_proxy_header = length is None
        if length:
            # The addons' layer would connect anew, and lose the header.
            self._through_addons = False
            yield commands.SendData(self.context.server, opening[:length])
            rest = [events.DataReceived(client, opening[length:])] if opening[length:] else []
            self.events = [*rest, *(one for one in self.events if not _is_data(one, client))]


def _is_data(event: events.Event, sender: Connection) -> bool:
    return isinstance(event, events.DataReceived) and event.connection is sender


class LayerSelector:
    """The addon that takes the place of mitmproxy's own `NextLayer` addon."""

    def __init__(self, monitor: Monitor, decoders: Sequence[type[Decoder]] = DECODERS) -> None:
        self._monitor = monitor
        self._decoders = decoders
        self._last_spoken: dict[int, type[Decoder]] = {}
        """By port, to name a refused connection whose client was waiting for a greeting."""

    def for_request(self, first_packet: bytes, route: Route) -> Http1Layer | None:
        """Do what `next_layer` would for the usual first packet, at less cost. Or do nothing."""
        if first_packet.startswith(_HTTP1_OPENINGS):
            return Http1Layer(SharedContext(), route, self._monitor)
        return None

    def next_layer(self, choice: NextLayer) -> None:
        if not isinstance(choice, Undecided):
            return
        from_client, from_server = choice.data_client(), choice.data_server()
        opening, layer_arguments = (
            from_client.lstrip(b"\r\n"),
            (choice.context, choice.route, self._monitor),
        )
        if from_client.startswith(PREFACE):
            choice.layer = Http2Layer(*layer_arguments, choice.greeted)
            return
        if opening.startswith(_HTTP1_OPENINGS) and not from_server:
            choice.layer = Http1Layer(*layer_arguments)
            return
        answers = {one: _recognizes(one, from_client, from_server) for one in self._decoders}
        is_ambiguous = None in answers.values() or (
            # A server that speaks first waits for its client, which then speaks no HTTP.
            not from_server
            and (
                choice.may_start_with_proxy_header or any(h.startswith(opening) for h in _OPENINGS)
            )
        )
        port = choice.route.upstream.port
        if decoder := next(filter(answers.get, answers), None):
            self._last_spoken[port] = decoder
            choice.layer = DecoderLayer(*layer_arguments, decoder)
        elif choice.out_of_time or not is_ambiguous:
            is_refused = choice.is_broken and not (from_client or from_server)
            known = self._last_spoken.get(port) if is_refused else None
            choice.layer = DecoderLayer(*layer_arguments, known or ByteRelay)


def _recognizes(decoder: type[Decoder], from_client: bytes, from_server: bytes) -> bool | None:
    try:
        return decoder.recognizes(from_client, from_server)
    except Exception:
        logger.exception("A bug in meshsleuth stopped the decoder for %s.", decoder.name)
        return False
