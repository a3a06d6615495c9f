"""Step out of the path of a service that runs on, without failing a request."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

from meshsleuth.contracts.records import OVERDUE
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.protocols.http1.layer import Http1Layer
from meshsleuth.sidecar.protocols.http2.layer import Http2Layer
from meshsleuth.sidecar.proxy.connection_handler import ConnectionHandler, Engine
from meshsleuth.sidecar.shutdown.drain_policy import (
    DRAIN_TIMEOUT_S,
    GRACE_S,
    Connection,
    Use,
    may_close,
)

_ROSTER_UPDATE_S = 0.2
_OTHERS_RELEASE_S = 0.5
"""A pool that reconnects must not meet its database's sidecar, and be closed a second time."""
_SYN_RETRY_S = 1.0
_GIVE_UP_AT_S = DRAIN_TIMEOUT_S + _SYN_RETRY_S + 0.5
"""Even if inbound was released at the last moment, its short requests can finish."""
_POLL_S = 0.005

type Release = Callable[..., None]
"""Called with `inbound=True` or `outbound=True`: new connections go direct from then on."""


async def drain_connections(engine: Engine, monitor: Monitor, release: Release | None) -> None:
    """For a sidecar that leaves while its service runs on. It has signed off already."""
    drain = _Drain(engine, monitor)
    if release:
        # The others must stop sending our header before it would reach the application.
        await asyncio.sleep(_ROSTER_UPDATE_S)
        release(outbound=True)
        # Only the requests that we see can hold a database connection, so inbound goes last.
        if drain.has_opaque_outbound():
            await asyncio.sleep(_OTHERS_RELEASE_S)
            await drain.until(lambda: not drain.has_opaque_outbound(), inbound=False)
        release(inbound=True)
        await asyncio.sleep(_SYN_RETRY_S)
    else:
        # A request that is under way may have calls to make yet.
        engine.stop_listening(keep_outbound=True)
        await drain.until(lambda: drain.oldest_request_at() == math.inf)
    engine.stop_listening()
    await drain.until(lambda: not (engine.connections or monitor.oracle.judging))
    for handler in list(engine.connections):
        handler.forget_calls()
        handler.abort()


class _Drain:
    """Describes each connection to `may_close`, again and again, and closes those that it may."""

    def __init__(self, engine: Engine, monitor: Monitor) -> None:
        self._engine = engine
        self._monitor = monitor
        self._began = time.monotonic()

    def _now(self) -> float:
        return time.monotonic() - self._began

    async def until(self, is_done: Callable[[], bool], *, inbound: bool = True) -> None:
        give_up_at = _GIVE_UP_AT_S if inbound else DRAIN_TIMEOUT_S
        while not is_done() and self._now() < give_up_at:
            asked = self._now()
            self._close_what_we_may(asked, inbound)
            # With thousands of connections, looking at them must leave time to carry them.
            await asyncio.sleep(max(_POLL_S, 4 * (self._now() - asked)))

    def _close_what_we_may(self, now: float, inbound: bool) -> None:
        oldest_request_at = self.oldest_request_at()
        for handler in self._carried():
            if handler.route.inbound and not inbound:
                continue
            if handler.route.peer and isinstance(handler.layer, Http2Layer):
                handler.client.send(handler.layer.go_away())
            connection = self._describe(handler)
            if may_close(connection, now, oldest_request_at) and not handler.has_news():
                handler.forget_calls()
                if connection.is_sending:
                    handler.abort()  # A stream whose reader lags may never catch up.
                else:
                    handler.close(reset=False)

    def _carried(self) -> list[ConnectionHandler]:
        return [handler for handler in self._engine.connections if not handler.closed]

    def has_opaque_outbound(self) -> bool:
        outbound = (handler for handler in self._carried() if not handler.route.inbound)
        return any(self._use_of(handler) in ("opaque", "unused") for handler in outbound)

    def oldest_request_at(self) -> float:
        counts_streams = self._now() < GRACE_S
        starts = (
            call.started
            for handler in self._carried()
            if handler.route.inbound
            for call in handler.open_calls()
            if self._is_request(call) or (counts_streams and call.protocol.carries_headers)
        )
        works = self._monitor.works
        begun = (work.started for work in works.open if works.has_begun(work))
        return min(chain(starts, begun), default=math.inf) - self._began

    def _is_request(self, call: OpenCall) -> bool:
        """A call that has missed its deadline is judged, but its client still waits for it."""
        if call.ended is None:
            return not self._monitor.is_stream(call)
        return bool(call.flags & OVERDUE)

    def _use_of(self, handler: ConnectionHandler) -> Use:
        layer = handler.layer
        if isinstance(layer, DecoderLayer) and layer.decoder.carries_headers:
            return "request" if any(map(self._is_request, layer.open_calls())) else "idle http/1"
        if not isinstance(layer, Http1Layer | Http2Layer):
            return "opaque" if isinstance(layer, DecoderLayer) else "unused"
        if calls := layer.open_calls():
            return "request" if any(map(self._is_request, calls)) else "stream"
        if layer.is_tunnel:
            return "stream"
        if isinstance(layer, Http2Layer):
            return "idle http/2"
        return "request" if layer.is_amid_request else "idle http/1"

    def _describe(self, handler: ConnectionHandler) -> Connection:
        client, server, layer = handler.client, handler.server, handler.layer
        connection = Connection(
            self._use_of(handler),
            max(client.heard_at, server.heard_at) - self._began,
            handler.route.inbound,
            caller_has_sidecar=handler.route.was_meshed and handler.route.peer is not None,
            is_sending=bool(client.unsent or server.unsent),
        )
        if not isinstance(layer, DecoderLayer):
            return connection
        user, calls = layer.last_user, layer.open_calls()
        # The byte relay cannot tell a slow command from one that waits for a job.
        is_working = not layer.decoder.is_opaque and any(map(self._is_request, calls))
        return replace(
            connection,
            awaits_reply=any(self._is_request(c) or c.streaming for c in calls),
            transaction="open" if is_working else layer.decoder.transaction,
            user_ends_at=(user.ended or math.inf) - self._began if user else None,
        )
