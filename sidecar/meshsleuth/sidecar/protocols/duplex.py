"""The base of our layers: two directions that can each wait without holding up the other."""

import asyncio
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial

from mitmproxy.connection import Connection
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator, Layer

from meshsleuth.contracts.faults.actions import Hold, Pace
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.faults.effects import CUT_SHORT, HOLD_POLL_S, INJECTED_RESET, FaultEffects
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.commands import (
    CloseConnections,
    ConnectionBroken,
    ResetConnections,
    Wait,
    WaitCompleted,
)

type Commands = CommandGenerator[None]


class _Direction(Layer):
    """mitmproxy pauses a whole layer on a blocking command, so each direction is a layer."""

    def __init__(self, context: Context, handle: Callable[[events.Event], Commands]) -> None:
        super().__init__(context)
        self._handle_event = handle  # type: ignore[method-assign, assignment]


class DuplexLayer(Layer):
    def __init__(self, context: Context, route: Route, monitor: Monitor) -> None:
        # `Layer.__init__` only prepares for pauses, which are the directions' business.
        self.context = context
        self.client = context.client
        self.server = context.server
        self.route = route
        self.monitor = monitor

    # Made on first use, since a connection whose packets all take the short cuts needs neither.
    @cached_property
    def _upward(self) -> Layer:
        return _Direction(self.context, self._handle_event)  # type: ignore[abstract]

    @cached_property
    def _downward(self) -> Layer:
        return _Direction(self.context, self._handle_event)  # type: ignore[abstract]

    def unlink(self) -> None:
        """Forget the directions, which point back to this layer."""
        if self.context.layers:
            self.context.layers.clear()
            for name in ("_upward", "_downward"):
                vars(self).pop(name, None)

    def handle_event(self, event: events.Event) -> Commands:
        source = event.command if type(event) is WaitCompleted else event
        from_server = getattr(source, "connection", None) is self.server
        return (self._downward if from_server else self._upward).handle_event(event)

    def _handle_event(self, event: events.Event) -> Commands:
        if type(event) is events.DataReceived:
            if event.connection is self.client:
                return self.from_client(event.data)
            return self.from_server(event.data)
        return self._handle_rare_event(event)

    def _handle_rare_event(self, event: events.Event) -> Commands:
        if isinstance(event, events.ConnectionClosed):
            by_client = event.connection is self.client
            yield from self.client_closed() if by_client else self.server_closed()
            other = self.server if by_client else self.client
            yield commands.CloseTcpConnection(other, half_close=True)
        elif isinstance(event, ConnectionBroken):
            yield from self.reset(None if event.connection is self.client else event.reason)
        elif isinstance(event, events.Wakeup):
            yield from self.woken(event)

    def reset(self, server_fault: str | None) -> Commands:
        for call in self.open_calls():
            if server_fault:
                self.monitor.unanswered(call, server_fault)
            else:
                self.monitor.caller_left(call)
        yield ResetConnections()

    def forget_calls(self) -> None:
        """For a connection that we cut ourselves, which is no failure of the service."""
        for call in self.open_calls():
            if self.monitor.is_stream(call):
                self.monitor.answered(call, whole=False)
            else:
                self.monitor.discard(call)

    def find_owners(self) -> Commands:
        """Keep a call back until we know which process makes it. Its socket may be gone later."""
        yield Wait(self.client, partial(self.monitor.owners.look_up, self.route))

    def apply_faults(self, call: OpenCall) -> CommandGenerator[FaultEffects | None]:
        """Like `draw_faults`, but a call that a fault ends first waits out its delay."""
        effects = yield from self.draw_faults(call)
        if effects and effects.ending and effects.delay_s:
            yield Wait(self.client, effects.wait_out_delay)
        return effects

    def draw_faults(
        self, call: OpenCall, paused: Connection | None = None
    ) -> CommandGenerator[FaultEffects | None]:
        """Return what the active rules do to this call, if any of them hits it."""
        faults = self.monitor.faults
        if not (candidates := faults.candidates(call)):
            return None
        apply = partial(faults.apply, call, candidates)
        effects: FaultEffects = yield Wait(paused or self.client, apply)
        return effects

    def delay_response(self, effects: FaultEffects) -> Commands:
        if effects.delay_s:
            yield Wait(self.server, effects.wait_out_delay)

    def delay_or_hold(self, effects: FaultEffects, paused: Connection) -> Commands:
        """For a message that gets no response, and is therefore held back itself."""
        if effects.delay_s:
            yield Wait(paused, effects.wait_out_delay)
        while isinstance(effects.response_change(self.monitor.clock()), Hold):
            yield Wait(paused, partial(asyncio.sleep, HOLD_POLL_S))

    def lose_reply(self, effects: FaultEffects) -> Commands:
        yield from self.delay_response(effects)
        effects.end_change(hit=True)
        yield from self.reset(INJECTED_RESET)

    def hold_or_pace(
        self, effects: FaultEffects, data: bytes, pass_on: Callable[[bytes], Commands]
    ) -> Commands:
        """Pass on the server's bytes as a `Hold` or a `Pace` allows."""
        clock = self.monitor.clock
        while isinstance(change := effects.response_change(clock()), Hold):
            yield Wait(self.server, partial(asyncio.sleep, HOLD_POLL_S))
        for pause_s, piece in change.pieces(data) if isinstance(change, Pace) else [(0.0, data)]:
            if pause_s and effects.response_change(clock()):
                yield Wait(self.server, partial(asyncio.sleep, pause_s))
            yield from pass_on(piece)

    def cut_short(self, call: OpenCall) -> Commands:
        self.monitor.unanswered(call, CUT_SHORT)
        for other in self.open_calls():
            self.monitor.unanswered(other, "closed without a response")
        yield CloseConnections()

    def woken(self, event: events.Wakeup) -> Commands:
        yield from ()

    @abstractmethod
    def open_calls(self) -> list[OpenCall]: ...

    @abstractmethod
    def from_client(self, data: bytes) -> Commands: ...

    @abstractmethod
    def from_server(self, data: bytes) -> Commands: ...

    @abstractmethod
    def client_closed(self) -> Commands: ...

    @abstractmethod
    def server_closed(self) -> Commands: ...
