"""Cut or rewrite one HTTP/1.x response for a fault.

This happens before the layer reads the response, so the oracle judges what the client gets.
"""

from typing import NamedTuple

from meshsleuth.contracts.faults.actions import Cut, Rewrite
from meshsleuth.sidecar.calls.messages import MAX_BODY_BYTES, Message, content_of
from meshsleuth.sidecar.protocols.http1 import framing
from meshsleuth.sidecar.protocols.http1.framing import Body, HeadReader, MalformedError, SizedBody

_FRAMING_HEADERS = (b"content-length", b"transfer-encoding", b"content-encoding", b"trailer")


class Rewritten(NamedTuple):
    data: bytes
    """To pass on now."""
    hit: bool | None = None
    """Whether the fault took effect, or None while that is open."""


class ResponseRewriter:
    def __init__(self, action: Cut | Rewrite, method: str) -> None:
        self.action = action
        self._method = method
        self._heads = HeadReader(requests=False)
        self._head = b""
        self._body: Body | None = None
        self._message = Message(keep_body=True)
        self._held = bytearray()
        self._to_keep: int | None = None

    def feed(self, data: bytes) -> Rewritten:
        self._held += data
        try:
            start = 0 if self._body else self._read_head(data)
            if self._body is None:
                return Rewritten(self._interim())
            end = self._body.read(data, start, self._message)
        except MalformedError:
            return self.give_up()
        if isinstance(self.action, Cut):
            return self._truncate(self.action, end - start, len(data) - end)
        if self._body.done:
            return self._replace(self.action, data[end:])
        return self.give_up() if len(self._held) > MAX_BODY_BYTES else Rewritten(b"")

    def server_closed(self) -> Rewritten:
        if type(self._body) is Body and isinstance(self.action, Rewrite):
            return self._replace(self.action, b"")
        return self.give_up()

    def give_up(self) -> Rewritten:
        return Rewritten(self._take(len(self._held)), hit=False)

    def _take(self, length: int) -> bytes:
        taken = bytes(self._held[:length])
        del self._held[:length]
        return taken

    def _interim(self) -> bytes:
        """A client may be waiting for `100 Continue`."""
        return self._take(len(self._held) - len(self._heads.held))

    def _read_head(self, data: bytes) -> int:
        position = 0
        while found := self._heads.read(data, position):
            self._head, line, position = found
            if (status := int(line[1])) == 101:
                raise MalformedError
            if status >= 200:
                fields = framing.fields_of(self._head)
                self._body = framing.response_body(self._method, status, fields)
                if isinstance(self.action, Rewrite) and framing.is_event_stream(fields):
                    raise MalformedError
                break
        return position

    def _truncate(self, cut: Cut, new_bytes: int, beyond: int) -> Rewritten:
        assert self._body
        if self._to_keep is None:
            if not (new_bytes or self._body.done):
                return Rewritten(self._take(len(self._held)))
            known = self._body.length if isinstance(self._body, SizedBody) else new_bytes
            if not known:
                # With no body, only the head can be cut short.
                return Rewritten(self._take(len(self._held) - beyond - len(self._head) // 2), True)
            self._to_keep = cut.bytes_to_keep(known)
        if new_bytes > self._to_keep:
            return Rewritten(self._take(len(self._held) - beyond - new_bytes + self._to_keep), True)
        self._to_keep -= new_bytes
        return Rewritten(self._take(len(self._held)), False if self._body.done else None)

    def _replace(self, rewrite: Rewrite, beyond: bytes) -> Rewritten:
        self._message.headers, self._message.complete = framing.all_headers(self._head), True
        content = content_of(self._message)
        if not content or (body := rewrite.change(content)) is None:
            return self.give_up()
        interim, head = self._take(self._held.find(self._head)), self._head
        for name in _FRAMING_HEADERS:
            head = framing.without_header(head, name)
        head = b"%bContent-Length: %d\r\n\r\n" % (head[:-2], len(body))
        return Rewritten(interim + head + body + beyond, hit=True)
