"""Read the accept queues behind explicit ports. Those on other machines are unknown."""

import ipaddress
from collections.abc import Callable, Iterable
from contextlib import suppress

from meshsleuth.common.addresses import Address, is_free, is_loopback
from meshsleuth.sidecar.interception.kernel.socket_table import (
    LISTENING,
    TcpSocket,
    tcp_sockets,
    unaccepted_in,
)

_ANY_HOST = ("0.0.0.0", "::")


class UpstreamQueues:
    def __init__(self, upstreams: Iterable[Address], has_connections: Callable[[], bool]) -> None:
        self._upstreams = [upstream for upstream in upstreams if _is_local(upstream.host)]
        self._has_connections = has_connections
        self._latest: int | None = None

    def unaccepted_connections(self) -> int | None:
        # With no traffic an empty queue stays empty, and an idle sidecar is spared the listing.
        if self._upstreams and (self._latest != 0 or self._has_connections()):
            self._latest = None
            with suppress(OSError):
                self._latest = unaccepted_in([*filter(self._serves, tcp_sockets(LISTENING))])
        return self._latest

    def _serves(self, listener: TcpSocket) -> bool:
        host, port = listener.local
        return any(
            port == upstream.port
            and (
                host in (upstream.host, *_ANY_HOST)
                or (upstream.host.lower() == "localhost" and is_loopback(host))
            )
            for upstream in self._upstreams
        )


def _is_local(host: str) -> bool:
    if is_loopback(host):
        return True
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return is_free(Address(host, 0))
