"""A sidecar's connection to Redis, which its heartbeats, records and subscriptions share.

All three run beside the proxy, which never waits for them.
"""

import asyncio
import logging

from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.errors import explain

logger = logging.getLogger(__name__)

RETRY_S = 0.5


class RedisLink:
    def __init__(self, url: str) -> None:
        self._url = url
        self.redis = store.connect(url)
        self.is_lost = False
        self.clock_offset_s = 0.0
        """From our monotonic clock to Redis's."""

    def note_loss(self, error: Exception) -> None:
        if not self.is_lost:
            self.is_lost = True
            logger.warning("%s Traffic flows, and records wait.", explain(error, self._url))

    def note_return(self) -> None:
        self.is_lost = False
        logger.warning("Redis is back.")


async def wait_at_most(event: asyncio.Event, timeout_s: float) -> None:
    timer = asyncio.get_running_loop().call_later(timeout_s, event.set)
    await event.wait()
    timer.cancel()
