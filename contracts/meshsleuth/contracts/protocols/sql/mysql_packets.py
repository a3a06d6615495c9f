"""The layout of those MySQL packets that the decoder looks into or makes."""

from typing import Final

from meshsleuth.contracts.protocols.base import UndecodableError

MAX_PAYLOAD: Final = 2**24 - 1
"""A payload of this length goes on in the next packet."""

# Capabilities.
COMPRESSION: Final = 1 << 5 | 1 << 26
PROTOCOL_41: Final = 1 << 9
SSL: Final = 1 << 11
DEPRECATE_EOF: Final = 1 << 24
QUERY_ATTRIBUTES: Final = 1 << 27

# A session's status.
IN_TRANSACTION: Final = 1
MORE_RESULTS: Final = 8
CURSOR_EXISTS: Final = 0x40
NO_BACKSLASH_ESCAPES: Final = 0x200

_EXECUTE_HEADER = 10
_PARAMETER_COUNT_AVAILABLE = 8
_VALUE_BYTES = {1: 1, 2: 2, 3: 4, 4: 4, 5: 8, 6: 0, 8: 8, 9: 4, 13: 2}
"""By type. A value of any other type starts with its length."""


def packet(sequence: int, payload: bytes) -> bytes:
    return (len(payload) | sequence % 256 << 24).to_bytes(4, "little") + payload


def number(payload: bytes, at: int, size: int) -> int:
    if at + size > len(payload):
        raise UndecodableError
    return int.from_bytes(payload[at : at + size], "little")


def length_encoded(payload: bytes, at: int) -> tuple[int, int]:
    """Return the number, and where it ends."""
    first = number(payload, at, 1)
    size = {0xFC: 2, 0xFD: 3, 0xFE: 8}.get(first, 0)
    return number(payload, at + 1, size) if size else first, at + 1 + size


def status_of_ok(payload: bytes) -> int:
    return number(payload, length_encoded(payload, length_encoded(payload, 1)[1])[1], 2)


def capabilities_at(greeting: bytes) -> int:
    """Return where their lower half is. The upper half starts five bytes later."""
    return greeting.find(0) + 14


def after_attributes(query: bytes) -> int:
    """Return where the text of a COM_QUERY starts, on a connection with query attributes."""
    count, at = length_encoded(query, 1)
    at = length_encoded(query, at)[1]
    if not count:
        return at
    nulls, at = number(query, at, (count + 7) // 8), at + (count + 7) // 8 + 1
    types = []
    for _ in range(count):
        types.append(number(query, at, 1))
        at = sum(length_encoded(query, at + 2))
    for index, kind in enumerate(types):
        if not nulls >> index & 1:
            at = at + _VALUE_BYTES[kind] if kind in _VALUE_BYTES else sum(length_encoded(query, at))
    return at


def types_in(execute: bytes, parameters: int, *, has_attributes: bool) -> slice:
    """Return where a COM_STMT_EXECUTE has its parameters' types, with the flag before them.

    A client sends the types only once. Later the flag is 0, and the slice holds nothing else.
    """
    at = _EXECUTE_HEADER
    if has_attributes and (parameters or number(execute, 5, 1) & _PARAMETER_COUNT_AVAILABLE):
        parameters, at = length_encoded(execute, at)
    flag_at = at + (parameters + 7) // 8
    end = flag_at + 1
    for _ in range(parameters if number(execute, flag_at, 1) else 0):
        end = sum(length_encoded(execute, end + 2)) if has_attributes else end + 2
    return slice(flag_at, end)
