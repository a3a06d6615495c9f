"""The addresses of our network namespace. A new container gets them after its sidecar started."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from ipaddress import IPv4Network
from typing import NamedTuple

import psutil

_ADDRESS_CHANGES = 0x10 | 0x100
"""RTMGRP_IPV4_IFADDR and RTMGRP_IPV6_IFADDR."""


class Interfaces(NamedTuple):
    addresses: list[str]
    """Those at which other containers can call, so neither loopback nor link-local."""
    ipv4_networks: set[IPv4Network]


def read_interfaces() -> Interfaces:
    found = Interfaces([], set())
    for entry in (one for interface in psutil.net_if_addrs().values() for one in interface):
        if entry.family in (socket.AF_INET, socket.AF_INET6):
            address = ipaddress.ip_address(entry.address)
            if address.is_loopback or (address.version == 6 and address.is_link_local):
                continue
            found.addresses.append(entry.address)
            if address.version == 4:
                found.ipv4_networks.add(IPv4Network(f"{address}/{entry.netmask}", strict=False))
    return found


class AddressChanges:
    """Calls back whenever an address is added or removed."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
        self._kernel = socket.socket(socket.AF_NETLINK, kind, socket.NETLINK_ROUTE)
        self._kernel.bind((0, _ADDRESS_CHANGES))
        self._on_change = on_change
        asyncio.get_running_loop().add_reader(self._kernel, self._take)

    def _take(self) -> None:
        with suppress(OSError):
            while self._kernel.recv(2**12):
                pass
        self._on_change()

    def close(self) -> None:
        asyncio.get_running_loop().remove_reader(self._kernel)
        self._kernel.close()
