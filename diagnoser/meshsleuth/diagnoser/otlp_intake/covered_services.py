"""Know which services have a sidecar, without reading the whole fleet for each export."""

import asyncio
import time

from redis.asyncio import Redis

from meshsleuth.contracts.fleet.heartbeats import INTERVAL_S
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.control.fleet import read_fleet


class CoveredServices:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._names: set[str] = set()
        self._version: bytes | str | None = None
        self._stale_at = 0.0
        self._reading = asyncio.Lock()

    async def read(self) -> set[str]:
        """Return their names in lower case."""
        version = await self._redis.get(keys.VERSION)
        async with self._reading:
            # Time counts too: if all sidecars fall silent, none is left to raise the version.
            if version != self._version or time.monotonic() > self._stale_at:
                self._names = {
                    beat.service.lower() for beat in (await read_fleet(self._redis)).speaking
                }
                self._version, self._stale_at = version, time.monotonic() + INTERVAL_S
            return self._names
