"""Keep the learned baseline in Redis, where every diagnoser can read it. A stored format.

One hash leads from a series to its histogram as it is now, for the learner. Another leads to its
versions, for rankings. All is in MessagePack.
"""

from collections import Counter
from collections.abc import Collection
from typing import Any

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.redis import keys, store
from meshsleuth.diagnoser.baselines.history import (
    KEPT_S,
    History,
    Version,
    is_version_due,
    version_of,
    with_version,
)
from meshsleuth.diagnoser.baselines.learner import Learner
from meshsleuth.diagnoser.counts.histograms import Profile, Series
from meshsleuth.diagnoser.counts.tallies import profile_of
from meshsleuth.diagnoser.storage.windows import read_window

_SETTLED_S = 2
"""A second's transactions have been counted this long after it."""
_LONGEST_STEP_S = 5
_CATCH_UP_S = 120

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(dict[Any, int]).decode
_decode_versions = msgspec.msgpack.Decoder(list[Version]).decode


async def read_history(redis: Redis, wanted: Collection[Series], until_s: float) -> History:
    """Leave out what was learned after `until_s`, so that it reads the same at any later time."""
    versions = {
        series: [version for version in own if version.at_s <= until_s - _SETTLED_S]
        for series, own in (await _read_versions(redis, wanted)).items()
    }
    # What a release without versions has learned holds for all time, until it is learned further.
    for series, usual in (await _read_baseline(redis, set(wanted) - set(versions))).items():
        versions[series] = [version_of(usual, 0)]
    forgotten: Any = await redis.zrangebyscore(keys.BASELINE_FORGOTTEN, "-inf", until_s)
    return History(versions, list(map(float, forgotten)))


async def _read_baseline(redis: Redis, wanted: Collection[Series]) -> Profile:
    stored = await _read_fields(redis, keys.BASELINE, wanted)
    return {series: Counter(_decode(values)) for series, values in stored.items()}


async def _read_versions(redis: Redis, wanted: Collection[Series]) -> dict[Series, list[Version]]:
    stored = await _read_fields(redis, keys.BASELINE_HISTORY, wanted)
    return {series: _decode_versions(versions) for series, versions in stored.items()}


async def _read_fields(redis: Redis, key: str, wanted: Collection[Series]) -> dict[Series, bytes]:
    stored: Any = await redis.hmget(key, list(map(_encode, wanted))) if wanted else []
    return {series: value for series, value in zip(wanted, stored, strict=True) if value}


async def forget_baseline(redis: Redis) -> None:
    now_s = await store.now_s(redis)
    pipeline = redis.pipeline(transaction=True)
    pipeline.delete(keys.BASELINE)
    pipeline.set(keys.BASELINE_CURSOR, int(now_s) + 1)
    pipeline.zadd(keys.BASELINE_FORGOTTEN, {repr(now_s): now_s})
    pipeline.zremrangebyscore(keys.BASELINE_FORGOTTEN, "-inf", now_s - 2 * KEPT_S)
    await pipeline.execute()


async def learn_next(redis: Redis, learner: Learner) -> bool:
    """Take in the seconds that have settled. Return whether more are waiting."""
    now_s = await store.now_s(redis)
    cursor = await redis.get(keys.BASELINE_CURSOR)
    start_s = max(int(cursor or 0), int(now_s) - _CATCH_UP_S)
    settled_s = int(now_s) - _SETTLED_S
    end_s = min(settled_s, start_s + _LONGEST_STEP_S)
    if end_s <= start_s:
        return False
    if (window := await read_window(redis, start_s, end_s, now_s)).lag_s:
        return False
    recent = profile_of(window.tally)
    failures = window.tally.failed_transactions() > 0
    before = await _read_baseline(redis, recent)
    changed = learner.learn(before, recent, failures=failures, at_s=end_s)
    history = {}
    stored = await _read_versions(redis, changed)
    for series, values in changed.items():
        versions = stored.get(series) or (
            [version_of(before[series], 0)] if series in before else []
        )
        is_new = series in learner.started_anew or series not in before or series not in stored
        if is_new or is_version_due(versions, values, end_s):
            history[series] = with_version(versions, version_of(values, end_s))
    if await redis.get(keys.BASELINE_CURSOR) != cursor:
        return True  # The user has had it forgotten meanwhile.
    pipeline = redis.pipeline(transaction=True)
    for key, fields in ((keys.BASELINE, changed), (keys.BASELINE_HISTORY, history)):
        if fields:
            encoded: Any = {_encode(series): _encode(value) for series, value in fields.items()}
            pipeline.hset(key, mapping=encoded)
        if changed:
            pipeline.expire(key, KEPT_S)
    pipeline.set(keys.BASELINE_CURSOR, end_s)
    await pipeline.execute()
    return end_s < settled_s
