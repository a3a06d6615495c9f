"""Ask the kernel's connection tracking how the other end of a redirected connection sees it.

NAT keeps a client's port unless another connection has it already. Since all of a container's
connections are redirected to one port of ours, that happens to a few in a hundred under load.
"""

import socket
import struct

from meshsleuth.common.addresses import Address

_NETLINK_NETFILTER, _REQUEST = 12, 1
_NEW, _GET = 0x100, 0x101
_HEADER = struct.Struct("=IHH8xB3x")
_ATTRIBUTE = struct.Struct("=HH")
_NESTED = 0x8000
_ORIGINAL, _REPLY = 1, 2
_HOSTS, _PORTS = 1, 2
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3

type Ends = tuple[Address, Address]
"""A socket's own address, and its peer's."""


def other_socket(ours: Ends) -> Ends | None:
    family = socket.AF_INET6 if ":" in ours[0].host else socket.AF_INET
    source_host = 3 if family == socket.AF_INET6 else 1
    hosts = {source_host + at: socket.inet_pton(family, end.host) for at, end in enumerate(ours)}
    ports = {_SOURCE_PORT + at: end.port.to_bytes(2) for at, end in enumerate(ours)}
    ports[_PROTOCOL] = bytes([socket.IPPROTO_TCP])
    wanted = _pack({_HOSTS | _NESTED: _pack(hosts), _PORTS | _NESTED: _pack(ports)})
    # The kernel finds a connection by either of its two directions.
    body = _pack({_ORIGINAL | _NESTED: wanted})
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as kernel:
        kernel.send(_HEADER.pack(_HEADER.size + len(body), _GET, _REQUEST, family) + body)
        answer = kernel.recv(4096, socket.MSG_DONTWAIT)
    if _HEADER.unpack_from(answer)[1] != _NEW:
        return None
    for direction in (_ORIGINAL, _REPLY):
        found = _unpack(_unpack(answer[_HEADER.size :])[direction])
        hosts, ports = _unpack(found[_HOSTS]), _unpack(found[_PORTS])
        local, remote = (
            Address(socket.inet_ntop(family, hosts[source_host + at]), int.from_bytes(ports[port]))
            for at, port in enumerate((_SOURCE_PORT, _DESTINATION_PORT))
        )
        if (local, remote) != ours:
            return local, remote
    return None


def _pack(attributes: dict[int, bytes]) -> bytes:
    return b"".join(
        _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in attributes.items()
    )


def _unpack(packed: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(packed):
        length, kind = _ATTRIBUTE.unpack_from(packed, at)
        found[kind & ~_NESTED] = packed[at + _ATTRIBUTE.size : at + length]
        at += length + -length % 4
    return found
