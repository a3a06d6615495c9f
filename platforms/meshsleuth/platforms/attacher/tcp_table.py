"""Read from /proc where a container listens. Only a sidecar can ask from inside its network."""

import ipaddress
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from meshsleuth.common.addresses import Address

_LISTENING = "0A"
_IN_USE = re.compile(r"TCP6?: inuse (\d+)")


def socket_counts(pid: int) -> dict[str, int]:
    """Count the sockets of each table. Listing one walks a hash table of the whole machine."""
    counts = {}
    for table, summary in (("tcp", "sockstat"), ("tcp6", "sockstat6")):
        # The process may have ended, and the kernel may lack IPv6.
        with suppress(OSError):
            found = _IN_USE.search(Path(f"/proc/{pid}/net/{summary}").read_text())
            counts[table] = int(found[1]) if found else 1
    return counts


def listeners(pid: int) -> Iterator[Address]:
    for table in (table for table, count in socket_counts(pid).items() if count):
        with suppress(OSError), Path(f"/proc/{pid}/net/{table}").open() as lines:
            next(lines)
            for line in lines:
                _, local, _, state, _ = line.split(maxsplit=4)
                if state != _LISTENING:
                    break  # Listeners come first, and the rest may be tens of thousands.
                yield _address(local)


def _address(text: str) -> Address:
    host, _, port = text.partition(":")
    words = [int(host[at : at + 8], 16) for at in range(0, len(host), 8)]
    address = ipaddress.ip_address(struct.pack(f"={len(words)}I", *words))
    return Address(str(getattr(address, "ipv4_mapped", None) or address), int(port, 16))
