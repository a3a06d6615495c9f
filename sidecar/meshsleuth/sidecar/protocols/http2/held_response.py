"""Hold back, pace, cut or rewrite the frames of one HTTP/2 response for a fault."""

import math
from collections import deque
from collections.abc import Iterator

from meshsleuth.contracts.faults.actions import Cut, Hold, LoseReply, Pace, Rewrite
from meshsleuth.sidecar.calls.messages import Message, content_of
from meshsleuth.sidecar.faults.effects import HOLD_POLL_S, FaultEffects
from meshsleuth.sidecar.protocols.http2 import frames as h2
from meshsleuth.sidecar.protocols.http2.frames import Block, Frame

MAX_REPLACED_BYTES = 2**14
"""One frame's worth. Holding more could exhaust the window, and the rest would never come."""
_REWRITE_TIMEOUT_S = 1.0
_REPLACE_POLL_S = 0.002

type Piece = tuple[Frame, Block | None]


class HeldResponse:
    """The frames that a fault has not let through yet."""

    def __init__(self, effects: FaultEffects, now: float) -> None:
        self._effects = effects
        self._pieces: deque[Piece] = deque()
        self._began = now
        self._not_before = now + effects.delay_s
        self._to_keep: int | None = None
        self.held_bytes = 0
        self.cut_bytes: int | None = None
        """Once the stream is truncated: the data that the client will never see."""

    def add(self, frame: Frame, block: Block | None, now: float) -> None:
        change = self._effects.response_change(now)
        if isinstance(change, Pace) and frame.kind == h2.DATA and frame.content:
            *first, last = (piece for _, piece in change.pieces(frame.content))
            # Padding counts against the window, so a padded frame must stay as it is.
            if not frame.flags & h2.PADDED:
                self._pieces += [_data(frame, piece, 0) for piece in first]
                frame, block = _data(frame, last, frame.flags)
                self.held_bytes += sum(9 + len(piece) for piece in first)
        self._pieces.append((frame, block))
        self.held_bytes += len(frame.raw)

    def release(self, now: float) -> Iterator[Piece]:
        """Yield the frames that are due. With `math.inf`, that is all of them."""
        while self._pieces and now >= self._not_before:
            change = self._effects.response_change(now)
            if isinstance(change, Hold):
                self._not_before = now + HOLD_POLL_S
            elif change and _is_interim(self._pieces[0][1]):
                yield self._take()
            elif isinstance(change, Rewrite):
                if not self._replace(change, now):
                    return
            elif isinstance(change, LoseReply):
                frame, _ = self._take()
                # A gRPC server may send its headers before it has done the work.
                if frame.kind != h2.HEADERS or frame.flags & h2.END_STREAM:
                    yield from self._end_early(frame, b"")
            elif isinstance(change, Cut):
                yield from self._truncate(change, self._take())
            else:
                frame, block = self._take()
                if change and frame.kind == h2.DATA:
                    self._not_before = now + len(frame.content) / change.bytes_per_s
                yield frame, block

    @property
    def due(self) -> float:
        """When to ask again."""
        return self._not_before if self._pieces else math.inf

    def _take(self) -> Piece:
        self.held_bytes -= len(self._pieces[0][0].raw)
        return self._pieces.popleft()

    def _truncate(self, cut: Cut, piece: Piece) -> Iterator[Piece]:
        frame = piece[0]
        content = frame.content if frame.kind == h2.DATA else b""
        if content and self._to_keep is None:
            self._to_keep = cut.bytes_to_keep(len(content))
        is_bodiless = self._to_keep is None and frame.flags & h2.END_STREAM
        if len(content) <= (self._to_keep or 0) and not is_bodiless:
            self._to_keep = self._to_keep and self._to_keep - len(content)
            yield piece
            return
        yield from self._end_early(frame, content[: self._to_keep])

    def _end_early(self, frame: Frame, kept: bytes) -> Iterator[Piece]:
        self._effects.end_change(hit=True)
        rest = sum(h2.window_bytes(later) for later, _ in self._pieces)
        self.cut_bytes = h2.window_bytes(frame) + rest - len(kept)
        self._pieces.clear()
        self.held_bytes = 0
        if kept:
            yield _data(frame, kept, 0)
        yield h2.reset_frame(frame.stream, h2.INTERNAL_ERROR), None

    def _replace(self, rewrite: Rewrite, now: float) -> bool:
        """Return whether the frames may go, changed or not."""
        (head, block), last = self._pieces[0], self._pieces[-1][0]
        is_whole = last.kind == h2.DATA and last.flags & h2.END_STREAM
        may_grow = not last.flags & h2.END_STREAM and last.kind != h2.RST_STREAM
        is_young = now < self._began + _REWRITE_TIMEOUT_S
        if may_grow and is_young and self.held_bytes < MAX_REPLACED_BYTES:
            self._not_before = now + _REPLACE_POLL_S
            return False
        response = Message(keep_body=True, limit=MAX_REPLACED_BYTES)
        response.headers, response.complete = block.headers if block else [], bool(is_whole)
        for frame, _ in self._pieces:
            response.add(frame.content if frame.kind == h2.DATA else b"")
        content, hit = content_of(response), False
        if block and content and (body := rewrite.change(content)):
            # Never shorter, or the server would wait for credit that the client does not owe.
            body = body.ljust(sum(h2.window_bytes(frame) for frame, _ in self._pieces))
            if len(body) <= MAX_REPLACED_BYTES:
                dropped = (b"content-length", b"content-encoding")
                kept = [header for header in block.headers if header[0] not in dropped]
                self._pieces = deque([(head, block._replace(headers=kept))])
                self._pieces.append(_data(last, body, h2.END_STREAM))
                self.held_bytes = sum(len(frame.raw) for frame, _ in self._pieces)
                hit = True
        self._effects.end_change(hit=hit)
        return True


def _is_interim(block: Block | None) -> bool:
    return block is not None and dict(block.headers).get(b":status", b"").startswith(b"1")


def _data(like: Frame, payload: bytes, flags: int) -> Piece:
    raw = h2.make_frame(h2.DATA, flags, like.stream, payload)
    return Frame(h2.DATA, flags, like.stream, raw), None
