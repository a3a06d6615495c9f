"""The headers and the body of a request or a response, for those who ask to read them."""

import io
import sys
import zlib

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

MAX_BODY_BYTES = 2**20

type Headers = list[tuple[bytes, bytes]]


class Message:
    """It is dropped as soon as its call has been judged."""

    __slots__ = ("body", "complete", "headers", "limit", "may_name_call", "wants_headers")

    def __init__(self, keep_body: bool, limit: int = MAX_BODY_BYTES) -> None:
        self.limit = limit
        self.headers: Headers = []
        self.body: bytearray | None = bytearray() if keep_body else None
        self.complete = self.may_name_call = False
        self.wants_headers = True

    def add(self, piece: bytes) -> None:
        if self.body is not None:
            self.body += piece
            if len(self.body) > self.limit:
                self.body = None


class Tail(Message):
    """It keeps the last bytes of a body, up to its limit."""

    __slots__ = ()

    def add(self, piece: bytes) -> None:
        self.body = ((self.body or bytearray()) + piece)[-self.limit :]


def header_of(message: Message, name: bytes) -> str:
    values = (value for key, value in message.headers if key.lower() == name)
    return next(values, b"").decode("latin-1").lower()


def content_of(message: Message) -> bytes | None:
    if not message.complete or message.body is None:
        return None
    return decompress(bytes(message.body), header_of(message, b"content-encoding"), message.limit)


def decompress(content: bytes, encoding: str, most_bytes: int) -> bytes | None:
    if not content or encoding in ("", "identity"):
        return content
    limit = most_bytes + 1
    try:
        if encoding in ("gzip", "x-gzip", "deflate"):
            content = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32).decompress(content, limit)
        elif encoding == "br":
            content = brotli.Decompressor().process(content, output_buffer_limit=limit)
        elif encoding == "zstd":
            content = zstd.ZstdFile(io.BytesIO(content)).read(limit)
        else:
            return None
    except (zlib.error, brotli.error, zstd.ZstdError, EOFError):
        return None
    return content if len(content) < limit else None
