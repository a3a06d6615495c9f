"""Accept the redirected connections, find where each was going, and keep the rules up to date."""

import asyncio
import socket
import struct
import time
from collections.abc import Callable
from functools import partial
from itertools import count

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.fleet.heartbeats import UNSEEN_SCAN_S, Heartbeat, Unseen
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.interception import handover
from meshsleuth.sidecar.interception.connections import direct_connections, open_endpoints
from meshsleuth.sidecar.interception.kernel.interfaces import AddressChanges, read_interfaces
from meshsleuth.sidecar.interception.kernel.socket_table import (
    ESTABLISHED,
    LISTENING,
    SYN_RECEIVED,
    SYN_SENT,
    TcpSocket,
    tcp_sockets,
    unaccepted_in,
)
from meshsleuth.sidecar.interception.own_ports import listen_on_free_port
from meshsleuth.sidecar.interception.redirects import Redirects
from meshsleuth.sidecar.interception.ruleset import OTLP_PORTS
from meshsleuth.sidecar.otlp.export_reader import OTLP_INTAKE
from meshsleuth.sidecar.proxy.connection_handler import Engine
from meshsleuth.sidecar.proxy.port_forwards import PortForwards
from meshsleuth.sidecar.proxy.sockets import receive_little
from meshsleuth.sidecar.supervision import Job

MAX_UNSEEN = 1000
"""How many connections that go past the sidecar its heartbeat lists."""
_SO_ORIGINAL_DST = 80
_BOOT_S, _BOOT_SCAN_S = 20.0, 0.2
"""A new container's ports are watched closely, since its callers may be waiting."""
_SHORTEST_SCAN_S = 0.02


