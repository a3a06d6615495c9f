"""Check a new fault against what the stack has been seen to do."""

import difflib
from random import Random

from redis.asyncio import Redis

from meshsleuth.common.errors import FieldError
from meshsleuth.contracts.faults.actions import Throw
from meshsleuth.contracts.faults.spec import FaultSpec
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.diagnoser.control.injection_points import choose_point, read_points
from meshsleuth.diagnoser.control.services import protocols_of
from meshsleuth.diagnoser.counts.tallies import EdgeCount
from meshsleuth.diagnoser.storage.windows import read_recent_counts

_LATELY_S, _DAY_S = 300, 86400


async def check_fault(redis: Redis, spec: FaultSpec) -> str | None:
    """Refuse a fault that can hit nothing, and return a warning for one that may hit nothing.

    A Java method that is named in short gets its full name in `spec`.
    """
    if spec.point:
        return await _check_point(redis, spec)
    if spec.operation:
        spec.check_operation()
        return await _check_operation(redis, spec.service, spec.operation)
    if any(map(spec.fault.unsupported_field, PROTOCOLS.values())):
        edges = await _calls_to(redis, spec.service, _LATELY_S)
        names = protocols_of(edges or await _calls_to(redis, spec.service, _DAY_S))
        seen = [PROTOCOLS[name] for name in names if name in PROTOCOLS]
        spec.require_a_protocol_to_hit(seen, f"{spec.service} has had only")
    return None


async def _check_point(redis: Redis, spec: FaultSpec) -> str | None:
    listing = await read_points(redis, spec.service)
    point = choose_point({point.name: point for point in listing.points}, spec.point or "")
    if point is None:
        return f"{spec.service} has not loaded this point yet. `meshsleuth points` lists them."
    if point.problem and isinstance(spec.fault.decide(Random(0)), Throw):
        raise FieldError("point", f"{point.problem}. Choose another.")
    spec.point = point.name
    return None if point.reached else "No call has reached this point yet."


async def _check_operation(redis: Redis, service: str, operation: str) -> str | None:
    """An unknown operation may be a typing error, or may just not have been called yet."""
    seen = {edge.operation for edge in await _calls_to(redis, service, _LATELY_S)}
    if operation in seen:
        return None
    nearest = difflib.get_close_matches(operation, sorted(seen), n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return f"{service} has had no call of {operation!r} lately.{hint}"


async def _calls_to(redis: Redis, service: str, length_s: float) -> list[EdgeCount]:
    edges = (await read_recent_counts(redis, length_s)).edges()
    return [edge for edge in edges if edge.service == service]
