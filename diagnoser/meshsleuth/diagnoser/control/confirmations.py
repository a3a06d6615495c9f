"""Wait until sidecars act on a version."""

import asyncio
import time
from collections.abc import Collection, Sequence
from typing import Any

from redis.asyncio import Redis

from meshsleuth.contracts.fleet.heartbeats import decode_heartbeats
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.control.fleet import read_fleet

_POLL_S = 0.01
_WATCHED_AT_ONCE = 50
"""All must confirm, so while one of these has not, there is no need to look at the rest."""


async def await_version(
    redis: Redis, version: int, instances: Collection[str], wait_s: float
) -> set[str]:
    """Return the sidecars that have not confirmed in time. One that signed off is excused."""
    give_up, waiting = time.monotonic() + wait_s, list(instances)
    while waiting:
        behind = await _behind(redis, version, waiting[:_WATCHED_AT_ONCE])
        waiting[:_WATCHED_AT_ONCE] = behind
        if not behind:
            continue
        if time.monotonic() > give_up:
            # The fleet also leaves out a sidecar that has died with its container.
            beats = [sidecar.heartbeat for sidecar in (await read_fleet(redis)).sidecars]
            return {beat.instance for beat in beats if beat.version < version} & set(waiting)
        await asyncio.sleep(_POLL_S)
    return set()


async def _behind(redis: Redis, version: int, instances: Sequence[str]) -> list[str]:
    stored: Any = await redis.hmget(keys.HEARTBEATS, instances)
    beats = decode_heartbeats(filter(None, stored))
    return [beat.instance for beat in beats if beat.version < version]
