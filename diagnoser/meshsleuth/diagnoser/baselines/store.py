"""Keep the learned baseline in Redis, where every diagnoser can read it.

It is a hash from a series to its histogram, both in MessagePack. A stored format.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.redis import keys, store
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.counts.histograms import Profile, Series
from meshsleuth.diagnoser.counts.tallies import TOTAL, profile_of
from meshsleuth.diagnoser.storage.windows import RETENTION_S, WIDTHS, read_window

_SETTLED_S = 2
"""A second's transactions have been counted this long after it."""
_LONGEST_STEP_S = 5
_CATCH_UP_S = 120
_KEEP_S = RETENTION_S[WIDTHS[-1]]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[Any, int]).decode


async def read_baseline(redis: Redis, wanted: Collection[Series]) -> Profile:
    stored: Any = await redis.hmget(keys.BASELINE, list(map(_encode, wanted))) if wanted else []
    pairs = zip(wanted, stored, strict=True)
    return {series: Counter(_decode(values)) for series, values in pairs if values}


async def forget_baseline(redis: Redis) -> None:
    pipeline = redis.pipeline(transaction=True)
    pipeline.delete(keys.BASELINE)
    pipeline.set(keys.BASELINE_CURSOR, int(await store.now_s(redis)) + 1)
    await pipeline.execute()


async def learn_next(redis: Redis, learner: Learner) -> bool:
    """Take in the seconds that have settled. Return whether more are waiting."""
    now_s = await store.now_s(redis)
    start_s = max(int(await redis.get(keys.BASELINE_CURSOR) or 0), int(now_s) - _CATCH_UP_S)
    settled_s = int(now_s) - _SETTLED_S
    end_s = min(settled_s, start_s + _LONGEST_STEP_S)
    if end_s <= start_s:
        return False
    if (window := await read_window(redis, start_s, end_s, now_s)).lag_s:
        return False
    recent = profile_of(window.tally)
    failures = window.tally[TOTAL, "failed"] + window.tally[TOTAL, "masked"] > 0
    changed = learner.learn(await read_baseline(redis, recent), recent, failures=failures)
    pipeline = redis.pipeline(transaction=True)
    if changed:
        encoded: Any = {_encode(series): _encode(values) for series, values in changed.items()}
        pipeline.hset(keys.BASELINE, mapping=encoded)
        pipeline.expire(keys.BASELINE, _KEEP_S)
    pipeline.set(keys.BASELINE_CURSOR, end_s)
    await pipeline.execute()
    return end_s < settled_s