class Interceptor:
    def __init__(
        self, heartbeat: Heartbeat, collector: Address, forwards: PortForwards | None = None
    ) -> None:
        """From here on, the namespace's new connections wait until `listen` is called.

        Only a pod has `forwards`.
        """
        self._forwards = forwards
        self._heartbeat = heartbeat
        self._collector = collector
        self._inbound = listen_on_free_port("0.0.0.0", "::")
        self._outbound = listen_on_free_port("127.0.0.1", "::1")
        for sock in self._outbound:
            receive_little(sock)
        self._own_ports = [side[0].getsockname()[1] for side in (self._inbound, self._outbound)]
        self.redirects = Redirects(self._own_ports[0], self._own_ports[1], in_pod=bool(forwards))
        self.endpoints: list[Address] = []
        """Where the service accepts connections."""
        self.unaccepted_connections: int | None = None
        """In the service's accept queues, as of the latest scan."""
        self.on_change: Callable[[], None] = lambda: None
        """Of the addresses or the endpoints."""
        self.on_bypass: Callable[[], None] = lambda: None
        """When more connections go past us, which the other sidecars must know."""
        self._look_for_firewall()
        self._started = self._scanned = time.monotonic()
        self._listeners: list[TcpSocket] = []
        self._unseen: set[tuple[Address, Address]] = set()
        self._address_changes = AddressChanges(self._follow_addresses)
        self.addresses: list[str] = []
        try:
            self._follow_addresses()
            self._note_unseen(lambda _: True)
        except OSError as error:
            raise UserError(f"Cannot list the TCP sockets: {error.strerror}.") from None

    async def listen(self, engine: Engine) -> None:
        engine.on_connect_failed = self._on_connect_failed
        for inbound, sockets in ((True, self._inbound), (False, self._outbound)):
            for sock in sockets:
                await engine.listen_on(sock, partial(self._route, inbound))

    def jobs(self, next_second: Job) -> dict[str, Job]:
        return {
            "listening ports": partial(self._watch_ports, next_second),
            "unseen connections": self._watch_unseen,
        }

    def stop_following(self) -> None:
        self._address_changes.close()

    def _route(self, inbound: bool, sock: socket.socket) -> Route | asyncio.Task[Route] | None:
        try:
            target = _original_destination(sock)
            peer = sock.getpeername()
        except OSError:
            return None
        # Somebody connected to our own port, and following that would never end.
        if target.port in self._own_ports and target == sock.getsockname()[:2]:
            return None
        if inbound and self._forwards and is_loopback(target.host):
            return asyncio.create_task(self._forwards.route(Address(*peer[:2]), target))
        if inbound:
            # With our own address, the client would get whatever the service grants to itself.
            mark = self.redirects.mark_for(peer[0])
            return (
                Route(True, self._heartbeat.service, target, peer[0], peer[1], mark)
                if mark
                else None
            )
        if target.port in OTLP_PORTS and is_loopback(target.host):
            # A collector of the container's own goes first.
            listening = {entry.local.port for entry in tcp_sockets(LISTENING)}
            return Route(
                False, OTLP_INTAKE, target if target.port in listening else self._collector
            )
        return Route(False, "", target, target.host, listener=Address(*sock.getsockname()[:2]))

    def _follow_addresses(self) -> None:
        self.addresses, networks = read_interfaces()
        self.redirects.set_networks(networks)
        self._listeners = []
        self._scan_ports()
        self.on_change()

    def _scan_ports(self) -> None:
        self._scanned = time.monotonic()
        found = [s for s in tcp_sockets(LISTENING) if s.local.port not in self._own_ports]
        self.unaccepted_connections = unaccepted_in(
            [s for s in found if s.local != self._collector]
        )
        listeners = [listener._replace(unaccepted=0) for listener in found]
        if listeners and listeners == self._listeners:
            return
        self._listeners = listeners
        if (endpoints := open_endpoints(listeners, self.addresses)) != self.endpoints:
            self.redirects.set_listening(endpoints)
            new, self.endpoints = set(endpoints) - set(self.endpoints), endpoints
            if new:
                # A client that the rules could not turn back has got through to the new port.
                self._note_unseen(new.__contains__)
            self.on_change()

    def _on_connect_failed(self, route: Route) -> None:
        if route.inbound and time.monotonic() - self._scanned > _SHORTEST_SCAN_S:
            self.redirects.forget_answers()
            self._scan_ports()

    async def _watch_ports(self, next_second: Job) -> None:
        while True:
            is_booting = time.monotonic() - self._started < _BOOT_S
            await (asyncio.sleep(_BOOT_SCAN_S) if is_booting else next_second())
            self._look_for_firewall()
            self._scan_ports()

    def _look_for_firewall(self) -> None:
        is_news = self.redirects.yield_to_firewall()
        self._heartbeat.inbound_left_alone = self.redirects.inbound_left_alone
        self._heartbeat.transparent = self.redirects.takes_outbound
        if is_news:
            self.on_bypass()

    def _note_unseen(self, concerns: Callable[[Address], bool]) -> None:
        # A handshake from before our rules may yet go past us.
        found = direct_connections(
            tcp_sockets(ESTABLISHED, SYN_SENT, SYN_RECEIVED), self._own_ports
        )
        if new := {ends for ends in found if concerns(ends[0])} - self._unseen:
            handover.reserve_ports(new, self.endpoints)
            self._set_unseen(self._unseen | new)
            self.on_bypass()

    async def _watch_unseen(self) -> None:
        """Later connections all pass through us, so this only drops those that have ended."""
        for scans in count():
            await asyncio.sleep(UNSEEN_SCAN_S)
            if before := self._unseen:
                if not scans:
                    await asyncio.to_thread(handover.forget_ended_connections)
                sockets = await asyncio.to_thread(tcp_sockets, ESTABLISHED)
                ended = before - direct_connections(sockets, self._own_ports)
                self._set_unseen(self._unseen - ended)

    def _set_unseen(self, connections: set[tuple[Address, Address]]) -> None:
        self._unseen = connections
        listed = sorted(connections)[:MAX_UNSEEN]
        self._heartbeat.unseen = [Unseen(str(local), str(remote)) for local, remote in listed]


def _original_destination(sock: socket.socket) -> Address:
    if sock.family == socket.AF_INET:
        port, host = struct.unpack_from("!2xH4s", sock.getsockopt(0, _SO_ORIGINAL_DST, 16))
    else:
        raw = sock.getsockopt(socket.IPPROTO_IPV6, _SO_ORIGINAL_DST, 28)
        port, host = struct.unpack_from("!2xH4x16s", raw)
    return Address(socket.inet_ntop(sock.family, host), port)
