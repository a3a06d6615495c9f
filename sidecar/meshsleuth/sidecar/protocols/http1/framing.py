"""Find where HTTP/1.x messages begin and end, without changing a byte of them.

httptools (llhttp, in its strict mode) decides whether a head is valid. It does not say where in
a packet a message ends, so lengths and chunks are followed here. Whatever could be read in two
ways is `MalformedError`, and the connection is then relayed unread.
"""

import re
from collections.abc import Mapping

import httptools

from meshsleuth.contracts.protocols.http import IDEMPOTENCY_HEADERS
from meshsleuth.sidecar.calls.messages import Headers, Message
from meshsleuth.sidecar.linking.trace_headers import ID_HEADERS

MAX_HEAD_BYTES = 256 * 1024
_MAX_CHUNK_LINE_BYTES = 16 * 1024
_END_OF_HEAD = b"\r\n\r\n"

REQUEST_LINE = re.compile(rb"([A-Z_-]+) ([^ \r\n]+) HTTP/1\.([01])\r\n")
STATUS_LINE = re.compile(rb"HTTP/1\.[01] (\d{3})")
_CHUNK_SIZE = re.compile(rb"([0-9A-Fa-f]{1,15})(?:[ \t]*;[^\r\n]*)?\r\n")
_NAMES = (
    *(b"content-length", b"transfer-encoding", b"content-type", b"expect", b"connection"),
    *(b"upgrade", b"host", b"user-agent", b"content-encoding", b"prefer", b"x-amz-target"),
    *IDEMPOTENCY_HEADERS,
)
_FIELD = re.compile(rb"\n(%b):[ \t]*([^\r]*)" % b"|".join(_NAMES + ID_HEADERS), re.IGNORECASE)


class MalformedError(Exception):
    pass


class HeadReader:
    """Collect one head after another from a stream."""

    def __init__(self, *, requests: bool, limit: int = MAX_HEAD_BYTES) -> None:
        self._make_parser = (
            httptools.HttpRequestParser if requests else httptools.HttpResponseParser
        )
        self._first_line = REQUEST_LINE if requests else STATUS_LINE
        self._limit = limit
        self._parser: httptools.HttpRequestParser | httptools.HttpResponseParser | None = None
        self.held = bytearray()
        """The start of an unfinished head, without the packet that proved it malformed."""

    def read(self, data: bytes, start: int) -> tuple[bytes, re.Match[bytes], int] | None:
        """Return the head, its first line, and where it ends in `data`, or None if it goes on."""
        held = self.held
        if held:
            seam = bytes(held[-3:])
            found = (seam + data[start:]).find(_END_OF_HEAD)
            end = start + found + 4 - len(seam)
        else:
            found = data.find(_END_OF_HEAD, start)
            end = found + 4
        piece = data[start:end] if found >= 0 else data[start:]
        if len(held) + len(piece) > self._limit:
            raise MalformedError
        # A new parser for each head needs no telling about HEAD requests or ignored upgrades.
        parser = self._parser or self._make_parser(None)
        try:
            parser.feed_data(piece)
        except httptools.HttpParserUpgrade:
            pass
        except httptools.HttpParserError:
            raise MalformedError from None
        head = bytes(held) + piece if held and (found >= 0 or b"\n" not in held) else piece
        if found < 0:
            if b"\n" in piece and b"\n" not in held and not self._first_line.match(head):
                raise MalformedError
            self._parser = parser
            held += piece
            return None
        if not (line := self._first_line.match(head)):
            raise MalformedError
        self._parser = None
        held.clear()
        return head, line, end


class WholeMessages:
    """Read a packet that holds exactly one message, of a stated length, as most packets do.

    After such a message the parser is ready for the next, whichever connection that is on.
    """

    def __init__(self, *, requests: bool) -> None:
        self._make_parser = (
            httptools.HttpRequestParser if requests else httptools.HttpResponseParser
        )
        self._parser = self._make_parser(None)
        self._unstated_length = b"0" if requests else b""

    def read(self, data: bytes) -> tuple[dict[bytes, bytes], int] | None:
        """Return its fields and where its body starts, or None for any other packet."""
        end = data.find(_END_OF_HEAD, 0, MAX_HEAD_BYTES) + 4
        if end < 4:
            return None
        fields = fields_of(data[:end])
        length = fields.get(b"content-length", self._unstated_length)
        if length != b"%d" % (len(data) - end) or b"transfer-encoding" in fields:
            return None
        # A parser that has read a connection's last message refuses another, so try a new one too.
        for _ in range(2):
            try:
                self._parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                self._parser = self._make_parser(None)
            else:
                return fields, end
        return None


