"""A forked sidecar's side of its connection to the attacher, which may come and go."""

import asyncio
import os
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from itertools import count

from meshsleuth.contracts.launching.channel import Channel, readable
from meshsleuth.contracts.launching.messages import (
    Configure,
    FindOwners,
    Leave,
    Measure,
    Owners,
    Status,
    ToSidecar,
)
from meshsleuth.contracts.metrics.measurements import Measurements

_MAX_UNANSWERED = 32
"""An attacher that stalls must not let the channel fill up, which would close it."""

type _Answer = tuple[Measurements, list[int]]


class AttacherLink:
    def __init__(self, listener: socket.socket, container_pidfd: int) -> None:
        listener.setblocking(False)
        self._listener = listener
        self._container_pidfd = container_pidfd
        self._channel: Channel[ToSidecar] | None = None
        self._status: Status | None = None
        self._measuring: asyncio.Future[_Answer | None] | None = None
        self._numbers, self._unanswered = count(), 0
        self._questions: dict[int, asyncio.Future[Owners]] = {}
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

    async def find_owners(self, inodes: list[int], *, anew: bool = False) -> Owners | None:
        """The caller sets the time limit."""
        if not self._channel or self._unanswered >= _MAX_UNANSWERED:
            return None
        number = next(self._numbers)
        answer = self._questions[number] = asyncio.Future[Owners]()
        self._unanswered += 1
        self._channel.send(FindOwners(number, inodes, anew))
        try:
            return await answer
        finally:
            del self._questions[number]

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
                    case Owners() as owners:
                        self._unanswered -= 1
                        if (answer := self._questions.get(owners.number)) and not answer.done():
                            answer.set_result(owners)
                    case measured:
                        self._deliver((measured.measurements, received[1]))
            self._channel.close()
            self._channel, self._unanswered = None, 0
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
