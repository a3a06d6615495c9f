"""Ask a service's Java agents for their points, and find the one that a user means."""

import asyncio
import difflib
import secrets
import time
from collections.abc import Mapping

import msgspec
from redis.asyncio import Redis

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.injection_points import (
    Inquiry,
    Listing,
    Point,
    is_named_by,
    is_whole_name,
)
from meshsleuth.contracts.redis import keys
from meshsleuth.diagnoser.control.fleet import read_fleet

_TIMEOUT_S = 6.0
_SHOWN = 5


async def read_points(redis: Redis, service: str) -> Listing:
    """Return the points by name, with the counts of all replicas added up."""
    beats = (await read_fleet(redis)).speaking
    asked = {beat.instance for beat in beats if beat.service == service and beat.java_agents}
    if not asked:
        having = ", ".join(sorted({beat.service for beat in beats if beat.java_agents})) or "none"
        raise FieldError(
            "service",
            f"no sidecar sees a Java agent in {service[:253]!r}. Start it with "
            f"`meshsleuth up --augment SERVICE`. Services with an agent: {having}.",
        )
    inquiry, give_up = Inquiry(service, secrets.token_hex(8)), time.monotonic() + _TIMEOUT_S
    await redis.publish(keys.INQUIRIES, msgspec.msgpack.encode(inquiry))
    while await redis.hlen(key := keys.listings(inquiry.token)) < len(asked):
        if time.monotonic() > give_up:
            raise FieldError("service", f"an agent in {service} did not answer. Is its JVM paused?")
        await asyncio.sleep(0.02)
    answers = await redis.hvals(key)
    await redis.delete(key)
    points: dict[str, Point] = {}
    skipped: dict[str, str] = {}
    for answer in (answer for answer in answers if isinstance(answer, bytes)):
        listing = msgspec.msgpack.decode(answer, type=Listing)
        skipped |= listing.skipped
        for point in listing.points:
            if (known := points.setdefault(point.name, point)) is not point:
                known.reached += point.reached
                known.injected += point.injected
    return Listing([points[name] for name in sorted(points)], skipped)


def choose_point(points: Mapping[str, Point], given: str) -> Point | None:
    """Return None for a whole name that is not listed, since its class may yet be loaded."""
    if given in points:
        return points[given]
    found = [name for name in points if is_named_by(name, given)]
    if len(found) == 1:
        return points[found[0]]
    if found:
        shown = "; ".join(found[:_SHOWN])
        raise FieldError("point", f"{len(found)} points fit. Give one in full, such as: {shown}")
    if is_whole_name(given):
        return None
    methods = {".".join(name.partition("(")[0].split(".")[-2:]): name for name in points}
    nearest = difflib.get_close_matches(given, methods, 1)
    hint = f" Did you mean {methods[nearest[0]]}?" if nearest else ""
    raise FieldError("point", f"there is no such point.{hint} `meshsleuth points` lists them.")
