"""Accept connections on one listening socket."""

import asyncio
import errno
import socket
from collections.abc import Callable
from socket import SocketType

from meshsleuth.common.addresses import Address
from meshsleuth.sidecar.proxy.poller import READ, Poller

BACKLOG = 4096
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)
_RETRY_S = 0.1
_ACCEPTS_IN_A_ROW = 32


class Listener:
    def __init__(
        self,
        poller: Poller,
        sock: socket.socket,
        on_accepted: Callable[[SocketType, Address], None],
    ) -> None:
        self._poller = poller
        self._sock = sock
        self._family = int(sock.family)
        self._on_accepted = on_accepted
        self._retry: asyncio.TimerHandle | None = None
        sock.setblocking(False)
        sock.listen(BACKLOG)
        self._watch()

    def _watch(self) -> None:
        self._retry = None
        self._poller.watch(self._sock.fileno(), 0, READ, self._accept_some)

    def _unwatch(self) -> None:
        self._poller.watch(self._sock.fileno(), READ, 0, self._accept_some)

    def _accept_some(self, _ready: int) -> None:
        """With one for each turn of the loop, new clients would queue behind the busy ones."""
        for _ in range(_ACCEPTS_IN_A_ROW):
            if not self._accept():
                break

    def _accept(self) -> bool:
        try:
            # `accept` is this call, and then the making of a `socket.socket`.
            descriptor, peer = self._sock._accept()  # type: ignore[attr-defined]
        except OSError as error:
            if error.errno in _SHORTAGES:
                # The connection waits in the backlog, and would wake us without end.
                self._unwatch()
                self._retry = asyncio.get_running_loop().call_later(_RETRY_S, self._watch)
            return False
        sock = SocketType(self._family, socket.SOCK_STREAM, 0, descriptor)
        self._on_accepted(sock, Address(peer[0], peer[1]))
        return True

    def close(self) -> None:
        """Accept what waits in the backlog first: its clients think that they are connected."""
        for _ in range(BACKLOG):
            if self._retry or not self._accept():
                break
        if self._retry:
            self._retry.cancel()
        else:
            self._unwatch()
        self._sock.close()


async def bind(address: Address) -> list[socket.socket]:
    """Return a socket for each address of this machine that the host stands for."""
    found = await asyncio.get_running_loop().getaddrinfo(*address, type=socket.SOCK_STREAM)
    bound, failure = [], OSError()
    for family, _, _, _, place in dict.fromkeys(found):
        try:
            bound.append(socket.create_server(place, family=family))
        except OSError as error:
            # `localhost` also stands for `::1` where IPv6 is turned off.
            if error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT):
                raise
            failure = error
    if not bound:
        raise failure
    return bound
