"""The system calls on a proxied socket, apart from reading and writing.

Sockets here are of `socket.SocketType`, since making a `socket.socket` costs several times more.
"""

import asyncio
import errno
import fcntl
import os
import socket
import struct
import sys
import termios
from contextlib import suppress
from functools import lru_cache
from socket import IPPROTO_TCP, SOL_SOCKET, SocketType

from meshsleuth.common.addresses import Address

_KEEP_ALIVE_S = 60
_SMALL_BUFFER_BYTES = 32 * 1024
_LARGE_BUFFER_BYTES = 3 * 2**20
"""Linux doubles it, which gives its own usual upper limit."""
_ETHERNET_SEGMENT_BYTES = 1460
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)
_SIOCOUTQNSD = 0x894B
_SO_RCVBUFFORCE = 33
_TCP_NOTSENT_LOWAT = 25
"""A Python that was built against old kernel headers, as conda-forge's is, lacks this name."""


@lru_cache(maxsize=256)
def family_of(host: str) -> int | None:
    """Return None for a name, which has to be looked up."""
    for family in (socket.AF_INET, socket.AF_INET6):
        with suppress(OSError):
            socket.inet_pton(family, host)
            return family
    return None


def start_connecting(family: int, address: Address, mark: int, *, local: bool) -> SocketType:
    sock = SocketType(family, socket.SOCK_STREAM)
    try:
        sock.setblocking(False)
        if mark:
            sock.setsockopt(SOL_SOCKET, socket.SO_MARK, mark)
        if local:
            receive_little(sock)
        send_at_once(sock)
        if (code := sock.connect_ex(address)) not in (0, errno.EINPROGRESS):
            raise OSError(code, os.strerror(code))
    except OSError:
        sock.close()
        raise
    return sock


async def connect_by_name(address: Address) -> SocketType:
    """Try each of the name's addresses in turn."""
    loop = asyncio.get_running_loop()
    failure = OSError()
    for family, kind, _, _, found in await loop.getaddrinfo(*address, type=socket.SOCK_STREAM):
        try:
            with socket.socket(family, kind) as sock:
                sock.setblocking(False)
                send_at_once(sock)
                await loop.sock_connect(sock, found)
                return sock.dup()
        except OSError as error:
            failure = error
    raise failure


def is_connected(sock: SocketType) -> bool:
    try:
        sock.getpeername()
    except OSError:
        return False
    return True


def send_at_once(sock: SocketType) -> None:
    """The sender has already chosen how to group its bytes."""
    sock.setsockopt(IPPROTO_TCP, socket.TCP_NODELAY, 1)


def keep_alive(sock: SocketType) -> None:
    """The application's own keep-alive probes end at us, and firewalls forget a silent link."""
    sock.setsockopt(SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    sock.setsockopt(IPPROTO_TCP, socket.TCP_KEEPIDLE, _KEEP_ALIVE_S)


def receive_little(sock: SocketType) -> None:
    """Make the container's writes wait for the network, and not pile up on their way to us.

    What has not left when the container exits is lost once its interface is removed. Most of
    that would be in the writer's own buffer, which Linux sizes by the segments that we say we
    take. Call this before the handshake: on a listener, or before connecting.
    """
    sock.setsockopt(IPPROTO_TCP, socket.TCP_MAXSEG, _ETHERNET_SEGMENT_BYTES)
    sock.setsockopt(SOL_SOCKET, socket.SO_RCVBUF, _SMALL_BUFFER_BYTES)


def receive_much(sock: SocketType) -> None:
    """Let the kernel take another container's bytes at once, even while we are busy.

    Here they are safe if that container exits. Linux would grant this much only after a while,
    and only to a quick reader. Under a rootless engine we may not ask.
    """
    with suppress(PermissionError):
        sock.setsockopt(SOL_SOCKET, _SO_RCVBUFFORCE, _LARGE_BUFFER_BYTES)


def queue_little(sock: SocketType) -> None:
    """Hold little on the way out. Bytes in flight are not limited, so a long link stays fast."""
    sock.setsockopt(IPPROTO_TCP, _TCP_NOTSENT_LOWAT, _SMALL_BUFFER_BYTES)


def unsent_bytes(sock: SocketType) -> int:
    """Return what the kernel has yet to send. Only Linux says, and only there does it matter."""
    count = _count(sock, _SIOCOUTQNSD)
    return count if count and is_connected(sock) else 0


def unread_bytes(sock: SocketType) -> int:
    return _count(sock, termios.FIONREAD)


def _count(sock: SocketType, request: int) -> int:
    try:
        return int.from_bytes(fcntl.ioctl(sock.fileno(), request, b"\0\0\0\0"), sys.byteorder)
    except OSError:
        return 0


def reset_on_close(sock: SocketType) -> None:
    with suppress(OSError):
        sock.setsockopt(SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
