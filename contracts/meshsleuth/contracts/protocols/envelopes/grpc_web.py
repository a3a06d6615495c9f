"""gRPC-Web, which has no trailers and so sends its status in the body's last frame."""

import base64
import binascii
import re
from typing import Final

TAIL_BYTES: Final = 16 * 1024
"""The end of a response that is kept. gRPC refuses trailers of half this size."""
_TRAILER_FRAME = re.compile(rb"\x80\0\0(?=(..))", re.DOTALL)
_STATUS = re.compile(rb"(?:\A|\n)grpc-status: *(\d{1,3})\b", re.IGNORECASE)
_BASE64_CHUNK = re.compile(rb"[^=]+=*")


def is_grpc_web(content_type: bytes) -> bool:
    return content_type.lower().startswith(b"application/grpc-web")


def status_in(tail: bytes, content_type: str) -> int | None:
    if content_type.startswith("application/grpc-web-text"):
        # Each chunk is padded by itself, and the tail may start in the middle of one.
        try:
            tail = b"".join(map(base64.b64decode, _BASE64_CHUNK.findall(tail[len(tail) % 4 :])))
        except binascii.Error:
            return None
    for frame in _TRAILER_FRAME.finditer(tail):
        start = frame.end() + 2
        is_last = start + int.from_bytes(frame[1]) == len(tail)
        if is_last and (found := _STATUS.search(tail[start:])):
            return int(found[1])
    return None
