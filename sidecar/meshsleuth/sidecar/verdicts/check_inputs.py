"""What a check sees as `request`, `response` and `state`."""

import io
import sys
import zlib
from typing import Any
from urllib.parse import parse_qsl

import brotli
import msgspec

from meshsleuth.contracts.naming import path_of, path_parameters
from meshsleuth.sidecar.calls.open_call import Message, OpenCall

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

type View = dict[str, Any]


class CannotRunError(Exception):
    """A check lacks what it needs. It counts as skipped, not as passed."""


def request_view(call: OpenCall, message: Message) -> View:
    return {
        "method": call.method,
        "path": path_of(call.target),
        "params": path_parameters(call.operation, call.target),
        "query": dict(parse_qsl(call.target.partition("?")[2], keep_blank_values=True)),
        **message_view(message),
    }


def message_view(message: Message) -> View:
    """Give the headers, and the body unless it was too long, unfinished or undecodable."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in message.headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    view: View = {"headers": headers}
    if (content := content_of(message)) is not None:
        view["body"] = _parse(content)
    return view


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


def _parse(content: bytes) -> Any:
    try:
        return msgspec.json.decode(content) if content else None
    except (ValueError, msgspec.DecodeError, RecursionError):
        return content.decode(errors="replace")
