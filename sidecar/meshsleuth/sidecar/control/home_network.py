"""Reach Redis from the launcher's network, although the sidecar lives in a pod's.

From the pod's, its NetworkPolicy might block us, and the pod could read Redis's password off the
wire. A network namespace belongs to a thread, and a socket stays in the one that it was made in.
So one thread stays behind, and opens the connections.
"""

import socket
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import uvloop

_CONNECT_TIMEOUT_S = 2


class HomeNetwork:
    def __init__(self) -> None:
        """Call this before entering the pod's network."""
        self.thread = ThreadPoolExecutor(1)
        self.thread.submit(int).result()

    def new_loop(self) -> uvloop.Loop:
        return _Loop(self.thread)


class _Loop(uvloop.Loop):
    """Only Redis's client has asyncio connect by address. The proxy makes its own sockets."""

    def __init__(self, home: ThreadPoolExecutor) -> None:
        super().__init__()
        self._home = home

    async def create_connection(  # type: ignore[override]
        self, protocol_factory: Any, host: str | None = None, port: int = 0, **options: Any
    ) -> Any:
        if host:
            options["sock"] = await self.run_in_executor(
                self._home, socket.create_connection, (host, port), _CONNECT_TIMEOUT_S
            )
            if options.get("ssl"):
                options.setdefault("server_hostname", host)
        return await super().create_connection(protocol_factory, **options)
