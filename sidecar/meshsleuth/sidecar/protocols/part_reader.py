"""Cut one direction of a connection into the parts that its decoder finds, however packets fall."""

import logging
from collections.abc import Callable, Iterator
from typing import NamedTuple

from meshsleuth.contracts.protocols.base import RequestPart, ResponsePart, UndecodableError

logger = logging.getLogger(__name__)

MAX_UNDECIDED_BYTES = 64 * 1024
"""How much a decoder may need to see before it names the next part. One read of a socket."""


class Chunk[Part](NamedTuple):
    data: bytes
    """The bytes to pass on now. No byte is in two chunks."""
    part: Part | None = None
    """None for bytes that the decoder has not understood, or not yet."""
    starts_part: bool = False
    ends_part: bool = False
    is_intact: bool = False
    """No byte of its part was passed on before, so a fault can still keep the part back."""


class PartReader[Part: (RequestPart, ResponsePart)]:
    def __init__(self, read: Callable[[bytes, int], Part | None]) -> None:
        self._read: Callable[[bytes, int], Part | None] = read
        self._part: Part | None = None
        self._left = 0
        """The bytes of the current part that have yet to come."""
        self._undecided = b""
        self._passed_on = 0
        """How many of the undecided bytes have been passed on already."""
        self.has_failed = False

    def feed(self, packet: bytes, *, hold_back: bool = False) -> Iterator[Chunk[Part]]:
        """Undecided bytes are passed on at once, unless `hold_back` keeps them for a fault."""
        data, passed_on = self._undecided + packet, self._passed_on
        self._undecided, self._passed_on, start = b"", 0, 0
        while start < len(data):
            if starts_part := not self._left:
                if (part := self._next_part(data, start)) is None:
                    break
                self._part, self._left = part, part.length
            end = min(len(data), start + self._left)
            self._left -= end - start
            piece = data[max(start, passed_on) : end]
            yield Chunk(piece, self._part, starts_part, not self._left, start >= passed_on)
            start = end
        if start < len(data):
            self._undecided, self._passed_on = data[start:], max(0, passed_on - start)
            self.has_failed |= len(self._undecided) > MAX_UNDECIDED_BYTES
            if self.has_failed or not hold_back:
                yield Chunk(self.take_held_back())

    def take_held_back(self) -> bytes:
        held, self._passed_on = self._undecided[self._passed_on :], len(self._undecided)
        return held

    def _next_part(self, data: bytes, start: int) -> Part | None:
        try:
            part = self._read(data, start)
            if part is None or part.length > 0:
                return part
        except UndecodableError:
            pass
        except Exception:
            logger.exception("A bug in meshsleuth stopped a decoder. Its traffic flows unread.")
        self.has_failed = True
        return None
