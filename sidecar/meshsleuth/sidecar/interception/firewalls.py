"""Find out whether a container filters its own packets, as a VPN client or fail2ban does.

A filter comes after our redirect, so it would see our port and loopback in place of the real ones.
It would then block what it should allow, and allow what it should block.
"""

import ctypes
import os
import re
import socket
import struct
from contextlib import suppress
from functools import cache
from typing import Literal

from meshsleuth.sidecar.interception.kernel.nftables import Nftables, NftablesError
from meshsleuth.sidecar.interception.ruleset import TABLE

type Hook = Literal["input", "output"]

_TABLE = re.compile(r"^table (\w+ \S+) \{(.*?)^\}", re.MULTILINE | re.DOTALL)
_FILTER_CHAIN = re.compile(r"chain (\S+) \{\s*type filter hook (input|output) ")
_RULE = re.compile(r"policy \w+;\s*[^\s}]")

_LEGACY_TABLES = {socket.AF_INET: "ip_tables_names", socket.AF_INET6: "ip6_tables_names"}
_SO_GET_INFO = 64
_INFO = struct.Struct("32sI5I5I2I")
"""The table's name, its hooks, where each hook's rules start and end, and two sizes."""
_HOOK_NUMBERS: dict[Hook, int] = {"input": 1, "output": 3}
_libc = ctypes.CDLL(None)


def filtered_hooks(nftables: Nftables) -> set[Hook]:
    """Docker itself may leave empty chains, so only those with a rule count."""
    hooks: set[Hook] = set()
    with suppress(NftablesError):  # A chain went away while we read.
        for table, chains in _TABLE.findall(nftables.run("list chains")):
            for chain, hook in _FILTER_CHAIN.findall(chains) if table != TABLE else ():
                if _RULE.search(nftables.run(f"list chain {table} {chain}")):
                    hooks.add(hook)
    for family, names in open_legacy_table_lists().items():
        # Asking for a table that is not there would make it.
        if b"filter" in os.pread(names, 2**10, 0).split():
            hooks |= _legacy_hooks(family)
    return hooks


@cache
def open_legacy_table_lists() -> dict[socket.AddressFamily, int]:
    """Only root may open these, so a forked sidecar calls this before it gives up its rights."""
    opened = {}
    for family, name in _LEGACY_TABLES.items():
        with suppress(OSError):  # The kernel has no iptables-legacy.
            opened[family] = os.open(f"/proc/self/net/{name}", os.O_RDONLY)
    return opened


def _legacy_hooks(family: socket.AddressFamily) -> set[Hook]:
    info = ctypes.create_string_buffer(b"filter", _INFO.size)
    level = socket.IPPROTO_IP if family == socket.AF_INET else socket.IPPROTO_IPV6
    with socket.socket(family, socket.SOCK_DGRAM) as sock:
        size = ctypes.byref(ctypes.c_uint(_INFO.size))
        _libc.getsockopt(sock.fileno(), level, _SO_GET_INFO, info, size)
    fields = _INFO.unpack(info.raw)
    starts, ends = fields[2:7], fields[7:12]
    return {hook for hook, number in _HOOK_NUMBERS.items() if starts[number] != ends[number]}
