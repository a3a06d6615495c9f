"""A forked sidecar's side of its connection to the attacher, which may come and go."""

import asyncio
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress

from meshsleuth.contracts.launching.channel import Channel, readable
from meshsleuth.contracts.launching.messages import Configure, Leave, Measure, Status, ToSidecar
from meshsleuth.contracts.metrics.measurements import Measurements

type _Answer = tuple[Measurements, list[int]]


class AttacherLink:
    def __init__(self, listener: socket.socket, container_pidfd: int) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._container_pidfd = container_pidfd
        self._channel: Channel[ToSidecar] | None = None
        self._status: Status | None = None
        self._measuring: asyncio.Future[_Answer | None] | None = None
        # The attacher connected before it asked for us, so even a failed start can be reported.
        self._accept()

    def report(self, status: Status) -> None:
        is_news, self._status = status != self._status, status
        if is_news and self._channel:
            self._channel.send(status)

    async def measure(self) -> _Answer | None:
        if not self._channel:
            return None
        self._measuring = asyncio.get_running_loop().create_future()
        self._channel.send(Measure())
        return await self._measuring

    async def container_exit(self) -> None:
        await readable(self._container_pidfd)

    def has_container_exited(self) -> bool:
        return bool(select.select([self._container_pidfd], [], [], 0)[0])

    async def serve(
        self, configure: Callable[[str | None], None], leave: Callable[[], None]
    ) -> None:
        while True:
            while not self._channel:
                await readable(self._listener.fileno())
                self._accept()
            while received := await self._channel.receive():
                match received[0]:
                    case Configure(config):
                        configure(config)
                    case Leave():
                        leave()
                    case measured:
                        self._deliver((measured.measurements, received[1]))
            self._channel.close()
            self._channel = None
            self._deliver(None)

    def _accept(self) -> None:
        with suppress(BlockingIOError):
            self._channel = Channel(self._listener.accept()[0], ToSidecar, takes_descriptors=True)
            if self._status:
                self._channel.send(self._status)

    def _deliver(self, answer: _Answer | None) -> None:
        if self._measuring and not self._measuring.done():
            self._measuring.set_result(answer)
        elif answer:
            for descriptor in answer[1]:
                os.close(descriptor)
