"""HOST:PORT addresses."""

import errno
import ipaddress
import os
import re
import socket
from typing import NamedTuple, Self

from meshsleuth.common.errors import UserError


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        host, _, port = text.strip().rpartition(":")
        if not (_is_host(host) and re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise ValueError(
                f"{text!r} is not HOST:PORT. Write it like 127.0.0.1:8080, with a port up to 65535"
            )
        return cls(host.removeprefix("[").removesuffix("]"), int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def _is_host(text: str) -> bool:
    if ":" not in text:
        return re.fullmatch(r"[^\s/\[\]]+", text) is not None
    try:
        ipaddress.IPv6Address(text[1:-1] if text[0] + text[-1] == "[]" else text)
    except ValueError:
        return False
    return True


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def cannot_listen(address: Address, error: OSError) -> UserError:
    if error.errno == errno.EADDRINUSE:
        return UserError(
            f"Cannot listen on {address}: the port is in use. "
            "Stop the program that holds it, or choose another port."
        )
    cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
    return UserError(f"Cannot listen on {address}: {cause}. Choose an address of this machine.")


def is_free(address: Address) -> bool:
    try:
        socket.create_server(address).close()
    except OSError:
        return False
    return True