def fields_of(head: bytes) -> dict[bytes, bytes]:
    """Return the few headers that the sidecar acts on, by their lower-case names."""
    return {name.lower(): value.rstrip() for name, value in _FIELD.findall(head)}


def all_headers(head: bytes) -> Headers:
    lines = (line.partition(b":") for line in head.split(b"\r\n")[1:-2])
    return [(name, value.strip()) for name, _, value in lines]


def without_header(head: bytes, name: bytes) -> bytes:
    return re.sub(rb"(?i)\r\n%b:[^\r]*" % name, b"", head)


class Body:
    """A body that ends with its connection."""

    done = False
    length = 0
    """As far as it is known."""
    last_byte = b""

    def read(self, data: bytes, start: int, sink: Message | None) -> int:
        """Take this body's part of `data`, and return where that ends."""
        if sink:
            sink.add(data[start:])
        self.length += len(data) - start
        self.last_byte = data[max(start, len(data) - 1) :] or self.last_byte
        return len(data)


class SizedBody(Body):
    def __init__(self, length: int) -> None:
        self._left = self.length = length
        self.done = not length

    def read(self, data: bytes, start: int, sink: Message | None) -> int:
        end = min(len(data), start + self._left)
        if sink:
            sink.add(data[start:end])
        self._left -= end - start
        self.done = not self._left
        return end


class ChunkedBody(Body):
    def __init__(self) -> None:
        self._chunk = NO_BODY
        self._line = b""
        self._on_line = self._size_line

    def read(self, data: bytes, start: int, sink: Message | None) -> int:
        while start < len(data) and not self.done:
            if not self._chunk.done:
                start = self._chunk.read(data, start, sink)
                self.last_byte = data[start - 1 : start]
                continue
            end = data.find(b"\n", start) + 1 or len(data)
            self._line += data[start:end]
            start = end
            if len(self._line) > _MAX_CHUNK_LINE_BYTES:
                raise MalformedError
            if self._line.endswith(b"\n"):
                line, self._line = self._line, b""
                self._on_line(line)
        return start

    def _size_line(self, line: bytes) -> None:
        if not (match := _CHUNK_SIZE.fullmatch(line)):
            raise MalformedError
        self._chunk = SizedBody(int(match[1], 16))
        self.length += self._chunk.length
        self._on_line = self._trailer_line if self._chunk.done else self._end_of_chunk

    def _end_of_chunk(self, line: bytes) -> None:
        if line != b"\r\n":
            raise MalformedError
        self._on_line = self._size_line

    def _trailer_line(self, line: bytes) -> None:
        if not line.endswith(b"\r\n"):
            raise MalformedError
        self.done = line == b"\r\n"


NO_BODY = SizedBody(0)


def stated_body(fields: Mapping[bytes, bytes]) -> Body | None:
    """Return the body that the headers announce, or None if they announce none."""
    if (coding := fields.get(b"transfer-encoding")) is not None:
        if coding.lower().rpartition(b",")[2].strip() != b"chunked" or b"content-length" in fields:
            raise MalformedError
        return ChunkedBody()
    if (length := fields.get(b"content-length")) is not None:
        if not (length.isdigit() and len(length) < 20):
            raise MalformedError
        return SizedBody(int(length))
    return None


def response_body(method: str, status: int, fields: Mapping[bytes, bytes]) -> Body:
    if method == "HEAD" or status in (101, 204, 304):
        return NO_BODY
    return stated_body(fields) or Body()


def is_event_stream(fields: Mapping[bytes, bytes]) -> bool:
    return fields.get(b"content-type", b"").lower().startswith(b"text/event-stream")
