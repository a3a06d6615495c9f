"""Run mitmproxy layers for one client connection.

This takes the place of mitmproxy's `ConnectionHandler`, which turns a reset into a close, closes
idle connections, lets one stalled direction freeze the other, and spends several tasks and locks
on each connection. Here a packet goes from its socket through the layer in one call, and a
connection to a numeric address needs no task at all.
"""

import asyncio
import errno
import logging
import os
import socket
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from socket import SocketType
from typing import Any, cast

from mitmproxy.connection import Client
from mitmproxy.master import Master
from mitmproxy.proxy import commands, events
from mitmproxy.proxy.layer import Layer, NextLayerHook

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.monitor import Monitor
from meshsleuth.sidecar.protocols.commands import (
    CloseConnections,
    ConnectionBroken,
    HandOver,
    ResetConnections,
    UseStockLayer,
    Wait,
    WaitCompleted,
)
from meshsleuth.sidecar.protocols.contexts import CLIENT, SERVER, SharedContext
from meshsleuth.sidecar.protocols.duplex import DuplexLayer
from meshsleuth.sidecar.protocols.http1.layer import Http1Layer
from meshsleuth.sidecar.protocols.selection import LayerSelector, Undecided
from meshsleuth.sidecar.proxy import sockets
from meshsleuth.sidecar.proxy.admission import Admission
from meshsleuth.sidecar.proxy.endpoint import Endpoint
from meshsleuth.sidecar.proxy.listener import Listener, bind
from meshsleuth.sidecar.proxy.poller import READ, Poller

logger = logging.getLogger(__name__)

_MARKED_ATTEMPTS = 32

type Router = Callable[[socket.socket], Route | asyncio.Task[Route] | None]
"""Says where an accepted connection leads, or None to turn it away. With a task, it waits."""


@dataclass
class Engine:
    """What all connections share."""

    master: Master
    selector: LayerSelector
    stock_layer: Callable[[Client, Address], socket.socket] | None = None
    connections: set["ConnectionHandler"] = field(default_factory=set)
    admission: Admission = field(default_factory=Admission)
    on_connect_failed: Callable[[Route], None] = lambda _: None
    """In transparent mode, where it means that a port which we took for open has closed."""
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)
    poller: Poller = field(default_factory=Poller)
    _listeners: dict[Listener, bool] = field(default_factory=dict)
    """Each with whether it is an outbound port of a standalone sidecar."""

    async def listen_at(self, address: Address, router: Router, *, outbound: bool = False) -> None:
        for sock in await bind(address):
            self._listeners[Listener(self.poller, sock, partial(self._accept, router))] = outbound

    async def listen_on(self, sock: socket.socket, router: Router) -> None:
        self._listeners[Listener(self.poller, sock, partial(self._accept, router))] = False

    def stop_listening(self, *, keep_outbound: bool = False) -> None:
        for listener, outbound in list(self._listeners.items()):
            if not (outbound and keep_outbound):
                del self._listeners[listener]
                listener.close()

    def _accept(self, router: Router, sock: SocketType, peer: Address) -> None:
        if not self.admission.has_room(len(self.connections)):
            self.admission.note_refusal()
        elif route := router(cast(socket.socket, sock)):
            if isinstance(route, Route):
                ConnectionHandler(self, route, sock, peer).start()
            else:
                route.add_done_callback(partial(self._start_once_routed, sock, peer))
            return
        sockets.reset_on_close(sock)
        sock.close()

    def _start_once_routed(
        self, sock: SocketType, peer: Address, routing: asyncio.Task[Route]
    ) -> None:
        if routing.cancelled():
            sock.close()
        else:
            ConnectionHandler(self, routing.result(), sock, peer).start()

    def enforce_deadlines(self, monitor: Monitor) -> None:
        # After a spell without CPU, timers fire first. An answer that waits for us is not late.
        self.poller.dispatch()
        monitor.enforce_deadlines(self._held_up_calls)

    def stalls(self, monitor: Monitor) -> list[Stall]:
        self.poller.dispatch()
        return monitor.stalls(self._held_up_calls)

    def _held_up_calls(self) -> set[OpenCall]:
        congested = (handler for handler in self.connections if handler.client.congested)
        return {call for handler in congested for call in handler.open_calls()}


