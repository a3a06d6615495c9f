"""Cut one direction of a connection into the parts that its decoder finds, however packets fall."""

import logging
from collections.abc import Callable, Iterator

import msgspec

from meshsleuth.contracts.protocols.base import MAX_UNDECIDED_BYTES, Decoder, UndecodableError
from meshsleuth.contracts.protocols.parts import Part

logger = logging.getLogger(__name__)


class Chunk(msgspec.Struct, gc=False):
    data: bytes
    """The bytes to pass on now. No byte is in two chunks."""
    part: Part | None = None
    """None for bytes that the decoder has not understood, or not yet."""
    starts_part: bool = False
    is_last: bool = False
    """Its exchange's request, or response, ends here."""
    is_intact: bool = False
    """No byte of its part was passed on before, so a fault can still keep the part back."""


class PartReader:
    has_stopped = False
    """From then on, all bytes pass unread."""
    _part: Part | None = None
    _left = 0
    """The bytes of the current part that have yet to come."""
    _undecided = b""
    _passed_on = 0
    """How many of the undecided bytes have been passed on already."""

    def __init__(self, decoder: Decoder, read: Callable[[bytes, int], Part | None]) -> None:
        self._decoder = decoder
        self._read: Callable[[bytes, int], Part | None] = read

    def feed(self, packet: bytes, hold_back: bool = False) -> Iterator[Chunk]:
        """Undecided bytes are passed on at once, unless a fault or the decoder holds them back."""
        data, passed_on = self._undecided + packet, self._passed_on
        self._undecided, self._passed_on, start, size = b"", 0, 0, len(data)
        while start < size and not self.has_stopped:
            part = self._part
            if starts_part := not self._left:
                part = self._part = self._next_part(data, start)
                self._left = part.length if part else 0
            if part is None:
                break
            end = min(size, start + self._left)
            self._left -= end - start
            if part.replacement is None:
                piece = data[max(start, passed_on) : end]
            else:
                piece = part.replacement if starts_part else b""
            yield Chunk(
                piece, part, starts_part, part.is_last and not self._left, start >= passed_on
            )
            start = end
        if start < size:
            self._undecided, self._passed_on = data[start:], max(0, passed_on - start)
            self.has_stopped |= len(self._undecided) > MAX_UNDECIDED_BYTES
            if self.has_stopped or not (hold_back or self._decoder.holds_back):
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
        self.has_stopped = True
        return None
