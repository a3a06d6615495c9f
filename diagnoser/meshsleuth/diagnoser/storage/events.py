"""Read what the attacher has recorded of deploys, restarts, exits and memory kills."""

from typing import Any

from redis.asyncio import Redis

from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.contracts.fleet.events import Event
from meshsleuth.contracts.redis import keys


async def read_events(redis: Redis, until_s: float) -> list[Event]:
    """Oldest first. Even the oldest are needed, since they name the containers' images."""
    stored: Any = await redis.zrangebyscore(keys.EVENTS, "-inf", until_s)
    return readable(stored, Event)
