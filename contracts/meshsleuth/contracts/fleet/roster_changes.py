"""Publish the directory's parts, and tell a sidecar what has changed since it last asked.

An *entry* is a sidecar's heartbeat, a part of the directory, or the rules. Redis notes the version
of each entry's last change, so a change costs each reader one entry, however large the fleet is.
"""

from collections.abc import Mapping
from enum import StrEnum
from itertools import batched
from typing import Any, Final, NamedTuple

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.fleet.heartbeats import SILENT_AFTER_S, Heartbeat
from meshsleuth.contracts.redis import keys, store

WHOLE: Final = ""
"""The name of the part that a compose project's attacher publishes."""

_PART_KEYS = (*store.BUMP_KEYS, keys.DIRECTORY, keys.DIRECTORY_PARTS)
_PARTS_LUA = f"""{store.BUMP_LUA}
local WHOLE, PARTS = KEYS[5], KEYS[6]
local function stored_part(name)
  if name == '{WHOLE}' then return redis.call('GET', WHOLE) or '' end
  return redis.call('HGET', PARTS, name) or ''
end
"""

_PUBLISH_LUA = f"""{_PARTS_LUA}
local entries = {{}}
for at = 1, #ARGV, 2 do
  local name, part = ARGV[at], ARGV[at + 1]
  if part ~= stored_part(name) then
    if name == '{WHOLE}' then
      if part == '' then redis.call('DEL', WHOLE) else redis.call('SET', WHOLE, part) end
    elseif part == '' then redis.call('HDEL', PARTS, name)
    else redis.call('HSET', PARTS, name, part) end
    entries[#entries + 1] = PART .. name
  end
end
if #entries > 0 then bump(entries, false) end
"""


class Urgency(StrEnum):
    """When the other sidecars should read a heartbeat again."""

    NEVER = "never"
    SOON = "soon"
    AT_ONCE = "at once"


_EXCHANGE_KEYS = (*_PART_KEYS, keys.HEARTBEATS, keys.LAST_SEEN, keys.RULES)
_EXCHANGE_LUA = f"""{_PARTS_LUA}
local HEARTBEATS, LAST_SEEN, RULES = KEYS[7], KEYS[8], KEYS[9]
local own, urgency, known, confirmed = ARGV[1], ARGV[3], ARGV[4], ARGV[5]
local seen, silent = whole(now), whole(now - {SILENT_AFTER_S * 1000})
redis.call('HSET', HEARTBEATS, own, ARGV[2])
redis.call('HSET', LAST_SEEN, own, seen)
local version, entries = redis.call('GET', VERSION), {{}}
-- After a loss, the next version may have the number of the one that the sidecar knows.
if not version then known = '0' end
if redis.call('ZADD', ALIVE, seen, own) > 0 or urgency ~= '{Urgency.NEVER}' or not version then
  entries[1] = SIDECAR .. own
end
for _, instance in ipairs(redis.call('ZRANGEBYSCORE', ALIVE, '-inf', silent)) do
  redis.call('ZREM', ALIVE, instance)
  entries[#entries + 1] = SIDECAR .. instance
end
if #entries > 0 then version = bump(entries, urgency == '{Urgency.AT_ONCE}') end
if version == known and version == confirmed then return {{}} end

local sidecars, parts = {{}}, {{}}
local function add(list, name, value)
  list[#list + 1] = name
  list[#list + 1] = value or ''
end
local is_whole = version ~= known
  and not (redis.call('ZSCORE', PAST_VERSIONS, known) and is_noted(version))
local has_rules = is_whole or known ~= confirmed
if is_whole then
  for _, instance in ipairs(redis.call('ZRANGE', ALIVE, 0, -1)) do
    add(sidecars, instance, redis.call('HGET', HEARTBEATS, instance))
  end
  parts = redis.call('HGETALL', PARTS)
  add(parts, '{WHOLE}', stored_part('{WHOLE}'))
else
  for _, entry in ipairs(redis.call('ZRANGEBYSCORE', CHANGED, '(' .. known, '+inf')) do
    local kind, name = string.sub(entry, 1, 1), string.sub(entry, 2)
    if kind == SIDECAR then
      local is_alive = redis.call('ZSCORE', ALIVE, name)
      add(sidecars, name, is_alive and redis.call('HGET', HEARTBEATS, name))
    elseif kind == PART then add(parts, name, stored_part(name))
    else has_rules = true end
  end
end
local rules = has_rules and redis.call('HVALS', RULES) or {{}}
return {{version, seen, is_whole and 1 or 0, sidecars, parts, has_rules and 1 or 0, rules}}
"""


class Changes(NamedTuple):
    version: int
    now_s: float
    is_whole: bool
    """Redis cannot say what has changed, so these are all the entries that it has."""
    sidecars: dict[str, bytes]
    """Encoded heartbeats, by instance. An empty one has been removed, as has an empty part."""
    parts: dict[str, bytes]
    rules: list[bytes] | None
    """None if they are still those that the sidecar has confirmed."""


async def exchange_heartbeat(
    redis: Redis, beat: Heartbeat, urgency: Urgency, known_version: int
) -> Changes | None:
    """Store a heartbeat, and return what is new since `known_version`. With 0, that is all."""
    arguments = (beat.instance, msgspec.json.encode(beat), urgency, known_version, beat.version)
    reply = await redis.eval(_EXCHANGE_LUA, len(_EXCHANGE_KEYS), *_EXCHANGE_KEYS, *arguments)
    if not reply:
        return None
    version, now_ms, is_whole, sidecars, parts, has_rules, rules = reply
    return Changes(
        int(version),
        int(now_ms) / 1000,
        bool(is_whole),
        _by_name(sidecars),
        _by_name(parts),
        rules if has_rules else None,
    )


def _by_name(flat: list[bytes]) -> dict[str, bytes]:
    return {name.decode(errors="replace"): value for name, value in batched(flat, 2, strict=True)}


async def publish_parts(redis: Redis, parts: Mapping[str, Directory | None]) -> None:
    """Store these parts in one step, and leave the others alone. None removes a part."""
    arguments: list[str | bytes] = []
    for name, part in parts.items():
        arguments += (name, b"" if part is None else msgspec.json.encode(part))
    await redis.eval(_PUBLISH_LUA, len(_PART_KEYS), *_PART_KEYS, *arguments)


async def has_part(redis: Redis, name: str) -> bool:
    if name == WHOLE:
        return bool(await redis.exists(keys.DIRECTORY))
    return bool(await redis.hexists(keys.DIRECTORY_PARTS, name))


async def part_names(redis: Redis) -> set[str]:
    stored: Any = await redis.hkeys(keys.DIRECTORY_PARTS)
    names = {name.decode() for name in stored}
    return names | {WHOLE} if await has_part(redis, WHOLE) else names
