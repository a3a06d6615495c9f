"""Tell a message's consumer which call has published it, without changing the message.

The publisher's sidecar leaves the call's ids in Redis for some seconds, under a hash of the
message. The consumer's sidecar works out the same hash. Two equal messages join nothing.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from redis.asyncio import Redis

from meshsleuth.contracts.protocols.parts import Message
from meshsleuth.contracts.records import BACKGROUND
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.calls.open_call import OpenCall

LIFE_S = 20
MAX_PER_SECOND = 200
"""Of messages that one sidecar notes, and of those that it looks up."""
_MAX_WAIT_S = 0.2
_PAUSES_BETWEEN_LOOKS_S = (0.005, 0.015, 0.03, 0.05)
"""A message can overtake its note, on a busy host by tens of milliseconds."""
_MAX_PAUSES_MS = 100
"""In each second, so that messages with no note cannot slow their consumer much."""
_MISSES_TO_GIVE_UP = 3
"""Then its publisher has no sidecar, and its messages are no longer kept for another look."""
_NOTE_LUA = (
    "redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]) and '' or ARGV[1], 'EX', ARGV[2])"
)


class Publisher(NamedTuple):
    trace: str
    root: str
    call: str


class Publications:
    redis: Redis | None = None

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._unsent: list[tuple[bytes, str]] = []
        self._sending: asyncio.Task[None] | None = None
        self._misses: Counter[str | None] = Counter()
        self._second = 0
        self._used: Counter[str] = Counter()

    def _has_room(self, purpose: str) -> bool:
        if (second := int(self._clock())) != self._second:
            self._second, self._used = second, Counter()
        self._used[purpose] += 1
        return self._used[purpose] <= MAX_PER_SECOND

    def note(self, fingerprint: bytes, call: OpenCall) -> None:
        """A timer's note has no ids, so that its work is a transaction of its own."""
        if self.redis and self._has_room("notes"):
            ids = "" if call.flags & BACKGROUND else f"{call.trace} {call.root} {call.id}"
            self._unsent.append((fingerprint, ids))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send(self.redis))

    async def _send(self, redis: Redis) -> None:
        while self._unsent:
            notes, self._unsent, pipeline = self._unsent, [], redis.pipeline(transaction=False)
            for fingerprint, ids in notes:
                pipeline.eval(_NOTE_LUA, 1, keys.publication(fingerprint), ids, LIFE_S)
            with suppress(*store.STORE_ERRORS):
                await pipeline.execute()

    async def find(self, messages: Sequence[Message]) -> list[Publisher | None]:
        wanted = {m.fingerprint: m for m in messages if m.fingerprint and self._has_room("reads")}
        notes: dict[bytes | None, bytes] = {}
        if self.redis and wanted:
            try:
                async with asyncio.timeout(_MAX_WAIT_S):
                    await self._look(self.redis, wanted, notes)
            except (TimeoutError, *store.STORE_ERRORS):
                self._used["reads"] += MAX_PER_SECOND // 4  # A Redis in trouble must cost little.
        found = (notes.get(message.fingerprint, b"").decode().split() for message in messages)
        return [Publisher(*ids) if len(ids) == len(Publisher._fields) else None for ids in found]

    async def _look(
        self, redis: Redis, wanted: dict[bytes, Message], notes: dict[bytes | None, bytes]
    ) -> None:
        for pause_s in (*_PAUSES_BETWEEN_LOOKS_S, None):
            pipeline = redis.pipeline(transaction=False)
            for fingerprint in wanted:
                pipeline.get(keys.publication(fingerprint))
            for fingerprint, note in zip(list(wanted), await pipeline.execute(), strict=True):
                if note is not None:
                    notes[fingerprint] = note
                    del self._misses[wanted.pop(fingerprint).destination]
            missed = {message.destination for message in wanted.values()}
            if pause_s is None and len(self._misses) < MAX_PER_SECOND:
                self._misses.update(missed)
            if pause_s is None or all(self._misses[one] >= _MISSES_TO_GIVE_UP for one in missed):
                return
            self._used["pauses_ms"] += round(pause_s * 1000)
            if self._used["pauses_ms"] > _MAX_PAUSES_MS:
                return
            await asyncio.sleep(pause_s)
