"""The attacher's side of its connection to one sidecar."""

import asyncio
import os
import socket
from collections.abc import Callable

from meshsleuth.contracts.launching.channel import Channel
from meshsleuth.contracts.launching.messages import Configure, Leave, Measured, Status, ToAttacher
from meshsleuth.sidecar.metrics.container_reader import ContainerReader


class SidecarLink:
    def __init__(self, sock: socket.socket, pid: int, reader: ContainerReader) -> None:
        self.pid = pid
        """The first process of the container's run that this sidecar belongs to."""
        self.status: Status | None = None
        """None until it carries traffic."""
        self._channel: Channel[ToAttacher] = Channel(sock, ToAttacher, takes_descriptors=False)
        self._reader = reader
        self._asked: Configure | Leave | None = None

    def ask(self, request: Configure | Leave) -> None:
        if request != self._asked:
            self._asked = request
            self._channel.send(request)

    async def serve(self, on_status: Callable[[], None]) -> None:
        """Return when the sidecar has ended."""
        try:
            while received := await self._channel.receive():
                if isinstance(received[0], Status):
                    self.status = received[0]
                    on_status()
                else:
                    await self._measure()
        finally:
            self._channel.close()

    async def _measure(self) -> None:
        measurements, descriptors = await asyncio.to_thread(self._reader.read)
        try:
            self._channel.send(Measured(measurements), descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
