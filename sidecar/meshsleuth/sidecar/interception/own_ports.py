"""Open the ports to which the rules redirect."""

import errno
import socket
from contextlib import ExitStack
from typing import Final

from meshsleuth.common.errors import UserError
from meshsleuth.sidecar.proxy.listener import BACKLOG

OWN_PORTS: Final = range(61337, 61437)
"""Above those that Linux hands out by itself, so the service gets the ports that it would."""
_IP_FREEBIND = 15


def listen_on_free_port(*hosts: str) -> list[socket.socket]:
    """Return a socket for each host, all on one port. IPv6 is left out if the kernel lacks it."""
    for port in OWN_PORTS:
        with ExitStack() as opened:
            try:
                sockets = [opened.enter_context(s) for host in hosts if (s := _listen(host, port))]
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                opened.pop_all()
                return sockets
    first, last = OWN_PORTS[0], OWN_PORTS[-1]
    raise UserError(f"A sidecar needs three ports from {first} to {last}. Free some.")


def _listen(host: str, port: int) -> socket.socket | None:
    try:
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EAFNOSUPPORT:
            return None
        raise
    with ExitStack() as opened:
        opened.enter_context(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # In a container that is only just starting, even loopback has no address yet.
        sock.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)
        if sock.family == socket.AF_INET6:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
        sock.bind((host, port))
        sock.listen(BACKLOG)
        opened.pop_all()
    return sock
