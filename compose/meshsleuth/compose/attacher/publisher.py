"""What the attacher writes to Redis. Whatever fails is mended later, and traffic never waits."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec.structs import replace

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.fleet.events import MAX_EVENTS, Event, record_events
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.recording.outbox import Outbox

_TIMEOUT_S = 1.0
_ALIVE_FOR_S = 5
_MAX_WAITING_SAMPLES = 2000


class Publisher:
    def __init__(self, redis_url: str) -> None:
        self._redis = store.connect(redis_url)
        self._published: Directory | None = None
        self._samples = Outbox(secrets.token_hex(8), _MAX_WAITING_SAMPLES)
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._offset_s: float | None = None

    async def publish(self, directory: Directory) -> bool:
        """Say whether Redis has it. Each change makes every sidecar read the roster again."""
        if directory != self._published:
            async with _best_effort():
                await self._redis.set(keys.ATTACHER_ALIVE, 1, ex=_ALIVE_FOR_S)
                await self._redis.set(keys.DIRECTORY, msgspec.json.encode(directory))
                await store.bump_version(self._redis)
                self._published = directory
        return directory == self._published

    async def keep_alive(self) -> None:
        async with _best_effort():
            if self._published and await self._redis.exists(keys.DIRECTORY):
                await self._redis.set(keys.ATTACHER_ALIVE, 1, ex=_ALIVE_FOR_S)
            else:
                self._published = None

    async def sign_off(self, container: str) -> None:
        async with _best_effort():
            await store.sign_off(self._redis, container)

    async def pass_on(self, messages: Iterable[tuple[str, Report | Excerpt]]) -> None:
        """Each is for one container's sidecar, and is of no use later."""
        pipeline = self._redis.pipeline(transaction=False)
        for container, message in messages:
            pipeline.publish(keys.logged_exceptions(container), msgspec.msgpack.encode(message))
        async with _best_effort():
            await pipeline.execute()

    async def count(self, samples: Iterable[Sample]) -> None:
        """Also send those that earlier calls could not."""
        for sample in samples:
            self._samples.add(sample.service, sample)
        if batches := self._samples.batches(time.monotonic()):
            async with _best_effort():
                for partition in await store.append_batches(self._redis, batches):
                    self._samples.acknowledge(partition)

    async def record(self, events: Iterable[Event]) -> None:
        """Their times are on our wall clock. Also store those that earlier calls could not."""
        self._events += events
        if not self._events:
            return
        async with _best_effort():
            now_s = await store.now_s(self._redis)
            # The offset stays while events wait, so that one which is sent again is the same.
            offset_s = self._offset_s = self._offset_s or now_s - time.time()
            moved = [replace(event, at_s=event.at_s + offset_s) for event in self._events]
            await record_events(self._redis, moved, now_s)
            self._events.clear()
            self._offset_s = None

    async def close(self) -> None:
        """The directory stays, since the sidecars go on using it."""
        async with _best_effort():
            await self._redis.delete(keys.ATTACHER_ALIVE)
            await self._redis.aclose()


@asynccontextmanager
async def _best_effort() -> AsyncIterator[None]:
    with suppress(*store.STORE_ERRORS):
        async with asyncio.timeout(_TIMEOUT_S):
            yield
