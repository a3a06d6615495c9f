"""Which sidecars exist, going by their heartbeats, and which containers they should cover."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from redis.asyncio import Redis
from redis.exceptions import ResponseError

from meshsleuth.contracts.api.services import SidecarState
from meshsleuth.contracts.fleet.directory import Container, VirtualService, decode_directory, merged
from meshsleuth.contracts.fleet.heartbeats import (
    SILENT_AFTER_S,
    Heartbeat,
    Stall,
    decode_heartbeats,
)
from meshsleuth.contracts.redis import keys, store

FORGET_AFTER_S = 15 * 60
_INTRODUCTION_S = 3.0


class ReportedStall(NamedTuple):
    reporter: str
    """The service whose sidecar reports it."""
    stall: Stall


@dataclass(frozen=True)
class Sidecar:
    heartbeat: Heartbeat
    seen_s: float
    state: SidecarState
    """`joining` until all the others know of it, since only then are transactions whole."""


@dataclass(frozen=True)
class Fleet:
    sidecars: list[Sidecar] = field(default_factory=list)
    containers: list[Container] = field(default_factory=list)
    virtual_services: list[VirtualService] = field(default_factory=list)
    attacher: Literal["live", "silent"] | None = None

    @property
    def speaking(self) -> list[Heartbeat]:
        return [sidecar.heartbeat for sidecar in self.sidecars if sidecar.state != "silent"]

    def silent_services(self, until_s: float) -> list[str]:
        names = {
            sidecar.heartbeat.service
            for sidecar in self.sidecars
            if sidecar.state == "silent" and sidecar.seen_s < until_s
        }
        heard = {sidecar.heartbeat.container for sidecar in self.sidecars}
        bare = (c for c in self.containers if c.state == "running" and c.id not in heard)
        return sorted(names | {c.service for c in bare if not (c.skipped or c.held)})

    def stalls(self, start_s: float, end_s: float) -> list[ReportedStall]:
        """Return the calls that are stalled now, if their wait reaches into this window."""
        return [
            ReportedStall(sidecar.heartbeat.service, stall)
            for sidecar in self.sidecars
            if sidecar.state != "silent" and start_s < sidecar.seen_s + SILENT_AFTER_S
            for stall in sidecar.heartbeat.stalls
            if sidecar.seen_s - stall.longest_s < end_s
        ]

    def unmatched_checks(self) -> list[str]:
        """Name the subjects of the checks that have met no call in any sidecar."""
        checks = [check for one in self.sidecars for check in one.heartbeat.checks.items()]
        return sorted({name for name, _ in checks} - {name for name, matched in checks if matched})

    def refusing_services(self) -> list[str]:
        beats = (sidecar.heartbeat for sidecar in self.sidecars)
        return sorted({beat.service for beat in beats if beat.refused_connections})


async def read_fleet(redis: Redis) -> Fleet:
    pipeline = redis.pipeline(transaction=False)
    pipeline.eval(*store.time_at(keys.LAST_SEEN))
    pipeline.hgetall(keys.LAST_SEEN)
    pipeline.hgetall(keys.HEARTBEATS)
    pipeline.get(keys.DIRECTORY)
    pipeline.hvals(keys.DIRECTORY_PARTS)
    pipeline.exists(keys.ATTACHER_ALIVE)
    time, last_seen, heartbeats, whole, parts, alive = await pipeline.execute()
    now_s = store.as_seconds(time)
    parts = [whole, *parts] if whole else parts
    directory = merged(map(decode_directory, parts))
    containers = sorted(directory.containers, key=lambda container: container.name)
    running = {container.id for container in containers if container.state == "running"}
    heard = [
        (beat, int(last_seen[beat.instance.encode()]) / 1000)
        for beat in decode_heartbeats(heartbeats[instance] for instance in sorted(heartbeats))
        if beat.instance.encode() in last_seen
    ]
    speaking = [beat for beat, seen_s in heard if now_s - seen_s <= SILENT_AFTER_S]
    # Versions follow the clock, which bounds the wait for a sidecar that has just died.
    known_to_all = min((beat.version for beat in speaking if beat.joined), default=0)
    introduced = max(known_to_all, (now_s - _INTRODUCTION_S) * 1000)
    joins: dict[str, list[int]] = defaultdict(list)
    for beat in speaking:
        joins[beat.service].append(beat.joined)
    last_join = {service: max(versions) for service, versions in joins.items()}

    def is_missed(beat: Heartbeat, seen_s: float) -> bool:
        if beat.container:
            return beat.container in running
        # A newer sidecar stands in for this one only if the service is back at its old strength.
        has_newcomer = last_join.get(beat.service, 0) > seen_s * 1000
        return not has_newcomer or len(joins[beat.service]) < beat.replicas

    sidecars = []
    for beat, seen_s in heard:
        if now_s - seen_s <= SILENT_AFTER_S:
            sidecars.append(
                Sidecar(beat, seen_s, "live" if 0 < beat.joined <= introduced else "joining")
            )
        elif now_s - seen_s > FORGET_AFTER_S:
            pipeline.hdel(keys.HEARTBEATS, beat.instance)
            pipeline.hdel(keys.LAST_SEEN, beat.instance)
        elif is_missed(beat, seen_s):
            sidecars.append(Sidecar(beat, seen_s, "silent"))
    with suppress(ResponseError):  # Only tidying, which a Redis that takes no writes refuses.
        await pipeline.execute()
    if not parts:
        return Fleet(sidecars)
    return Fleet(sidecars, containers, directory.virtual_services, "live" if alive else "silent")


def deepest_stalls(reports: Sequence[ReportedStall]) -> list[Stall]:
    """Leave out each stall whose callee's sidecar reports the same calls, and so knows better."""
    explained = {(reporter, stall.request) for reporter, stall in reports}
    return [
        stall
        for reporter, stall in reports
        if stall.service == reporter or (stall.service, stall.operation) not in explained
    ]
