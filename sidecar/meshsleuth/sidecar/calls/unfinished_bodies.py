"""Tell a response that has stalled from a stream that is quiet.

Both have sent their head, and then pause. A stream shows itself by its type, or by what it has
sent so far. Any other response owes its client the rest.
"""

import re

from meshsleuth.sidecar.calls.response_times import ResponseTimes

STALLED_AFTER_S = 0.2
"""A client that leaves sooner after the last bytes did not want the rest."""
_SEPARATE_PIECES_S = 0.05
"""Above Linux's delayed ACK of 40 ms, so that the pause is the application's own."""
_STREAM_TYPE = re.compile(
    rb"text/event-stream|multipart/|audio/|video/|application/(?:grpc|connect\+|vnd\.docker\.)"
    rb"|.*(?:ndjson|jsonl|json-seq|stream\+json|json-stream|eventstream|stream=)",
    re.IGNORECASE,
)
_DOCUMENT_TYPE = re.compile(rb"[^;]*[/+](?:json|xml|html)\s*(?:;|$)", re.IGNORECASE)


class UnfinishedBody:
    def __init__(self, content_type: bytes, *, has_length: bool, now: float) -> None:
        self._content_type = content_type
        self._has_length = has_length
        self.heard_at = now
        self._last_byte = b""
        self._came_in_pieces = False
        self.client_sets_pace = False
        """HTTP/2's flow control may be what holds the rest back."""

    def note(self, last_byte: bytes, now: float) -> None:
        """Take in a packet, with the last byte of the body so far, if there is one."""
        self._came_in_pieces |= bool(self._last_byte) and now - self.heard_at > _SEPARATE_PIECES_S
        self._last_byte, self.heard_at = last_byte or self._last_byte, now

    @property
    def has_begun(self) -> bool:
        return bool(self._last_byte)

    def is_stream(self, times: ResponseTimes) -> bool:
        if self.client_sets_pace:
            return True
        if self._has_length:
            return False
        if _STREAM_TYPE.match(self._content_type):
            return True
        if self.has_begun and not _DOCUMENT_TYPE.match(self._content_type):
            return True
        if times.usually_ends:
            return False
        # A watch on Kubernetes or Docker calls itself JSON, and sends an object on each line.
        return times.streams > 0 or self._came_in_pieces or self._last_byte == b"\n"