class ConnectionHandler:
    layer: Layer | None = None
    """None until something happens on the connection."""
    closed = False
    """The layer's work is over. The sockets may still be sending their last bytes."""
    _refusals = 0
    _tasks: set[asyncio.Task[None]] | None = None

    def __init__(self, engine: Engine, route: Route, sock: SocketType, peer: Address) -> None:
        self._engine = engine
        self.route = route
        self._accepted = sock
        self._peer = route.client = peer
        self.client = Endpoint(engine.poller, CLIENT, self)
        self._new_server()

    def _new_server(self) -> None:
        self.server = Endpoint(self._engine.poller, SERVER, self)
        self.server.peer, self.client.peer = self.client, self.server

    def start(self) -> None:
        self._engine.connections.add(self)
        self.client.heard_at = time.monotonic()
        self.client.attach(self._accepted, connected=True)
        if not self._engine.stock_layer:
            self.client.short_cut = self._first_packet
        # Connect before the client speaks, since in some protocols the server goes first.
        self._connect()
        # The request has usually come by now.
        self.client.on_ready(READ)

    def _connect(self) -> None:
        try:
            sockets.send_at_once(self._accepted)
            route = self.route
            if family := sockets.family_of(route.upstream.host):
                local = route.inbound and route.peer is not None
                self._attach(
                    sockets.start_connecting(family, route.upstream, route.mark, local=local)
                )
            else:
                self._spawn(self._connect_by_name())
        except OSError as error:
            self._engine.loop.call_soon(self.connect_failed, error)
        except Exception:
            self.crashed()

    async def _connect_by_name(self) -> None:
        try:
            self._attach(await sockets.connect_by_name(self.route.upstream))
        except OSError as error:
            self.connect_failed(error)

    def _attach(self, upstream: SocketType) -> None:
        route, source = self.route, upstream.getsockname()
        route.source = Address(source[0], source[1])
        if route.peer:
            remote = self._accepted if route.inbound else upstream
            sockets.keep_alive(remote)
            sockets.queue_little(remote)
            sockets.receive_much(remote)
        # Within one host, the handshake is over by the time that `connect` returns.
        self.server.attach(upstream, connected=sockets.is_connected(upstream))

    def connect_failed(self, error: OSError) -> None:
        if error.errno == errno.ECONNREFUSED and self.route.mark and not self.closed:
            # The rules refuse a port whose NAT still names another client, so try a few.
            self._refusals += 1
            if self._refusals < _MARKED_ATTEMPTS:
                self._connect()
                return
        if error.errno in (errno.EMFILE, errno.ENFILE):
            # Our own shortage, and no failure of the service.
            self._engine.admission.note_refusal()
            self.forget_calls()
            self.close(reset=True)
            return
        known = error.errno and error.errno > 0
        reason = os.strerror(error.errno or 0).lower() if known else "cannot connect"
        self.deliver(ConnectionBroken(SERVER, reason))
        if self.route.peer:
            self._engine.on_connect_failed(self.route)

    def _first_packet(self, data: bytes) -> bytes | None:
        """Most connections open with a request, which leaves nothing to decide."""
        if not (layer := self._engine.selector.for_request(data, self.route)):
            return None
        self._use(layer)
        return layer.whole_request(data)

    def heard_fin(self, endpoint: Endpoint) -> None:
        layer = self.layer
        by_client = endpoint is self.client
        if type(layer) is Http1Layer and not self._tasks and layer.idle_close(by_client=by_client):
            self._pass_on_fin(endpoint.peer)
        else:
            self.deliver(events.ConnectionClosed(endpoint.connection))

    def _pass_on_fin(self, to: Endpoint) -> None:
        if to.heard_fin and to.peer.heard_fin and to.peer.finished:
            self.close(reset=False)
        else:
            to.finish()

    def wait_is_over(self, endpoint: Endpoint) -> None:
        if endpoint is self.client:
            # While the client did not read, neither did we, so the server was not to blame.
            for call in self.open_calls():
                call.progressed = time.monotonic()

    def deliver(self, event: events.Event) -> None:
        if self.closed:
            return
        if self.layer is None:
            self._use(Undecided(SharedContext(), self.route, self._engine.stock_layer is not None))
        assert self.layer
        try:
            for command in self.layer.handle_event(event):
                if type(command) is commands.SendData:
                    self._endpoint_of(command).send(command.data)
                else:
                    self._execute(command)
        except Exception:
            self.crashed()

    def crashed(self) -> None:
        logger.exception("A bug in meshsleuth reset a connection to %s.", self.route.service)
        self.close(reset=True)

    def _execute(self, command: commands.Command) -> None:
        match command:
            case commands.CloseTcpConnection():
                self._pass_on_fin(self._endpoint_of(command))
            case NextLayerHook(data=choice):
                self._engine.selector.next_layer(choice)
                # Later packets skip the layer that made the choice.
                self._use(choice.layer or choice)
            case ResetConnections():
                self.close(reset=True)
            case CloseConnections():
                self.close(reset=False)
            case Wait():
                self._endpoint_of(command).hold(True)
                self._spawn(self._wait(command))
            case commands.RequestWakeup():
                self._spawn(self._wake(command))
            case HandOver():
                self._use(command.layer)
            case UseStockLayer():
                self._switch_to_stock_layer()
            case _:
                raise TypeError(f"no way to execute {command!r}")

    def _use(self, layer: Layer) -> None:
        self.layer = layer
        if type(layer) is Http1Layer:
            self.client.short_cut = layer.whole_request
            self.server.short_cut = layer.whole_response
        else:
            self.client.short_cut = self.server.short_cut = None

    def _endpoint_of(self, command: commands.ConnectionCommand) -> Endpoint:
        return self.client if command.connection is CLIENT else self.server

    async def _wait(self, command: Wait) -> None:
        reply = await command.work()
        self._endpoint_of(command).hold(False)
        self.deliver(WaitCompleted(command, reply))

    async def _wake(self, command: commands.RequestWakeup) -> None:
        await asyncio.sleep(command.delay)
        self.deliver(events.Wakeup(command))

    def _switch_to_stock_layer(self) -> None:
        assert self._engine.stock_layer
        self._cancel_tasks()
        self.server.close(reset=False)
        self._new_server()
        client = Client(peername=self._peer, sockname=self._accepted.getsockname())
        self.server.attach(self._engine.stock_layer(client, self.route.upstream), connected=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks = self._tasks or set()
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _cancel_tasks(self) -> None:
        for task in self._tasks or ():
            task.cancel()

    def open_calls(self) -> list[OpenCall]:
        return self.layer.open_calls() if isinstance(self.layer, DuplexLayer) else []

    def forget_calls(self) -> None:
        if isinstance(self.layer, DuplexLayer):
            self.layer.forget_calls()

    def has_news(self) -> bool:
        """Whether bytes have come that the layer has not seen yet."""
        return self.client.has_unread_bytes() or self.server.has_unread_bytes()

    def close(self, *, reset: bool) -> None:
        """End the connection after the bytes that were already passed on."""
        self.closed = True
        self._cancel_tasks()
        self.client.close(reset=reset)
        self.server.close(reset=reset)

    def abort(self) -> None:
        """Reset the connection now. A close would pass what was cut short for complete."""
        self.closed = True
        self._cancel_tasks()
        self.client.abort()
        self.server.abort()

    def released(self) -> None:
        if self.client.state == self.server.state == "closed":
            self._engine.connections.discard(self)
            self._engine.loop.call_soon(self._unlink)

    def _unlink(self) -> None:
        """Break the cycles, since the collector runs so rarely that they would add up to MBs."""
        self.client.unlink()
        self.server.unlink()
        if isinstance(self.layer, DuplexLayer):
            self.layer.unlink()
