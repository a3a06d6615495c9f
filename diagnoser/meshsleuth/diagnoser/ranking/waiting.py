"""Wait until every transaction of a stretch has been counted.

Two things must happen in turn. Each sidecar must send a heartbeat after the stretch, which shows
none of its calls still open. Then the diagnosers must read all that the sidecars sent until then.
"""

import asyncio
import time
from typing import Any

from redis.asyncio import Redis

from meshsleuth.contracts.fleet.heartbeats import INTERVAL_S
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from meshsleuth.diagnoser.control.fleet import Sidecar, read_fleet
from meshsleuth.diagnoser.storage.stretches import Stretch

_POLL_S = 0.05
_PAUSE_PER_READ = 4
"""A large fleet is slow to read, and ingest needs most of the time."""
_FLUSH_S = 0.3
"""A sidecar holds a record for 200 ms."""
_SPANS_ARRIVE_S = 6.0
"""With no sidecar to ask: OpenTelemetry's SDKs send their spans every 5 s."""
_NEARLY_READ_S = 2.0
"""While a stream is far behind it may be full, and then the sidecars hold records back."""


async def await_records(
    redis: Redis, stretch: Stretch, most_s: float, linger_s: float
) -> str | None:
    """Return what is still missing after `most_s`. Work may begin `linger_s` after the end."""
    give_up = time.monotonic() + most_s
    asked = time.monotonic()
    while missing := await _unfinished(redis, stretch, stretch.end_s + linger_s):
        if (now := time.monotonic()) > give_up:
            return missing
        await asyncio.sleep(min(max(_POLL_S, _PAUSE_PER_READ * (now - asked)), INTERVAL_S))
        asked = time.monotonic()
    sent_s = await store.now_s(redis) + _FLUSH_S
    while True:
        now_s = await store.now_s(redis)
        read_s = await _read_until(redis, now_s)
        is_late = time.monotonic() > give_up
        if read_s >= sent_s and (is_late or now_s - read_s < _NEARLY_READ_S):
            return None
        if is_late and now_s > sent_s:
            return "The diagnoser has not read all the records yet. Give it more CPU."
        await asyncio.sleep(_POLL_S)


async def _unfinished(redis: Redis, stretch: Stretch, until_s: float) -> str | None:
    def has_open_calls(sidecar: Sidecar) -> bool:
        starts_s = (sidecar.seen_s - age_s for age_s in sidecar.heartbeat.open_ages_s)
        return any(
            stretch.holds(began_s, sidecar.seen_s) or stretch.end_s <= began_s < until_s
            for began_s in starts_s
        )

    # A silent one is the ranking's to report.
    sidecars = [one for one in (await read_fleet(redis)).sidecars if one.state != "silent"]
    if not sidecars and await store.now_s(redis) < stretch.end_s + _SPANS_ARRIVE_S:
        return "Spans may still be on their way. Ask again shortly."
    if unheard := {one.heartbeat.service for one in sidecars if one.seen_s < until_s}:
        return f"The sidecar of {', '.join(sorted(unheard))} has not reported since the end."
    if busy := {one.heartbeat.service for one in sidecars if has_open_calls(one)}:
        return f"Calls are still open at {', '.join(sorted(busy))}, and may yet fail."
    return None


async def _read_until(redis: Redis, now_s: float) -> float:
    """A commit trims what it has read, so a stream's first entry is the oldest unread one."""
    pipeline = redis.pipeline(transaction=False)
    for names in PARTITION_KEYS:
        pipeline.xrange(names.stream, count=1)
    oldest: Any = await pipeline.execute()
    return min([now_s, *(int(found[0][0].partition(b"-")[0]) / 1000 for found in oldest if found)])
