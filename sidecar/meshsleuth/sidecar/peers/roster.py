"""Who is at the other end of a connection, and whether they have a sidecar.

Our header goes only to those that do, so it stays in the mesh.
"""

from collections import defaultdict
from collections.abc import Iterable

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.sidecar.calls.open_call import Route


class Roster:
    def __init__(
        self, sidecars: Iterable[Heartbeat] = (), directory: Directory | None = None, host: str = ""
    ) -> None:
        self.sidecars = list(sidecars)
        self.directory = directory or Directory()

        def reachable(peer: Heartbeat, addresses: list[str]) -> list[Address]:
            """Another host's loopback address is not ours."""
            parsed = map(Address.parse, addresses)
            return [a for a in parsed if peer.host == host or not is_loopback(a.host)]

        self._listeners = {
            a: peer.instance for peer in self.sidecars for a in reachable(peer, peer.listens)
        }
        self._names = {container.id: container.name for container in self.directory.containers}
        self._services = {peer.service for peer in self.sidecars if peer.listens}
        self._bypasses = {
            (peer.service, a) for peer in self.sidecars for a in reachable(peer, peer.upstreams)
        }
        self._callees = {name for p in self.sidecars if not p.container for name in p.callees}
        self._by_container = {peer.container: peer for peer in self.sidecars if peer.container}
        self._replicas: dict[str, list[Container]] = defaultdict(list)
        self._by_address: dict[str, Container] = {}
        # A stopped container keeps its address until a running one takes it.
        for container in sorted(self.directory.containers, key=lambda c: c.state == "running"):
            self._replicas[container.service].append(container)
            self._by_address |= dict.fromkeys(container.addresses, container)

    def resolve(self, route: Route) -> None:
        route.roster = self
        if route.peer is None:
            # The address may be spelled otherwise on the callee's host, so its name counts too.
            named = route.service in self._services
            direct = (route.service, route.upstream) in self._bypasses
            reaches_sidecar = route.upstream in self._listeners or (named and not direct)
            route.meshed = route.service in self._callees if route.inbound else reaches_sidecar
        elif container := self._by_address.get(route.peer):
            peer = self._by_container.get(container.id)
            route.meshed = peer is not None and _sees(peer, route)
            if route.inbound:
                route.caller = container.service
            else:
                route.service = container.service
        else:
            route.meshed = False

    def name_of(self, sidecar: str) -> str:
        """Give a sidecar's instance the name of its container, if it has one."""
        return self._names.get(sidecar, sidecar)

    def instance_of(self, route: Route, own: str) -> str | None:
        """Name the callee's container, or else its sidecar. `own` is this sidecar's instance."""
        if route.inbound:
            return self.name_of(own)
        if route.peer is None:
            return self._listeners.get(route.upstream)
        return container.name if (container := self._by_address.get(route.peer)) else None

    def outage(self, service: str, port: int) -> str | None:
        """Say why a service of the stack cannot be called, if it cannot."""
        replicas = [c for c in self._replicas.get(service, ()) if c.state != "created"]
        running = [container for container in replicas if container.state == "running"]
        if not replicas or any(port in container.ports for container in running):
            return None
        return (
            f"nothing listens on port {port}" if running else f"its container {replicas[-1].fate}"
        )


def _sees(peer: Heartbeat, route: Route) -> bool:
    """A connection that is older than the other end's sidecar goes past it."""
    if route.inbound:
        client = str(Address(route.peer or "", route.peer_port))
        return peer.transparent and not any(unseen.local == client for unseen in peer.unseen)
    source = str(route.source)
    return not (peer.inbound_left_alone or any(unseen.remote == source for unseen in peer.unseen))
