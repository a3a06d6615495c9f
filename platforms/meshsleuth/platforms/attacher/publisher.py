"""What the attacher writes to Redis. Whatever fails is mended later, and traffic never waits."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress

import msgspec
from msgspec.structs import replace

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.fleet.events import MAX_EVENTS, Event, record_events
from meshsleuth.contracts.fleet.roster_changes import has_part, publish_parts
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.contracts.records import Sample
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.recording.outbox import Outbox

_TIMEOUT_S = 1.0
_ALIVE_FOR_S = 5
_MAX_WAITING_SAMPLES = 2000


class Publisher:
    def __init__(self, redis_url: str, *, speaks_for_stack: bool = True) -> None:
        """Of a stack's publishers, one tells the diagnoser that the stack is being followed."""
        self._speaks_for_stack = speaks_for_stack
        self.redis = store.connect(redis_url)
        self._published: dict[str, Directory] = {}
        self._samples = Outbox(secrets.token_hex(8), _MAX_WAITING_SAMPLES)
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._offset_s: float | None = None

    async def publish(self, parts: Mapping[str, Directory]) -> bool:
        """Take all of our parts of the directory, by name, and say whether Redis has them."""
        known = self._published
        changes = {name: parts.get(name) for name in {*known, *parts}}
        if changes := {name: part for name, part in changes.items() if part != known.get(name)}:
            async with best_effort():
                await self._say_alive()
                await publish_parts(self.redis, changes)
                self._published = dict(parts)
        return parts == self._published

    async def keep_alive(self, goes_on: Callable[[], bool] = lambda: True) -> None:
        while goes_on():
            async with best_effort():
                names = list(self._published)
                if names and not await has_part(self.redis, secrets.choice(names)):
                    self._published = {}  # Redis has lost some of its data, or all.
                await self._say_alive()
            await asyncio.sleep(1)

    async def _say_alive(self) -> None:
        if self._speaks_for_stack:
            await self.redis.set(keys.ATTACHER_ALIVE, 1, ex=_ALIVE_FOR_S)

    async def sign_off(self, container: str) -> None:
        async with best_effort():
            await store.sign_off(self.redis, container)

    async def pass_on(self, messages: Iterable[tuple[str, Report | Excerpt]]) -> None:
        """Each is for one container's sidecar, and is of no use later."""
        pipeline = self.redis.pipeline(transaction=False)
        for container, message in messages:
            pipeline.publish(keys.logged_exceptions(container), msgspec.msgpack.encode(message))
        async with best_effort():
            await pipeline.execute()

    async def count(self, samples: Iterable[Sample]) -> None:
        """Also send those that earlier calls could not."""
        for sample in samples:
            self._samples.add(sample.service, sample)
        if batches := self._samples.batches(time.monotonic()):
            async with best_effort():
                for partition in await store.append_batches(self.redis, batches):
                    self._samples.acknowledge(partition)

    async def record(self, events: Iterable[Event]) -> None:
        """Their times are on our wall clock. Also store those that earlier calls could not."""
        self._events += events
        if not self._events:
            return
        async with best_effort():
            now_s = await store.now_s(self.redis)
            # The offset stays while events wait, so that one which is sent again is the same.
            offset_s = self._offset_s = self._offset_s or now_s - time.time()
            moved = [replace(event, at_s=event.at_s + offset_s) for event in self._events]
            await record_events(self.redis, moved, now_s)
            self._events.clear()
            self._offset_s = None

    async def close(self) -> None:
        """The directory stays, since the sidecars go on using it."""
        async with best_effort():
            if self._speaks_for_stack:
                await self.redis.delete(keys.ATTACHER_ALIVE)
            await self.redis.aclose()


@asynccontextmanager
async def best_effort() -> AsyncIterator[None]:
    with suppress(*store.STORE_ERRORS):
        async with asyncio.timeout(_TIMEOUT_S):
            yield
