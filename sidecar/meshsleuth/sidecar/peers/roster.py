"""Who is at the other end of a connection, and whether they have a sidecar.

Our header goes only to those that do, so it stays in the mesh.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from ipaddress import ip_address, ip_network

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.contracts.fleet.directory import Container, Directory, VirtualService
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.sidecar.calls.open_call import Route


class Roster:
    def __init__(
        self, sidecars: Iterable[Heartbeat] = (), directory: Directory | None = None, host: str = ""
    ) -> None:
        """Each index is made when a call first needs it, since a large fleet changes often."""
        self.sidecars = list(sidecars)
        self.directory = directory or Directory()
        self._host = host

    def _reachable(self, peer: Heartbeat, addresses: list[str]) -> list[Address]:
        """Another host's loopback address is not ours."""
        parsed = map(Address.parse, addresses)
        return [a for a in parsed if peer.host == self._host or not is_loopback(a.host)]

    @cached_property
    def _listeners(self) -> dict[Address, str]:
        return {a: p.instance for p in self.sidecars for a in self._reachable(p, p.listens)}

    @cached_property
    def _services(self) -> set[str]:
        return {peer.service for peer in self.sidecars if peer.listens}

    @cached_property
    def _bypasses(self) -> set[tuple[str, Address]]:
        return {(p.service, a) for p in self.sidecars for a in self._reachable(p, p.upstreams)}

    @cached_property
    def _callees(self) -> set[str]:
        return {name for peer in self.sidecars if not peer.container for name in peer.callees}

    @cached_property
    def _names(self) -> dict[str, str]:
        return {container.id: container.name for container in self.directory.containers}

    @cached_property
    def _by_container(self) -> dict[str, Heartbeat]:
        return {peer.container: peer for peer in self.sidecars if peer.container}

    @cached_property
    def _by_address(self) -> dict[str, Container]:
        # A stopped container keeps its address until a running one takes it.
        ordered = sorted(self.directory.containers, key=lambda one: one.state == "running")
        return {address: container for container in ordered for address in container.addresses}

    @cached_property
    def _replicas(self) -> dict[str, list[Container]]:
        replicas = defaultdict(list)
        for container in self.directory.containers:
            replicas[container.service].append(container)
        return replicas

    @cached_property
    def _virtual_by_address(self) -> dict[str, VirtualService]:
        return {a: one for one in self.directory.virtual_services for a in one.addresses}

    @cached_property
    def _virtual_by_service(self) -> dict[str, list[VirtualService]]:
        found = defaultdict(list)
        for virtual in self.directory.virtual_services:
            found[virtual.service].append(virtual)
        return found

    def is_service_address(self, address: str) -> bool:
        """Also of a Service in another namespace."""
        networks = map(ip_network, self.directory.service_networks)
        with suppress(ValueError):  # It is a name.
            return bool(self.virtual_at(address)) or any(ip_address(address) in n for n in networks)
        return False

    def virtual_at(self, address: str) -> VirtualService | None:
        return self._virtual_by_address.get(address)

    def resolve(self, route: Route) -> None:
        route.roster = self
        if route.peer is None:
            # The address may be spelled otherwise on the callee's host, so its name counts too.
            named = route.service in self._services
            direct = (route.service, route.upstream) in self._bypasses
            reaches_sidecar = route.upstream in self._listeners or (named and not direct)
            route.meshed = route.service in self._callees if route.inbound else reaches_sidecar
        elif container := self._by_address.get(route.peer):
            route.meshed = self._has_sidecar(route.peer, route)
            if route.inbound:
                route.caller = container.service
            else:
                route.service = container.service
        elif virtual := self.virtual_at(route.peer):
            # The node chooses the pod, and does not tell us. So each one must have a sidecar.
            pods = _ready_behind(virtual, route) or virtual.unready
            route.service = virtual.service
            route.meshed = bool(pods) and all(self._has_sidecar(pod, route) for pod in pods)
        else:
            route.meshed = False

    def _has_sidecar(self, address: str, route: Route) -> bool:
        container = self._by_address.get(address)
        peer = self._by_container.get(container.id) if container else None
        return peer is not None and _sees(peer, route)

    def name_of(self, sidecar: str) -> str:
        """Give a sidecar's instance the name of its container, if it has one."""
        return self._names.get(sidecar, sidecar)

    def instance_of(self, route: Route, own: str) -> str | None:
        """Name the callee's container, or else its sidecar. `own` is this sidecar's instance."""
        if route.inbound:
            return self.name_of(own)
        if route.peer is None:
            return self._listeners.get(route.upstream)
        addresses = [route.peer]
        if virtual := self.virtual_at(route.peer):
            addresses = [*_ready_behind(virtual, route), *virtual.unready]
        names = {one.name if one else None for one in map(self._by_address.get, addresses)}
        return names.pop() if len(names) == 1 else None

    def outage(self, service: str, port: int) -> str | None:
        """Say why a service of the stack cannot be called, if it cannot."""
        fronts = [one for one in self._virtual_by_service.get(service, ()) if port in one.backends]
        if fronts and all(self._is_down(front) for front in fronts):
            return fronts[0].outage
        targets = {Address.parse(one).port for front in fronts for one in front.backends[port]}
        replicas = [c for c in self._replicas.get(service, ()) if c.state != "created"]
        running = [container for container in replicas if container.state == "running"]
        if not replicas or any({port, *targets}.intersection(one.ports) for one in running):
            return None
        if running:
            return f"nothing listens on port {min(targets, default=port)}"
        return f"its container {replicas[-1].fate}"

    def _is_down(self, virtual: VirtualService) -> bool:
        """The callers of a headless Service hold addresses, and so may reach an unready pod."""
        unready = filter(None, map(self._by_address.get, virtual.unready))
        is_reachable = not virtual.addresses and any(pod.ports for pod in unready)
        return bool(virtual.outage) and not is_reachable


def _ready_behind(virtual: VirtualService, route: Route) -> list[str]:
    return [Address.parse(one).host for one in virtual.backends.get(route.upstream.port, ())]


def _sees(peer: Heartbeat, route: Route) -> bool:
    """A connection that is older than the other end's sidecar goes past it."""
    if route.inbound:
        client = str(Address(route.peer or "", route.peer_port))
        return peer.transparent and not any(unseen.local == client for unseen in peer.unseen)
    source = str(route.source)
    return not (peer.inbound_left_alone or any(unseen.remote == source for unseen in peer.unseen))
