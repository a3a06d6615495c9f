"""One socket of a proxied connection: its bytes, its back-pressure, its close and its reset.

    connecting ──▶ open ──▶ closing ──▶ closed
         └───────────┴──▶ broken ─────────┘

While it connects, what we send waits here. While it closes, it sends what is left, since a reset,
or a close with unread bytes, makes the kernel discard that.
"""

import asyncio
import errno
import os
import threading
import time
from collections.abc import Callable
from socket import MSG_DONTWAIT, SHUT_WR, SO_ERROR, SOL_SOCKET, SocketType
from typing import Literal, Protocol

from mitmproxy.connection import Connection
from mitmproxy.proxy import events

from meshsleuth.sidecar.protocols.commands import ConnectionBroken
from meshsleuth.sidecar.proxy import sockets
from meshsleuth.sidecar.proxy.poller import READ, WRITE, Poller

_MAX_HELD_BYTES = 64 * 1024
_READS_IN_A_ROW = 16
"""So one busy connection yields to the others after 1 MiB."""
_FIRST_WINDOW_BYTES = 4096
"""TCP sends this much without waiting for the reader."""
_LINGER_POLL_S = 0.02
_LINGER_TIMEOUT_S = 5.0
"""How long a closing socket waits for a reader that takes nothing."""


class _ReadBuffer(threading.local):
    """One for each event loop. Two loops that shared one would pass on each other's bytes."""

    def __init__(self) -> None:
        self.view = memoryview(bytearray(_MAX_HELD_BYTES))


_read_buffer = _ReadBuffer()
"""Bounds one read, which is all that a stalled reader leaves with us."""


class Owner(Protocol):
    def deliver(self, event: events.Event) -> None: ...
    def heard_fin(self, endpoint: "Endpoint") -> None: ...
    def connect_failed(self, error: OSError) -> None: ...
    def wait_is_over(self, endpoint: "Endpoint") -> None:
        """The other end reads again after we had to wait for it, or it leaves instead."""

    def crashed(self) -> None: ...
    def released(self) -> None: ...


