"""HTTP/2 frames and header blocks, as far as a proxy that passes them on needs them."""

import struct
from collections.abc import Iterator
from typing import Final, NamedTuple

import hpack
from hpack.hpack import encode_integer

from meshsleuth.sidecar.calls.messages import Headers
from meshsleuth.sidecar.protocols.http1.framing import MalformedError

PREFACE: Final = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

DATA, HEADERS, _, RST_STREAM, SETTINGS, PUSH_PROMISE, PING, GOAWAY, WINDOW_UPDATE = range(9)
CONTINUATION: Final = 9
END_STREAM, END_HEADERS, PADDED, PRIORITY = 0x1, 0x4, 0x8, 0x20
NO_ERROR, INTERNAL_ERROR, REFUSED_STREAM, CANCEL = 0, 2, 7, 8

MAX_BLOCK_BYTES: Final = 2**20
_SMALLEST_FRAME_LIMIT = 2**14
_EMPTY_TABLE = b"\x20"


class Frame(NamedTuple):
    """For a header block, `raw` includes the CONTINUATION frames."""

    kind: int
    flags: int
    stream: int
    raw: bytes

    @property
    def content(self) -> bytes:
        """The first frame's payload, without padding."""
        end = 9 + int.from_bytes(self.raw[:3])
        if self.flags & PADDED and self.kind in (DATA, HEADERS, PUSH_PROMISE) and end > 9:
            return self.raw[10 : end - self.raw[9]]
        return self.raw[9:end]


def make_frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


GRACEFUL_GOAWAY: Final = make_frame(GOAWAY, 0, 0, struct.pack(">II", 2**31 - 1, NO_ERROR))
"""It names the highest stream that there can be, so those under way all go on."""


def reset_frame(stream: int, code: int) -> Frame:
    return Frame(RST_STREAM, 0, stream, make_frame(RST_STREAM, 0, stream, code.to_bytes(4)))


def window_bytes(frame: Frame) -> int:
    """Return how much of the flow-control window a frame takes."""
    return len(frame.raw) - 9 if frame.kind == DATA else 0


def credit(length: int) -> bytes:
    """Give back the connection's credit for data that its receiver will never see."""
    return make_frame(WINDOW_UPDATE, 0, 0, length.to_bytes(4)) if length else b""


class FrameReader:
    def __init__(self) -> None:
        self.held = bytearray()
        """What has not been handed out as a whole frame."""

    def read(self, data: bytes) -> Iterator[Frame]:
        held = self.held
        held += data
        while len(held) >= 9:
            kind, flags = held[3], held[4]
            end = 9 + int.from_bytes(held[:3])
            if kind in (HEADERS, PUSH_PROMISE) and not flags & END_HEADERS:
                end = self._end_of_block(end)
            if end > len(held):
                return
            stream = int.from_bytes(held[5:9]) & 0x7FFFFFFF
            yield Frame(kind, flags, stream, bytes(held[:end]))
            # Only now, so that a frame which proves malformed is still here to be passed on.
            del held[:end]

    def _end_of_block(self, end: int) -> int:
        while end + 9 <= len(self.held):
            if self.held[end + 3] != CONTINUATION or end > MAX_BLOCK_BYTES:
                raise MalformedError
            is_last = self.held[end + 4] & END_HEADERS
            end += 9 + int.from_bytes(self.held[end : end + 3])
            if is_last:
                return end
        return end + 9


def is_greeting(data: bytes) -> bool:
    """Whether these are whole frames of the kinds that a server sends before the client speaks."""
    reader = FrameReader()
    if data[3:4] not in (b"\x04", b"\x06", b"\x08"):
        return False
    try:
        frames = list(reader.read(data))
    except MalformedError:
        return False
    expected = all(f.stream == 0 and f.kind in (SETTINGS, PING, WINDOW_UPDATE) for f in frames)
    return expected and not reader.held


def literal(name: bytes, value: bytes) -> bytes:
    """Encode a header so that it leaves the receiver's compression table as it is."""
    return b"".join(
        (b"\x10", encode_integer(len(name), 7), name, encode_integer(len(value), 7), value)
    )


class Block(NamedTuple):
    prefix: bytes
    """A priority, or a promised stream."""
    encoded: bytes
    headers: Headers


class HeaderCodec:
    """The header blocks of one direction.

    A block depends on all the blocks before it, so it can be passed on as it is only while none
    has been dropped, added or put off. From then on, each is written out in full.
    """

    def __init__(self) -> None:
        self.in_step = True
        self._decoder = hpack.Decoder(max_header_list_size=MAX_BLOCK_BYTES)
        # The two ends agree on a table size between themselves.
        self._decoder.max_allowed_table_size = 16 * MAX_BLOCK_BYTES

    def decode(self, frame: Frame) -> Block:
        content = frame.content
        skip = 4 if frame.kind == PUSH_PROMISE else 5 if frame.flags & PRIORITY else 0
        encoded = content[skip:]
        if not frame.flags & END_HEADERS:
            rest = frame.raw[9 + int.from_bytes(frame.raw[:3]) :]
            encoded += b"".join(more.content for more in FrameReader().read(rest))
        try:
            decoded = self._decoder.decode(encoded, raw=True)
        except hpack.HPACKError:
            raise MalformedError from None
        return Block(content[:skip], encoded, [(bytes(n), bytes(v)) for n, v in decoded])

    def encode(self, frame: Frame, block: Block, *, changed: bool = False) -> bytes:
        if self.in_step and not changed:
            return frame.raw
        encoded = block.encoded if self.in_step else _spelled_out(block.headers)
        return frames_of(frame.kind, frame.flags, frame.stream, block.prefix + encoded)


def _spelled_out(headers: Headers) -> bytes:
    return _EMPTY_TABLE + b"".join(literal(name, value) for name, value in headers)


def frames_of(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    """Cut a header block into frames that every receiver accepts."""
    frames = []
    flags &= END_STREAM | PRIORITY
    for start in range(0, len(payload) or 1, _SMALLEST_FRAME_LIMIT):
        end = start + _SMALLEST_FRAME_LIMIT
        last = END_HEADERS if end >= len(payload) else 0
        frames.append(make_frame(kind, flags | last, stream, payload[start:end]))
        kind, flags = CONTINUATION, 0
    return b"".join(frames)
