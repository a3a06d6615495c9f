"""Read a network namespace's TCP sockets from /proc."""

import ipaddress
import re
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
_IN_USE = re.compile(r"TCP6?: inuse (\d+)")


class TcpSocket(NamedTuple):
    state: int
    local: Address
    remote: Address


def socket_counts(pid: int | str) -> dict[str, int]:
    """Count the sockets of each table. Listing one walks a hash table of the whole machine."""
    counts = {}
    for table, summary in (("tcp", "sockstat"), ("tcp6", "sockstat6")):
        # The process may have ended, and the kernel may lack IPv6.
        with suppress(OSError):
            found = _IN_USE.search(Path(f"/proc/{pid}/net/{summary}").read_text())
            counts[table] = int(found[1]) if found else 1
    return counts


def tcp_sockets(pid: int | str, states: tuple[int, ...]) -> Iterator[TcpSocket]:
    for table in (table for table, count in socket_counts(pid).items() if count):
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
