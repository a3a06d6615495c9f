"""See the DNS lookups of a network namespace, without being in their way.

A raw socket gets a copy of each UDP packet that arrives. A filter in the kernel lets through only
DNS answers, and the questions to Docker's resolver. Packets are neither changed nor delayed.
"""

import ctypes
import socket
import struct
from collections.abc import Iterator
from typing import Literal, NamedTuple

_SO_ATTACH_FILTER, _SO_LOCK_FILTER = 26, 44
_DNS_PORT = 53
_DOCKERS_RESOLVER = socket.inet_aton("127.0.0.11")
_UDP_HEADER_BYTES = 8
_KEPT_BYTES = 60 + _UDP_HEADER_BYTES + 12 + 255 + 4
"""The longest IP header, UDP's, DNS's, and the longest question."""
_FILTER = (
    (0x20, 0, 0, 16),  # Load the destination address.
    (0x15, 3, 0, int.from_bytes(_DOCKERS_RESOLVER)),  # NAT has changed such a question's port.
    (0xB1, 0, 0, 0),  # Skip the IP header.
    (0x48, 0, 0, 0),  # Load the source port.
    (0x15, 0, 1, _DNS_PORT),
    (0x06, 0, 0, _KEPT_BYTES),  # Pass.
    (0x06, 0, 0, 0),  # Drop.
)
"""Classic BPF: the instruction, how many to skip if true and if false, and the operand."""
_MOST_AT_ONCE = 256
"""A flood of packets must not keep the sidecar from forwarding."""

_HEADER = struct.Struct("!2xHHH4x")
_IS_ANSWER, _OPCODE, _IS_TRUNCATED, _ERROR_CODE = 0x8000, 0x7800, 0x0200, 0x000F
_TYPE_A, _TYPE_AAAA = b"\0\x01", b"\0\x1c"
_LONGEST_LABEL = 63


class DnsEvent(NamedTuple):
    name: str
    kind: Literal["asked", "failed", "resolved", "resolved_ipv6"]


def open_dns_socket() -> socket.socket | None:
    """This needs NET_RAW. Return None where it is not to be had."""
    try:
        sock = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP)
    except OSError:
        return None
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *one) for one in _FILTER))
    try:
        where = struct.pack("HP", len(_FILTER), ctypes.addressof(program))
        sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
        # Its holder parses traffic, so it must not be able to widen the filter.
        sock.setsockopt(socket.SOL_SOCKET, _SO_LOCK_FILTER, 1)
    except OSError:
        sock.close()
        return None
    sock.setblocking(False)
    return sock


def read_events(sock: socket.socket) -> Iterator[DnsEvent]:
    for _ in range(_MOST_AT_ONCE):
        try:
            packet = sock.recv(_KEPT_BYTES)
        except OSError:
            return
        if event := event_in(packet[(packet[0] & 0x0F) * 4 + _UDP_HEADER_BYTES :]):
            yield event


def event_in(message: bytes) -> DnsEvent | None:
    """Only a lookup of an IPv4 address can fail: those of other types do so in normal use."""
    if len(message) < _HEADER.size:
        return None
    flags, questions, answers = _HEADER.unpack_from(message)
    if flags & _OPCODE or questions != 1:
        return None
    labels, at = [], _HEADER.size
    while at < len(message) and 0 < message[at] <= _LONGEST_LABEL:
        labels.append(message[at + 1 : (at := at + 1 + message[at])])
    record_type = message[at + 1 : at + 3]
    if not labels or record_type not in (_TYPE_A, _TYPE_AAAA) or message[at]:
        return None
    name = b".".join(labels).decode("latin-1")
    # An answer that is too long for UDP may come with no record, and is then fetched over TCP.
    is_found = not flags & _ERROR_CODE and (answers or flags & _IS_TRUNCATED)
    if record_type == _TYPE_AAAA:
        return DnsEvent(name, "resolved_ipv6") if flags & _IS_ANSWER and is_found else None
    if not flags & _IS_ANSWER:
        return DnsEvent(name, "asked")
    return DnsEvent(name, "resolved" if is_found else "failed")
