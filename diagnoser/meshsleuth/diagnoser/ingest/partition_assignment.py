"""Share the partitions out among the live diagnosers.

Each works out its own share from the same list. While two disagree, the lease keeps them apart.
"""

from redis.asyncio import Redis

from meshsleuth.contracts.redis import keys, store

BEAT_S = 1.0
_GONE_AFTER_MS = 5000

# The removal comes first, so that a full Redis takes the beat too.
_BEAT_LUA = f"""{store.NOW_MS_LUA}
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', whole(now - {_GONE_AFTER_MS}))
redis.call('ZADD', KEYS[1], whole(now), ARGV[1])
return redis.call('ZRANGE', KEYS[1], 0, -1)
"""


async def claim_share(redis: Redis, consumer: str) -> range:
    """Say that this diagnoser lives, and return the partitions that fall to it."""
    live = sorted(await redis.eval(_BEAT_LUA, 1, keys.CONSUMERS, consumer))
    return range(live.index(consumer.encode()), keys.PARTITIONS, len(live))


async def give_up_share(redis: Redis, consumer: str) -> None:
    await redis.zrem(keys.CONSUMERS, consumer)
