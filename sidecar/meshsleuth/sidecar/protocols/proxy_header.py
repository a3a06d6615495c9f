"""The PROXY protocol's header, with which a load balancer names the client before any request."""

from meshsleuth.contracts.protocols.base import opens_with

_VERSION_1 = (b"PROXY TCP4 ", b"PROXY TCP6 ", b"PROXY UNKNOWN")
_VERSION_2 = b"\r\n\r\n\0\r\nQUIT\n"
_LONGEST_LINE = 107


def proxy_header_length(data: bytes) -> int | None:
    """Return 0 if these first bytes have no such header, or None if it is too soon to tell."""
    if not (is_header := opens_with(data, *_VERSION_1, _VERSION_2)):
        return None if is_header is None else 0
    if data.startswith(_VERSION_2):
        length = 16 + int.from_bytes(data[14:16])
        return length if len(data) >= length else None
    return data.find(b"\n", 0, _LONGEST_LINE) + 1 or (None if len(data) < _LONGEST_LINE else 0)
