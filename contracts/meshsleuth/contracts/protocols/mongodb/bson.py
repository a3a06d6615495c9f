"""As much BSON as naming a command and reading its error takes.

A library would decode a whole document. Here only its first bytes are at hand, and its values
must stay unread.
"""

import struct
from typing import NamedTuple

from meshsleuth.contracts.protocols.base import UndecodableError

_DOUBLE, _STRING, _DOCUMENT, _ARRAY, _INT32, _REGEX = 1, 2, 3, 4, 0x10, 0x0B
_FIXED_BYTES = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, 16: 4, 17: 8, 18: 8, 19: 16, 127: 0, 255: 0}
_BEYOND_ITS_LENGTH = {2: 4, 3: 0, 4: 0, 5: 5, 12: 16, 13: 4, 14: 4, 15: 0}


class Element(NamedTuple):
    kind: int
    value: bytes
    """As it is encoded. It is cut short if the document is."""

    @property
    def text(self) -> str:
        return self.value[4:].partition(b"\0")[0].decode(errors="replace") * (self.kind == _STRING)

    @property
    def number(self) -> float:
        if self.kind == _DOUBLE and len(self.value) == 8:
            return float(struct.unpack("<d", self.value)[0])
        return int.from_bytes(self.value[:8], "little", signed=True)

    @property
    def members(self) -> "dict[bytes, Element]":
        return elements_of(self.value) if self.kind in (_DOCUMENT, _ARRAY) else {}


def elements_of(document: bytes) -> dict[bytes, Element]:
    """Return the top-level elements that start within these bytes, in order."""
    found = {}
    at, end = 4, min(len(document), int.from_bytes(document[:4], "little"))
    while at < end and (kind := document[at]) and (value_at := document.find(0, at + 1) + 1):
        if kind in _FIXED_BYTES:
            size = _FIXED_BYTES[kind]
        elif kind in _BEYOND_ITS_LENGTH:
            stated = int.from_bytes(document[value_at : value_at + 4], "little")
            size = stated + _BEYOND_ITS_LENGTH[kind] if value_at + 4 <= end else end
        elif kind == _REGEX:
            size = sum(len(text) + 1 for text in document[value_at:].split(b"\0", 2)[:2])
        else:
            raise UndecodableError
        found[document[at + 1 : value_at - 1]] = Element(kind, document[value_at : value_at + size])
        at = value_at + size
    return found


type Value = Element | str | int | float | list[str]


def encode(document: dict[bytes, Value]) -> bytes:
    elements = ((name, _element(value)) for name, value in document.items())
    body = b"".join(bytes([kind]) + name + b"\0" + value for name, (kind, value) in elements)
    return (len(body) + 5).to_bytes(4, "little") + body + b"\0"


def _element(value: Value) -> Element:
    match value:
        case Element():
            return value
        case str():
            return Element(_STRING, struct.pack("<i", len(value) + 1) + value.encode() + b"\0")
        case int():
            return Element(_INT32, struct.pack("<i", value))
        case float():
            return Element(_DOUBLE, struct.pack("<d", value))
        case list():
            return Element(_ARRAY, encode({b"%d" % n: item for n, item in enumerate(value)}))
