"""The connection to Redis, and the steps that both sidecars and diagnosers take on it."""

from collections.abc import Mapping, Sequence
from typing import Any, Final, cast

from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisClusterException, RedisError, ResponseError

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.records import Batch, encode_batch
from meshsleuth.contracts.redis import keys
from meshsleuth.contracts.redis.errors import CLUSTER_SUFFIX, explain, public_url

STORE_ERRORS: Final = (RedisError, RedisClusterException, OSError)
MAX_BACKLOG_BYTES: Final = 16 * 2**20
"""Unread bytes in one partition's stream. Past this, records wait in their sidecars."""

NOW_MS_LUA: Final = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(number) return string.format('%.0f', number) end
"""

CHANGES_KEPT_S: Final = 300
"""A sidecar that was away for longer reads the whole roster again."""
SMALL_FLEET: Final = 50
"""Up to so many sidecars, each change wakes them all. In a larger fleet changes are more frequent
and have more readers, so those that can wait are left to each sidecar's next heartbeat."""

BUMP_KEYS: Final = (keys.VERSION, keys.CHANGED, keys.PAST_VERSIONS, keys.ALIVE)
"""The first keys of each script that begins with `BUMP_LUA`."""
# Versions follow the clock, so they still rise after Redis has lost its data. The announcement may
# fail, for an ACL user with no channels: each heartbeat finds the new version too. An earlier
# release bumps without noting what has changed, and then no past version can be built upon.
BUMP_LUA: Final = f"""{NOW_MS_LUA}
local VERSION, CHANGED, PAST_VERSIONS, ALIVE = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local SIDECAR, PART, ALL_RULES = 's', 'p', 'r'
local function is_noted(version)
  return redis.call('ZCOUNT', PAST_VERSIONS, version, version) > 0
end
local function bump(entries, is_urgent)
  local past = redis.call('GET', VERSION)
  local version = whole(math.max(now, tonumber(past or 0) + 1))
  redis.call('SET', VERSION, version)
  if not (past and is_noted(past)) then redis.call('DEL', PAST_VERSIONS) end
  redis.call('ZADD', PAST_VERSIONS, version, past or 'none')
  for _, entry in ipairs(entries) do redis.call('ZADD', CHANGED, version, entry) end
  local old = whole(now - {CHANGES_KEPT_S * 1000})
  redis.call('ZREMRANGEBYSCORE', PAST_VERSIONS, '-inf', old)
  redis.call('ZREMRANGEBYSCORE', CHANGED, '-inf', old)
  if is_urgent or redis.call('ZCARD', ALIVE) <= {SMALL_FLEET} then
    redis.pcall('PUBLISH', '{keys.CHANGES}', version)
  end
  return version
end
local function bump_rules() return bump({{ALL_RULES}}, true) end
"""

_APPEND_LUA = f"""
if tonumber(redis.call('GET', KEYS[2]) or 0) > {MAX_BACKLOG_BYTES} then return 0 end
redis.call('XADD', KEYS[1], '*', 'batch', ARGV[1])
redis.call('INCRBY', KEYS[2], string.len(ARGV[1]))
return 1
"""

_SIGN_OFF_LUA = f"""{BUMP_LUA}
local was_there = redis.call('ZREM', ALIVE, ARGV[1]) + redis.call('HDEL', KEYS[5], ARGV[1])
redis.call('HDEL', KEYS[6], ARGV[1])
if was_there > 0 then bump({{SIDECAR .. ARGV[1]}}, true) end
"""


def connect(url: str) -> Redis:
    """Make a client that never retries: a repeated commit or claim would count twice."""
    options: dict[str, Any] = {"protocol": 2, "socket_connect_timeout": 2, "socket_timeout": 5}
    options["retry"] = Retry(NoBackoff(), 0)
    # Or each connection looks up redis-py's version on disk, which costs a sidecar 2 MB.
    options["driver_info"] = None
    scheme, _, rest = url.partition("://")
    try:
        if scheme.endswith(CLUSTER_SUFFIX):
            plain = f"{scheme.removesuffix(CLUSTER_SUFFIX)}://{rest}"
            # It has every method that we use, and each of our commands keeps to one hash tag.
            return cast(Redis, RedisCluster.from_url(plain, max_connections=1024, **options))
        pool = BlockingConnectionPool.from_url(url, max_connections=32, timeout=5, **options)
        pool.make_connection()  # Only now is an unknown option in the URL noticed.
    except (ValueError, TypeError, RedisError, RedisClusterException):
        raise UserError(
            f"--redis: {public_url(url)!r} is not a Redis URL, or has an option that Redis lacks. "
            "Write it like redis://127.0.0.1:6379, rediss+cluster://:PASSWORD@HOST:6379 or "
            "unix:///run/redis.sock."
        ) from None
    return Redis.from_pool(pool)


async def write_refusal(redis: Redis) -> str | None:
    """Say why Redis takes no writes, if it does not. It still answers reads then."""
    pipeline = redis.pipeline(transaction=False)
    # Writing no bytes changes nothing, and is refused like any write. Each shard is asked.
    for key in (keys.VERSION, *(names.backlog for names in keys.PARTITION_KEYS)):
        pipeline.setrange(key, 0, "")
    try:
        await pipeline.execute()
    except ResponseError as error:
        return explain(error)
    return None


async def now_s(redis: Redis) -> float:
    """Read the one clock that windows, expiries and heartbeats are measured on."""
    return as_seconds(await redis.eval(*time_at(keys.VERSION)))


def time_at(key: str) -> tuple[str, int, str]:
    """Return `eval`'s arguments for the time. In a cluster, the key says whose clock is read."""
    return "return redis.call('TIME')", 1, key


def as_seconds(time: Sequence[bytes]) -> float:
    return int(time[0]) + int(time[1]) / 1e6


async def bump_version(redis: Redis) -> int:
    """Make every sidecar read the rules again, and return the version that they will confirm."""
    return int(await redis.eval(f"{BUMP_LUA} return bump_rules()", len(BUMP_KEYS), *BUMP_KEYS))


async def sign_off(redis: Redis, instance: str) -> None:
    """Take a sidecar off the roster, so that it is neither sent our header nor taken for silent."""
    names = (*BUMP_KEYS, keys.HEARTBEATS, keys.LAST_SEEN)
    await redis.eval(_SIGN_OFF_LUA, len(names), *names, instance)


async def append_batches(redis: Redis, batches: Mapping[int, Batch]) -> list[int]:
    """Add a batch to each partition's stream, and return the partitions that had room."""
    pipeline = redis.pipeline(transaction=False)
    # A script for each partition, since one address may well stand for several shards.
    for partition, batch in batches.items():
        names = keys.PARTITION_KEYS[partition]
        pipeline.eval(_APPEND_LUA, 2, names.stream, names.backlog, encode_batch(batch))
    replies = await pipeline.execute()
    return [partition for partition, added in zip(batches, replies, strict=True) if added]
