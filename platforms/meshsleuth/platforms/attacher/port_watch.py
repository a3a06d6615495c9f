"""The ports that listen in a container that has no sidecar to report them."""

import math
import time
from collections.abc import Sequence

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.platforms.attacher.tcp_table import listeners, socket_counts

_FRESH_S = 0.5


class PortWatch:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._read_at = -math.inf
        self._counts: dict[str, int] | None = None
        self._listeners: list[Address] = []

    def read(self, addresses: Sequence[str]) -> tuple[list[int], list[Address]]:
        """Return the ports, and the addresses at which they surely accept.

        /proc does not say whether a server on `::` takes IPv4 too, so callers probe that.
        """
        # On the host's network it has no address, and the ports are not its own.
        if addresses and time.monotonic() - self._read_at > _FRESH_S:
            self._read_at = time.monotonic()
            if (counts := socket_counts(self._pid)) != self._counts:
                found = set(listeners(self._pid))
                self._listeners = sorted(local for local in found if not is_loopback(local.host))
                self._counts = counts
        endpoints = [
            Address(address, port)
            for host, port in self._listeners
            for address in addresses
            if host in (address, "::" if ":" in address else "0.0.0.0")
        ]
        return sorted({listener.port for listener in self._listeners}), endpoints
