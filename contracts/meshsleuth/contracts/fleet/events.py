"""What has happened to a stack's containers: deploys, restarts, scaling, exits and memory kills.

A ranking sets these beside the start of a finding. A stored format.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Final, Literal

import msgspec
from redis.asyncio import Redis

from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.contracts.redis import keys

MAX_EVENTS: Final = 2000
MAX_ALIKE: Final = 40
"""Of one kind and one instance, so that a crash loop pushes nothing else out."""
EVENTS_KEPT_S: Final = 7 * 86400

type EventKind = Literal["seen", "deployed", "restarted", "scaled", "exited", "memory_kill"]
"""`seen` is no change. It gives the image of a container that ran before the attacher did."""


class Event(msgspec.Struct, frozen=True):
    at_s: float
    """On Redis's clock."""
    kind: EventKind
    service: str
    instance: str
    text: str
    """What follows the service's or the instance's name in a sentence, such as `was re-created`."""
    image: str | None = None
    """The image that the instance runs from now on: its name, and the start of its id."""

    @property
    def is_of_service(self) -> bool:
        """Its text follows the service's name, and not the instance's."""
        return self.kind in ("deployed", "scaled")


def memory_kill_text(limit_bytes: int | None) -> str:
    limit = f", at its limit of {limit_bytes / 2**20:.0f} MiB" if limit_bytes else ""
    return f"had a process killed for lack of memory{limit}"


async def stored_events(redis: Redis) -> list[Event]:
    """Return them all, the oldest first."""
    members: Any = await redis.zrange(keys.EVENTS, 0, -1)
    return readable(members, Event)


async def record_events(redis: Redis, events: Sequence[Event], now_s: float) -> None:
    """Store events, and make room for them. Storing one twice does no harm."""
    stored = await stored_events(redis)
    images = {event.instance: event.image for event in stored if event.image}
    news = [e for e in events if e.kind != "seen" or images.get(e.instance) != e.image]
    if not news:
        return
    pipeline = redis.pipeline(transaction=False)
    pipeline.zadd(keys.EVENTS, {msgspec.json.encode(event): event.at_s for event in news})
    for event in _repetitions({*stored, *news}):
        pipeline.zrem(keys.EVENTS, msgspec.json.encode(event))
    pipeline.zremrangebyscore(keys.EVENTS, "-inf", now_s - EVENTS_KEPT_S)
    pipeline.zremrangebyrank(keys.EVENTS, 0, -MAX_EVENTS - 1)
    await pipeline.execute()


def _repetitions(events: Iterable[Event]) -> Iterator[Event]:
    """Thin a crash loop out where it is densest, which keeps its start and its latest turn."""
    series = defaultdict(list)
    for event in sorted(events, key=lambda event: event.at_s):
        series[event.instance, event.kind].append(event)
    for alike in series.values():
        if (surplus := len(alike) - MAX_ALIKE) > 0:
            older = pairwise(alike[: -MAX_ALIKE // 2])
            closest = sorted(older, key=lambda pair: pair[1].at_s - pair[0].at_s)
            yield from (later for _, later in closest[:surplus])
