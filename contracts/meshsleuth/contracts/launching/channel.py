"""One end of the connection between the attacher and a sidecar."""

import asyncio
import socket
from collections.abc import Sequence
from typing import Any

import msgspec

from meshsleuth.contracts.launching.messages import MAX_MESSAGE_BYTES
from meshsleuth.contracts.metrics.measurements import MAX_DESCRIPTORS


class Channel[Incoming]:
    def __init__(self, sock: socket.socket, incoming: Any, *, takes_descriptors: bool) -> None:
        """`sock` is a connected SOCK_SEQPACKET, and `incoming` the type of what arrives on it."""
        sock.setblocking(False)
        self._sock = sock
        self._decoder: msgspec.msgpack.Decoder[Incoming] = msgspec.msgpack.Decoder(incoming)
        self._max_descriptors = MAX_DESCRIPTORS if takes_descriptors else 0

    def send(self, message: msgspec.Struct, descriptors: Sequence[int] = ()) -> None:
        """Never wait. If the other end has stopped reading, both ends see the connection close."""
        try:
            socket.send_fds(self._sock, [msgspec.msgpack.encode(message)], descriptors)
        except BlockingIOError:
            self._sock.shutdown(socket.SHUT_RDWR)
        except (BrokenPipeError, ConnectionResetError):
            pass  # `receive` reports it, after the other end's last messages.

    async def receive(self) -> tuple[Incoming, list[int]] | None:
        """Return a message with its descriptors, or None once the connection is over."""
        while True:
            try:
                data, descriptors, _, _ = socket.recv_fds(
                    self._sock, MAX_MESSAGE_BYTES, self._max_descriptors
                )
                return (self._decoder.decode(data), descriptors) if data else None
            except BlockingIOError:
                await readable(self._sock.fileno())
            except ConnectionResetError:
                continue  # It left something of ours unread. What it sent before still follows.
            except msgspec.DecodeError:
                return None

    def close(self) -> None:
        self._sock.close()


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
