"""Which sidecars exist, going by their heartbeats."""

from dataclasses import dataclass
from typing import Literal

from redis.asyncio import Redis

from meshsleuth.contracts import keys
from meshsleuth.contracts.heartbeats import SILENT_AFTER_S, Heartbeat, decode_heartbeat

FORGET_AFTER_S = 15 * 60
_INTRODUCTION_S = 3.0


@dataclass(frozen=True)
class Sidecar:
    heartbeat: Heartbeat
    seen_s: float
    state: Literal["joining", "live", "silent"]
    """`joining` until all the others know of it, since only then are transactions whole."""


async def read_sidecars(redis: Redis) -> list[Sidecar]:
    pipeline = redis.pipeline(transaction=False)
    pipeline.time()
    pipeline.hgetall(keys.LAST_SEEN)
    pipeline.hgetall(keys.HEARTBEATS)
    (seconds, microseconds), last_seen, heartbeats = await pipeline.execute()
    now_s = seconds + microseconds / 1e6
    heard = [
        (decode_heartbeat(heartbeat), int(last_seen[instance]) / 1000)
        for instance, heartbeat in sorted(heartbeats.items())
        if instance in last_seen
    ]
    speaking = [beat for beat, seen_s in heard if now_s - seen_s <= SILENT_AFTER_S]
    known_to_all = min((beat.version for beat in speaking if beat.joined), default=0)
    sidecars = []
    for beat, seen_s in heard:
        if now_s - seen_s <= SILENT_AFTER_S:
            # Versions follow the clock, which bounds the wait for a sidecar that has just died.
            introduced = max(known_to_all, (now_s - _INTRODUCTION_S) * 1000)
            state: Literal["live", "joining"] = (
                "live" if 0 < beat.joined <= introduced else "joining"
            )
            sidecars.append(Sidecar(beat, seen_s, state))
        elif now_s - seen_s > FORGET_AFTER_S:
            pipeline.hdel(keys.HEARTBEATS, beat.instance)
            pipeline.hdel(keys.LAST_SEEN, beat.instance)
        elif not any(b.service == beat.service and b.joined > seen_s * 1000 for b in speaking):
            sidecars.append(Sidecar(beat, seen_s, "silent"))
    await pipeline.execute()
    return sidecars


def silent_services(sidecars: list[Sidecar], until_s: float) -> list[str]:
    silent = (s for s in sidecars if s.state == "silent" and s.seen_s < until_s)
    return sorted({sidecar.heartbeat.service for sidecar in silent})
