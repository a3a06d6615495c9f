"""Read a network namespace's TCP sockets from /proc."""

import ipaddress
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from meshsleuth.contracts.addresses import Address

ESTABLISHED: Final = 1
SYN_SENT: Final = 2
SYN_RECEIVED: Final = 3
LISTENING: Final = 10


class TcpSocket(NamedTuple):
    state: int
    local: Address
    remote: Address


def tcp_sockets(pid: int | str, states: tuple[int, ...]) -> Iterator[TcpSocket]:
    for table in ("tcp", "tcp6"):
        # The process may have ended, and the kernel may lack IPv6.
        with suppress(OSError), Path(f"/proc/{pid}/net/{table}").open() as lines:
            next(lines)
            for line in lines:
                _, local, remote, code, _ = line.split(maxsplit=4)
                if (state := int(code, 16)) in states:
                    yield TcpSocket(state, _address(local), _address(remote))
                elif states == (LISTENING,):
                    break  # Listeners come first, and the rest may be tens of thousands.


def _address(text: str) -> Address:
    host, _, port = text.partition(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return Address(str(getattr(address, "ipv4_mapped", None) or address), int(port, 16))
