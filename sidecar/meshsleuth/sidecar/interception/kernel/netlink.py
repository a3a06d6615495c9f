"""The framing that the kernel's netlink interfaces share."""

import os
import socket
import struct
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Final

DUMP: Final = 0x300
ACKNOWLEDGE: Final = 0x4
CREATE_NEW: Final = 0x600
NESTED: Final = 0x8000

_REQUEST, _ERROR, _DONE = 1, 2, 3
_HEADER = struct.Struct("=IHH8x")
_ATTRIBUTE = struct.Struct("=HH")


def connect(protocol: int) -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)


def ask(kernel: socket.socket, kind: int, flags: int, body: bytes) -> list[bytes]:
    """Return the body of each answer, or raise OSError. A change needs `ACKNOWLEDGE`."""
    kernel.send(_HEADER.pack(_HEADER.size + len(body), kind, _REQUEST | flags) + body)
    # Only a dump has a message that ends it.
    return list(islice(_answers(kernel), None if flags == DUMP else 1))


def _answers(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        messages, at = kernel.recv(2**15), 0
        while at < len(messages):
            length, kind, _ = _HEADER.unpack_from(messages, at)
            body = messages[at + _HEADER.size : at + length]
            if kind in (_ERROR, _DONE):
                # It holds an error number, negated, or 0.
                if code := -struct.unpack_from("=i", body)[0]:
                    raise OSError(code, os.strerror(code))
                return
            yield body
            at += length + -length % 4


def pack(attributes: Mapping[int, bytes]) -> bytes:
    return b"".join(
        _ATTRIBUTE.pack(_ATTRIBUTE.size + len(value), kind) + value + bytes(-len(value) % 4)
        for kind, value in attributes.items()
    )


def unpack(packed: bytes) -> dict[int, bytes]:
    found, at = {}, 0
    while at < len(packed):
        length, kind = _ATTRIBUTE.unpack_from(packed, at)
        found[kind & ~NESTED] = packed[at + _ATTRIBUTE.size : at + length]
        at += length + -length % 4
    return found
