"""Read the buckets of stretches of time, from every partition.

All partitions count the same operations, so the sum of a wide bucket is far smaller than its
parts. It is kept as a summary, with the number of parts in it. A late correction adds a part, and
so shows that the summary is out of date.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from typing import Final, NamedTuple

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.storage.bucket_format import add_up, pack, serial_of

SUMMARY_KEPT_S: Final = 2 * 3600


class BucketRange(NamedTuple):
    width: int
    start: int
    end: int


async def read_buckets(
    redis: Redis, covers: Sequence[Sequence[BucketRange]]
) -> dict[BucketRange, list[bytes]]:
    """Take each partition's stretches, and return the parts of each single bucket in them."""
    pipeline, widths = redis.pipeline(transaction=False), []
    for names, ranges in zip(keys.PARTITION_KEYS, covers, strict=True):
        for width, start, end in ranges:
            pipeline.zrangebyscore(names.tallies(width), start, f"({end}", withscores=True)
            widths.append(width)
    buckets: dict[BucketRange, list[bytes]] = defaultdict(list)
    for width, reply in zip(widths, await pipeline.execute(), strict=True):
        for bucket, first in reply:
            buckets[BucketRange(width, int(first), int(first) + width)].append(bucket)
    return buckets


async def read_summaries(redis: Redis, wanted: Sequence[BucketRange]) -> dict[BucketRange, bytes]:
    """Return the summary of each of these single buckets that is not empty."""
    pipeline = redis.pipeline(transaction=False)
    for width, start, _ in wanted:
        pipeline.get(keys.summary(width, start))
        for names in keys.PARTITION_KEYS:
            pipeline.zcount(names.tallies(width), start, start)
    replies = batched(await pipeline.execute(), 1 + keys.PARTITIONS)
    return {
        stretch: kept
        if kept and serial_of(kept) == sum(parts)
        else await _summarise(redis, stretch)
        for stretch, (kept, *parts) in zip(wanted, replies, strict=True)
        if any(parts)
    }


async def _summarise(redis: Redis, stretch: BucketRange) -> bytes:
    parts = (await read_buckets(redis, [[stretch]] * keys.PARTITIONS))[stretch]
    summary = await asyncio.to_thread(lambda: pack(add_up(parts), stretch.start, len(parts), None))
    # A Redis that takes no writes must still give answers.
    with suppress(ResponseError):
        await redis.set(keys.summary(stretch.width, stretch.start), summary, ex=SUMMARY_KEPT_S)
    return summary