class Endpoint:
    # Defaults live on the class, so that a short connection sets only what differs.
    peer: "Endpoint"
    state: Literal["connecting", "open", "broken", "closing", "closed"] = "connecting"
    short_cut: Callable[[bytes], bytes | None] | None = None
    """Returns what the peer gets, or None to leave the packet to the layer's events."""
    finished = False
    """We have sent our FIN, or will after the bytes that wait."""
    heard_fin = congested = False
    heard_at = 0.0
    unsent = b""
    _sock: SocketType | None = None
    _held_bytes: int | None = None
    _watched = _written_bytes = 0
    _resets = False

    def __init__(self, poller: Poller, connection: Connection, owner: Owner) -> None:
        self._poller = poller
        self.connection = connection
        self._owner = owner

    def attach(self, sock: SocketType, *, connected: bool) -> None:
        if self._sock:
            self._sock.close()  # An attempt that was refused.
        self._sock, self.state = sock, "connecting"
        if connected:
            self.state = "open"
            if self.unsent or self.finished:
                self._flush()
        self.adjust_watch()

    def adjust_watch(self) -> None:
        if self.state == "open":
            paused = self.peer.congested or (self._held_bytes or 0) > _MAX_HELD_BYTES
            wanted = (0 if paused or self.heard_fin else READ) | (WRITE if self.unsent else 0)
        elif self.state == "closing":
            wanted = (0 if self.heard_fin else READ) | (WRITE if self.unsent else 0)
        else:
            wanted = WRITE if self.state == "connecting" else 0
        if wanted != self._watched and self._sock:
            self._poller.watch(self._sock.fileno(), self._watched, wanted, self.on_ready)
            self._watched = wanted

    def on_ready(self, ready: int) -> None:
        try:
            if ready & self._watched & WRITE:
                self._on_writable()
            if ready & self._watched & READ and self._read():
                for _ in range(_READS_IN_A_ROW):
                    if not (self._watched & READ and self._read()):
                        break
        except Exception:
            self._owner.crashed()

    def _on_writable(self) -> None:
        assert self._sock
        if self.state == "connecting":
            if code := self._sock.getsockopt(SOL_SOCKET, SO_ERROR):
                self._fail_to_connect(OSError(code, os.strerror(code)))
                return
            self.state = "open"
        self._flush()
        self.adjust_watch()

    def _fail_to_connect(self, error: OSError) -> None:
        self.state = "broken"
        self.adjust_watch()
        if error.errno in (errno.ECONNRESET, errno.EPIPE):
            self._report_break(error)  # It did connect, and the server was quicker than we.
        else:
            self._owner.connect_failed(error)

    def _read(self) -> bool:
        """Pass on one packet, and say whether more may be waiting."""
        assert self._sock
        try:
            size = self._sock.recv_into(_read_buffer.view, 0, MSG_DONTWAIT)
        except BlockingIOError:
            return False
        except OSError as error:
            self._break(error)
            return False
        if not size:
            self._hear_fin()
            self.adjust_watch()
        elif self.state == "open":
            self.heard_at = time.monotonic()
            data = _read_buffer.view[:size].tobytes()
            if self._held_bytes is not None:
                self._held_bytes += size
                self.adjust_watch()
            elif self.short_cut and (passed_on := self.short_cut(data)):
                self.peer.send(passed_on)
                return size == _MAX_HELD_BYTES
            self._owner.deliver(events.DataReceived(self.connection, data))
        return size == _MAX_HELD_BYTES

    def _hear_fin(self) -> None:
        self.heard_fin = True
        if self.state != "closing":
            self._end_wait()
            self._owner.heard_fin(self)

    def _break(self, error: OSError) -> None:
        self.unsent = b""
        if self.state == "closing":
            self._release()
            return
        self.state = "broken"
        self.adjust_watch()
        # A write can fail in the middle of the layer's work.
        asyncio.get_running_loop().call_soon(self._report_break, error)

    def _report_break(self, error: OSError) -> None:
        """A failed write must not cost what came before it, such as a 413 or a job's last bytes."""
        while self.state == "broken" and self._sock and not self.heard_fin:
            try:
                data = self._sock.recv(_MAX_HELD_BYTES, MSG_DONTWAIT)
            except OSError:
                break
            if data:
                self._owner.deliver(events.DataReceived(self.connection, data))
            elif error.errno == errno.EPIPE:
                self._hear_fin()  # It closed in order, and reset only what we sent after that.
            else:
                break
        if self.state == "broken":
            self._end_wait()
            self._owner.deliver(ConnectionBroken(self.connection, "connection reset"))

    def _end_wait(self) -> None:
        if self.congested:
            self._owner.wait_is_over(self)

    def hold(self, holding: bool) -> None:
        """While the layer waits, read on just far enough to notice a caller that gives up."""
        self._held_bytes = 0 if holding else None
        self.adjust_watch()

    def send(self, data: bytes) -> None:
        if self.finished or not data:
            return
        if self.state == "open":
            if self.unsent:
                self.unsent += data
            elif rest := self._write(data):
                self.unsent = rest
                self._congest()
        elif self.state == "connecting":
            self.unsent += data
            if len(self.unsent) > _MAX_HELD_BYTES:
                self._congest()

    def _write(self, data: bytes) -> bytes:
        """Return what the kernel has no room for."""
        assert self._sock
        try:
            size = self._sock.send(data, MSG_DONTWAIT)
        except BlockingIOError:
            return data
        except OSError as error:
            self._break(error)
            return b""
        self._written_bytes += size
        return data[size:]

    def _congest(self) -> None:
        self.congested = True
        self.adjust_watch()
        self.peer.adjust_watch()

    def _flush(self) -> None:
        if self.unsent:
            self.unsent = self._write(self.unsent)
        if self.state in ("broken", "closed"):
            return
        if self.finished and not self.unsent:
            self._send_fin()
        if self.state == "open" and self.congested != bool(self.unsent):
            self._end_wait()
            self.congested = not self.congested
            self.peer.adjust_watch()

    def finish(self) -> None:
        self.finished = True
        if self.state == "open" and not self.unsent:
            self._send_fin()

    def _send_fin(self) -> None:
        assert self._sock
        try:  # noqa: SIM105 (`suppress` costs a microsecond on a hot path)
            self._sock.shutdown(SHUT_WR)
        except OSError:
            pass  # It was reset, which the next read reports.

    def bytes_to_send(self) -> int:
        """Count ours and the kernel's."""
        return len(self.unsent) + (sockets.unsent_bytes(self._sock) if self._sock else 0)

    def has_unread_bytes(self) -> bool:
        return bool(self._watched & READ and self._sock and sockets.unread_bytes(self._sock))

    def close(self, *, reset: bool) -> None:
        """Close once the last bytes are out."""
        if self.state in ("closing", "closed"):
            return
        self._resets, self.short_cut = reset, None
        may_lag = reset or self.unsent or self._written_bytes > _FIRST_WINDOW_BYTES
        if self.state == "open" and may_lag and (left := self.bytes_to_send()):
            self.state = "closing"
            self.adjust_watch()
            self._linger(left, time.monotonic())
        else:
            self._release()

    def _linger(self, left_before: int, moved_at: float) -> None:
        if self.state != "closing":
            return
        left, now = self.bytes_to_send(), time.monotonic()
        moved_at = now if left < left_before else moved_at
        # After an orderly close the kernel goes on by itself, once it has all the bytes.
        may_give_up = self._resets or not self.unsent
        if not left or (may_give_up and now - moved_at > _LINGER_TIMEOUT_S):
            self._release()
        else:
            pause_s = max(_LINGER_POLL_S, min(now - moved_at, _LINGER_TIMEOUT_S) / 4)
            asyncio.get_running_loop().call_later(pause_s, self._linger, left, moved_at)

    def abort(self) -> None:
        """Reset now, whatever is left to send."""
        if self.state != "closed":
            self._resets, self.short_cut = True, None
            self._release()

    def _release(self) -> None:
        self.state, self.unsent = "closed", b""
        if self._sock:
            self.adjust_watch()
            if self._resets:
                sockets.reset_on_close(self._sock)
            self._sock.close()
            self._sock = None
        self._owner.released()

    def unlink(self) -> None:
        del self.peer, self._owner
