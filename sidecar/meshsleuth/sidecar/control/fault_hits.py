"""Count each fault's hits in Redis, where all replicas share its `max_count`."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from typing import Any

from meshsleuth.contracts.faults.rules import (
    CLAIMS_FIELD,
    HISTORY_S,
    HIT_REPORT_PAUSE_S,
    LAST_HIT_FIELD,
    Rule,
)
from meshsleuth.contracts.redis import keys, store
from meshsleuth.sidecar.control.redis_link import RedisLink

_CLAIM_TIMEOUT_S = 1.0


class FaultHits:
    def __init__(self, link: RedisLink, boot: str) -> None:
        self._link = link
        self._boot = boot
        self.counts: Counter[str] = Counter()
        self._reported: dict[str, int] = {}
        self._has_news = asyncio.Event()
        self._reporting = asyncio.Lock()

    def report_soon(self) -> None:
        self._has_news.set()

    async def keep_reporting(self) -> None:
        while True:
            await self._has_news.wait()
            self._has_news.clear()
            with suppress(*store.STORE_ERRORS):  # The next heartbeat tries again.
                await self.report()
            await asyncio.sleep(HIT_REPORT_PAUSE_S)

    async def report(self) -> None:
        # One at a time, or an older count could overtake a newer one.
        async with self._reporting:
            news = {rule: n for rule, n in self.counts.items() if self._reported.get(rule) != n}
            if not news:
                return
            pipeline = self._link.redis.pipeline(transaction=False)
            now_s = time.monotonic() + self._link.clock_offset_s
            for rule_id, hits in news.items():
                fields: Any = {self._boot: hits, LAST_HIT_FIELD: now_s}
                pipeline.hset(keys.matched(rule_id), mapping=fields)
                pipeline.expire(keys.matched(rule_id), HISTORY_S)
            await pipeline.execute()
            self._reported |= news

    async def claim(self, rule: Rule) -> int | None:
        if self._link.is_lost:
            return None
        pipeline = self._link.redis.pipeline(transaction=False)
        pipeline.hincrby(keys.matched(rule.id), CLAIMS_FIELD)
        pipeline.expire(keys.matched(rule.id), HISTORY_S)
        try:
            async with asyncio.timeout(_CLAIM_TIMEOUT_S):
                return int((await pipeline.execute())[0])
        except store.STORE_ERRORS:
            return None
