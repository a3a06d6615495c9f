"""Read and change the kernel's table of tracked TCP connections, which holds what NAT has done."""

import socket
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from meshsleuth.common.addresses import Address
from meshsleuth.sidecar.interception.kernel import netlink
from meshsleuth.sidecar.interception.kernel.netlink import NESTED, pack, unpack

_NETLINK_NETFILTER = 12
_NEW, _GET, _DELETE = 0x100, 0x101, 0x102
_FAMILY = struct.Struct("=B3x")
_ORIGINAL, _REPLY, _STATUS, _PROTOCOL_INFO, _TIMEOUT, _ID = 1, 2, 3, 4, 7, 12
_HOSTS, _PORTS = 1, 2
_PROTOCOL, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3
_SOURCE_HOST = {socket.AF_INET: 1, socket.AF_INET6: 3}
_TCP, _STATE = 1, 1
_ESTABLISHED, _TIME_WAIT, _CLOSE = 3, 7, 8
_ANSWERED_ASSURED_CONFIRMED = 0b1110
_ESTABLISHED_TIMEOUT_S = 5 * 86400
"""The kernel's own default."""

type Ends = tuple[Address, Address]
"""A socket's own address, and its peer's."""


class Entry(NamedTuple):
    client: Ends
    server: Ends
    is_closed: bool
    id: bytes
    """It differs from that of a later connection between the same ends."""

    @property
    def has_nat(self) -> bool:
        return self.client != self.server[::-1]


def other_socket(ours: Ends) -> Ends | None:
    """Say how the other end of a redirected connection sees it.

    NAT keeps a client's port unless another connection has it already. Since all of a container's
    connections are redirected to one port of ours, that happens to a few in a hundred under load.
    """
    with netlink.connect(_NETLINK_NETFILTER) as kernel, suppress(OSError):
        # The kernel finds a connection by either of its two directions.
        (answer,) = netlink.ask(kernel, _GET, 0, _request(ours, {}))
        if entry := _entry_in(answer):
            return next((ends for ends in (entry.client, entry.server) if ends != ours), None)
    return None


def entries() -> Iterator[Entry]:
    with netlink.connect(_NETLINK_NETFILTER) as kernel:
        answers = netlink.ask(kernel, _GET, netlink.DUMP, _FAMILY.pack(socket.AF_UNSPEC))
    yield from filter(None, map(_entry_in, answers))


def delete(entries: Iterable[Entry]) -> None:
    with netlink.connect(_NETLINK_NETFILTER) as kernel:
        for entry in entries:
            request = _request(entry.client, {_ID: entry.id})
            with suppress(FileNotFoundError):
                netlink.ask(kernel, _DELETE, netlink.ACKNOWLEDGE, request)


def track(clients: Iterable[Ends]) -> None:
    """Enter established connections as they are, unless the kernel tracks them already."""
    state = {
        _STATUS: _ANSWERED_ASSURED_CONFIRMED.to_bytes(4),
        _TIMEOUT: _ESTABLISHED_TIMEOUT_S.to_bytes(4),
        _PROTOCOL_INFO | NESTED: pack({_TCP | NESTED: pack({_STATE: bytes([_ESTABLISHED])})}),
    }
    with netlink.connect(_NETLINK_NETFILTER) as kernel:
        for client, server in clients:
            request = _request(
                (client, server), {_REPLY | NESTED: _packed((server, client))} | state
            )
            with suppress(FileExistsError):
                netlink.ask(kernel, _NEW, netlink.CREATE_NEW | netlink.ACKNOWLEDGE, request)


def _entry_in(answer: bytes) -> Entry | None:
    """None if it is not of TCP."""
    attributes = unpack(answer[_FAMILY.size :])
    if not (tcp := unpack(attributes.get(_PROTOCOL_INFO, b"")).get(_TCP)):
        return None
    client, server = (_ends_in(answer[0], attributes[way]) for way in (_ORIGINAL, _REPLY))
    return Entry(client, server, unpack(tcp)[_STATE][0] in (_TIME_WAIT, _CLOSE), attributes[_ID])


def _request(original: Ends, more: dict[int, bytes]) -> bytes:
    return _FAMILY.pack(_family_of(original)) + pack({_ORIGINAL | NESTED: _packed(original)} | more)


def _family_of(ends: Ends) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in ends[0].host else socket.AF_INET


def _packed(ends: Ends) -> bytes:
    family = _family_of(ends)
    first = _SOURCE_HOST[family]
    hosts = {first + at: socket.inet_pton(family, end.host) for at, end in enumerate(ends)}
    ports = {_SOURCE_PORT + at: end.port.to_bytes(2) for at, end in enumerate(ends)}
    ports[_PROTOCOL] = bytes([socket.IPPROTO_TCP])
    return pack({_HOSTS | NESTED: pack(hosts), _PORTS | NESTED: pack(ports)})


def _ends_in(family: int, packed: bytes) -> Ends:
    found = unpack(packed)
    hosts, ports = unpack(found[_HOSTS]), unpack(found[_PORTS])
    first = _SOURCE_HOST[socket.AddressFamily(family)]
    source, destination = (
        Address(socket.inet_ntop(family, hosts[first + at]), int.from_bytes(ports[port]))
        for at, port in enumerate((_SOURCE_PORT, _DESTINATION_PORT))
    )
    return source, destination
