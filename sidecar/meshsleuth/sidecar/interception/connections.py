"""Read a namespace's sockets: where its service listens, and which connections go past us."""

from collections.abc import Collection, Iterable

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.sidecar.interception.kernel.socket_table import TcpSocket

MAX_ENDPOINTS = 2000
"""Of one container. A connection to a further one is probed first."""


def open_endpoints(listeners: Iterable[TcpSocket], addresses: Collection[str]) -> list[Address]:
    """Return each address and port that accepts connections from other containers."""
    found = {
        Address(address, listener.local.port)
        for listener in listeners
        for address in addresses
        if _accepts_at(listener, address)
    }
    return sorted(found, key=lambda endpoint: (endpoint.port, endpoint.host))[:MAX_ENDPOINTS]


def _accepts_at(listener: TcpSocket, address: str) -> bool:
    is_ipv6 = ":" in address
    match listener.local.host:
        case "0.0.0.0":
            return not is_ipv6
        case "::":
            return is_ipv6 or not listener.ipv6_only
        case host:
            return host == address


def direct_connections(
    sockets: Collection[TcpSocket], own_ports: Collection[int]
) -> set[tuple[Address, Address]]:
    """Return the local and remote end of each socket that is not connected to us, or ours.

    NAT hides us from the service's sockets, so we recognise them by their other half.
    """
    redirected = {one.remote for one in sockets if one.local.port in own_ports}
    # Ours to the service: it sees the client's address there, with our port.
    to_service = {(s.remote, s.local.port) for s in sockets if s.local.host == s.remote.host}
    return {
        (local, remote)
        for local, remote in ((one.local, one.remote) for one in sockets)
        if not (local.port in own_ports or local in redirected or is_loopback(local.host))
        and local.host != remote.host
        and (local, remote.port) not in to_service
    }
