"""List the TCP sockets of our network namespace, through the kernel's sock_diag interface.

`/proc/net/tcp6` would not say whether a server on `::` takes IPv4 too.
"""

import errno
import socket
import struct
import sys
from collections.abc import Collection
from typing import Final, NamedTuple

from meshsleuth.common.addresses import Address
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.interception.kernel import conntrack, netlink

ESTABLISHED: Final = 1
SYN_SENT: Final = 2
SYN_RECEIVED: Final = 3
LISTENING: Final = 10
UNFINISHED: Final = (ESTABLISHED, SYN_SENT, SYN_RECEIVED, 4, 5, 8, 9, 11)
"""All but TIME_WAIT, CLOSE and LISTEN."""

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_ANY_COOKIE = b"\xff" * 8
_INET_DIAG_SKV6ONLY = 11
_REQUEST = struct.Struct("=BB2xI48x")
_ENTRY = struct.Struct("!BB2xHH16s16s32x")
_RECEIVE_QUEUE = struct.Struct("=56xI")
_IPV4_MAPPED = bytes(10) + b"\xff\xff"


class TcpSocket(NamedTuple):
    state: int
    local: Address
    remote: Address
    ipv6_only: bool = False
    unaccepted: int = 0
    """Of a listener: the connections that wait for `accept`."""


def tcp_sockets(*states: int) -> list[TcpSocket]:
    wanted = sum(1 << state for state in states)
    with netlink.connect(_NETLINK_SOCK_DIAG) as kernel:
        families = (socket.AF_INET, socket.AF_INET6)
        return [_parse(entry) for family in families for entry in _dump(kernel, family, wanted)]


def unaccepted_in(listeners: Collection[TcpSocket]) -> int | None:
    return sum(listener.unaccepted for listener in listeners) if listeners else None


def _dump(kernel: socket.socket, family: int, states: int) -> list[bytes]:
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, states)
    try:
        return netlink.ask(kernel, _SOCK_DIAG_BY_FAMILY, netlink.DUMP, request)
    except FileNotFoundError:
        raise OSError(errno.ENOENT, "no tcp_diag module") from None


def _parse(entry: bytes) -> TcpSocket:
    family, state, local_port, remote_port, local, remote = _ENTRY.unpack_from(entry)
    attributes = netlink.unpack(entry[_ENTRY.size :]) if state == LISTENING else {}
    return TcpSocket(
        state,
        Address(_host(family, local), local_port),
        Address(_host(family, remote), remote_port),
        attributes.get(_INET_DIAG_SKV6ONLY) == b"\x01",
        _RECEIVE_QUEUE.unpack_from(entry)[0] if state == LISTENING else 0,
    )


def _host(family: int, packed: bytes) -> str:
    if family == socket.AF_INET:
        return socket.inet_ntoa(packed[:4])
    if packed.startswith(_IPV4_MAPPED):
        return socket.inet_ntoa(packed[-4:])
    return socket.inet_ntop(socket.AF_INET6, packed)


class SocketFinder:
    """Looks up single sockets, which costs far less than a listing."""

    def __init__(self) -> None:
        self._kernel = netlink.connect(_NETLINK_SOCK_DIAG)

    def inode_of(self, local: Address, remote: Address) -> int | None:
        """Return zero for a connection that is yet to be accepted, and None if there is none."""
        family = socket.AF_INET6 if ":" in local.host else socket.AF_INET
        hosts = [socket.inet_pton(family, end.host) for end in (local, remote)]
        ends = struct.pack("!HH16s16s4x", local.port, remote.port, *hosts) + _ANY_COOKIE
        request = _REQUEST.pack(family, socket.IPPROTO_TCP, 0)[: -len(ends)] + ends
        try:
            entry = netlink.ask(self._kernel, _SOCK_DIAG_BY_FAMILY, 0, request)[0][: _ENTRY.size]
        except OSError:
            return None
        # With no such connection, the kernel gives the socket that listens there.
        return None if entry[1] == LISTENING else int.from_bytes(entry[-4:], sys.byteorder)

    def of_service(self, route: Route) -> int | None:
        """Find the service's own end of a connection that we carry."""
        if route.inbound and not route.source:
            return 0  # Its request has begun, but we are still connecting to the service.
        ours = (route.source, route.upstream) if route.inbound else (route.listener, route.client)
        if not (ours[0] and ours[1]):
            return None
        if route.peer and (theirs := conntrack.other_socket((ours[0], ours[1]))):
            return self.inode_of(*theirs)
        # With no NAT, or in a kernel that does not say what NAT has done.
        if not route.inbound:
            return self.inode_of(ours[1], route.upstream if route.peer else ours[0])
        local = route.upstream if route.peer else Address(ours[0].host, route.upstream.port)
        return self.inode_of(local, Address(route.peer or ours[0].host, ours[0].port))
