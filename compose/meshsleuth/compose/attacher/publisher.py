"""What the attacher writes to Redis. Whatever fails is mended later, and traffic never waits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.redis import keys, store

_TIMEOUT_S = 1.0
_ALIVE_FOR_S = 5


class Publisher:
    def __init__(self, redis_url: str) -> None:
        self._redis = store.connect(redis_url)
        self._published: Directory | None = None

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

    async def pass_on(self, container: str, report: Report) -> None:
        """Its sidecar knows which request met the exception."""
        async with _best_effort():
            channel = keys.logged_exceptions(container)
            await self._redis.publish(channel, msgspec.msgpack.encode(report))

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
