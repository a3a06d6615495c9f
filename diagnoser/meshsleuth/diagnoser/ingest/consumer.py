"""Keep every partition owned and read, whatever happens to Redis or to other diagnosers."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from redis.asyncio import Redis

from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.errors import explain
from meshsleuth.contracts.redis.keys import PARTITIONS
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.baselines.store import learn_next
from meshsleuth.diagnoser.ingest.changes import Counted
from meshsleuth.diagnoser.ingest.partition import FencedOutError, Partition
from meshsleuth.diagnoser.ingest.partition_assignment import BEAT_S, claim_share, give_up_share
from meshsleuth.diagnoser.storage.windows import summarise_next

logger = logging.getLogger(__name__)

TICK_S = 0.3
"""With a sidecar's flush, this puts a failure into the ranking within a second."""
_RETRY_S = 1.0


class Consumer:
    def __init__(self, redis: Redis, redis_url: str, name: str) -> None:
        self._redis = redis
        self._redis_url = redis_url
        self._name = name
        self._owned: dict[int, Partition] = {}
        self._troubled: set[int] = set()
        self._share = range(0)
        self.on_counted: Callable[[list[Counted]], None] = lambda _: None

    @property
    def leads(self) -> bool:
        """What only one diagnoser may do falls to the one that owns the first partition."""
        return 0 in self._owned

    async def run(self) -> None:
        with suppress(*store.STORE_ERRORS):
            self._share = await claim_share(self._redis, self._name)
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._keep_share())
                for number in range(PARTITIONS):
                    group.create_task(self._tend(number))
                group.create_task(self._lead(partial(learn_next, self._redis, Learner())))
                group.create_task(self._lead(partial(summarise_next, self._redis, {})))
        finally:
            with suppress(*store.STORE_ERRORS):
                async with asyncio.timeout(1):
                    await give_up_share(self._redis, self._name)
                    for partition in self._owned.values():
                        await partition.release()

    async def _keep_share(self) -> None:
        while True:
            await asyncio.sleep(BEAT_S)
            with suppress(*store.STORE_ERRORS):
                self._share = await claim_share(self._redis, self._name)

    async def _tend(self, number: int) -> None:
        reclaim = True
        while True:
            try:
                if number in self._share:
                    await self._own(number, reclaim)
                    reclaim = False
            except FencedOutError:
                reclaim = False
            except store.STORE_ERRORS as error:
                if not self._troubled:
                    logger.warning("%s Trying again.", explain(error, self._redis_url))
                self._troubled.add(number)
                reclaim = True
            except Exception:
                logger.exception("A bug in meshsleuth stopped partition %d. Trying again.", number)
                reclaim = True
            self._owned.pop(number, None)
            await asyncio.sleep(_RETRY_S)

    async def _lead(self, step: Callable[[], Awaitable[bool]]) -> None:
        while True:
            behind = False
            try:
                behind = self.leads and await step()
            except store.STORE_ERRORS:
                pass  # The partitions report it.
            except Exception:
                logger.exception("A bug in meshsleuth stopped a background job. Trying again.")
            await asyncio.sleep(0 if behind else _RETRY_S)

    async def _own(self, number: int, reclaim: bool) -> None:
        fence = secrets.token_hex(8)
        partition = await Partition.acquire(self._redis, number, self._name, fence, reclaim=reclaim)
        self._troubled.discard(number)
        if partition:
            self._owned[number] = partition
            while number in self._share:
                behind = await partition.step(self.on_counted)
                await asyncio.sleep(0 if behind else TICK_S)
            await partition.release()
