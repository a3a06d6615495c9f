"""The attacher's side of its connection to one sidecar."""

import asyncio
import os
import socket
from collections.abc import Callable
from typing import Protocol

from meshsleuth.contracts.launching.channel import Channel
from meshsleuth.contracts.launching.messages import (
    Configure,
    FindOwners,
    Leave,
    Measured,
    Owners,
    Status,
    ToAttacher,
)
from meshsleuth.contracts.metrics.measurements import Measurements
from meshsleuth.sidecar.procfs.process_index import BY_CONTAINER
from meshsleuth.sidecar.procfs.socket_owners import owners_of


class Reader(Protocol):
    def read(self) -> tuple[Measurements, list[int]]: ...

    def pids(self) -> list[int]: ...


class SidecarLink:
    def __init__(self, sock: socket.socket, pid: int, reader: Reader) -> None:
        self.pid = pid
        """The first process of the container's run that this sidecar belongs to."""
        self.status: Status | None = None
        """None until it carries traffic."""
        self._channel: Channel[ToAttacher] = Channel(sock, ToAttacher, takes_descriptors=False)
        self._reader = reader
        self._reading = asyncio.Lock()
        self._asked: Configure | Leave | None = None

    def ask(self, request: Configure | Leave) -> None:
        if request != self._asked:
            self._asked = request
            self._channel.send(request)

    async def serve(self, on_status: Callable[[], None]) -> None:
        """Return when the sidecar has ended."""
        try:
            async with asyncio.TaskGroup() as measuring:
                while received := await self._channel.receive():
                    match received[0]:
                        case Status() as status:
                            self.status = status
                            on_status()
                        case FindOwners(number, inodes, anew):
                            if anew:
                                BY_CONTAINER.expire()
                            pids = self._reader.pids()
                            self._channel.send(Owners(number, owners_of(inodes, pids), len(pids)))
                        case _:
                            # Beside the other questions, for which calls are waiting.
                            measuring.create_task(self._measure())
        finally:
            self._channel.close()

    async def _measure(self) -> None:
        async with self._reading:
            measurements, descriptors = await asyncio.to_thread(self._reader.read)
        try:
            self._channel.send(Measured(measurements), descriptors)
        finally:
            for descriptor in descriptors:
                os.close(descriptor)
