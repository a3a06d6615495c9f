"""See the connects that a cluster refuses because their Service has no endpoint.

Such a connect never meets the sidecar, which would make it succeed. The node answers it with an
ICMP error that quotes the packet, and a raw socket gets a copy of that.
"""

import socket
from collections.abc import Iterator
from contextlib import suppress

_MOST_AT_ONCE = 256
_KEPT_BYTES = 160
_ICMP_HEADER_BYTES = 8
_UNREACHABLE_V4, _UNREACHABLE_V6 = b"\x03", b"\x01"
_TCP = bytes([socket.IPPROTO_TCP])


def open_icmp_sockets() -> list[socket.socket]:
    """This needs NET_RAW. Leave out those that are not to be had."""
    opened = []
    for family, protocol in (
        (socket.AF_INET, socket.IPPROTO_ICMP),
        (socket.AF_INET6, socket.IPPROTO_ICMPV6),
    ):
        with suppress(OSError):
            opened.append(socket.socket(family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, protocol))
    return opened


def refused_addresses(sock: socket.socket) -> Iterator[str]:
    for _ in range(_MOST_AT_ONCE):
        try:
            packet = sock.recv(_KEPT_BYTES)
        except OSError:
            return
        if address := refused_in(packet, sock.family):
            yield address


def refused_in(packet: bytes, family: int) -> str | None:
    """The kernel gives an IPv4 packet with its IP header, and an IPv6 packet without."""
    message = packet[(packet[0] & 0x0F) * 4 :] if family == socket.AF_INET else packet
    kind, quoted = message[:1], message[_ICMP_HEADER_BYTES:]
    if family == socket.AF_INET:
        is_refusal, address = (kind, quoted[9:10]) == (_UNREACHABLE_V4, _TCP), quoted[16:20]
    else:
        is_refusal, address = (kind, quoted[6:7]) == (_UNREACHABLE_V6, _TCP), quoted[24:40]
    with suppress(ValueError):  # The quote is cut short.
        return socket.inet_ntop(family, address) if is_refusal else None
    return None
