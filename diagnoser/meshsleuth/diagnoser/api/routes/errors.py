"""Exceptions and error lines, grouped and counted, whether or not a request had them."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from aiohttp import web
from pydantic import Field
from redis.asyncio import Redis

from meshsleuth.common.web.problems import ProblemError
from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.errors import ErrorGroup, Errors
from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.records import LoggedError
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.state import REDIS
from meshsleuth.diagnoser.api.window_query import WindowQuery
from meshsleuth.diagnoser.control.services import known_services
from meshsleuth.diagnoser.counts.logs import errors_in
from meshsleuth.diagnoser.counts.tallies import Slice, profile_of
from meshsleuth.diagnoser.ranking.sampling import evenly
from meshsleuth.diagnoser.storage import kept_transactions
from meshsleuth.diagnoser.storage.windows import Window, as_moment, read_slices, read_window
from meshsleuth.diagnoser.transactions.assembly import Assembled

_EXAMPLES = 3
_SPREAD_FAILURES, _NEAREST_FAILURES, _MAX_NEAREST = 300, 10, 300
"""Bound the transactions that one answer reads. A rare error's are sought around its last time."""
_MAX_CLOSER_LOOKS = 8
"""How many wide buckets one answer reads again by the second, for the commonest errors' times."""

type _Key = tuple[str, LoggedError]
"""With its service."""


class ErrorsQuery(WindowQuery):
    service: str | None = None
    limit: int = Field(50, ge=1, le=1000)
    cursor: int = Field(0, ge=0, description="The `next` of the previous page.")


@dataclass
class _Group:
    first: Slice
    last: Slice
    instances: Counter[str | None] = field(default_factory=Counter)
    operations: Counter[str] = field(default_factory=Counter)
    examples: dict[str, None] = field(default_factory=dict)


async def get_errors(request: web.Request, query: ErrorsQuery) -> Errors:
    """List exceptions and error lines by service, type, message and frame, the commonest first."""
    redis = request.app[REDIS]
    now_s = await store.now_s(redis)
    window = await read_window(redis, *query.bounds(now_s), now_s)
    groups = await asyncio.to_thread(_groups_in, window.slices)
    if query.service is not None:
        await _refuse_unknown(redis, query.service, {service for service, _ in groups})
        groups = {key: group for key, group in groups.items() if key[0] == query.service}
    ordered = sorted(groups, key=lambda key: (-groups[key].instances.total(), repr(key)))
    end = query.cursor + query.limit
    page = {key: groups[key] for key in ordered[query.cursor : end]}
    if page:
        await _narrow_times(redis, page, now_s)
        await _add_examples(redis, page, window)
    return Errors(
        items=[_view(key, group) for key, group in page.items()],
        next=str(end) if end < len(groups) else None,
        start=as_moment(window.start_s),
        end=as_moment(window.end_s),
        groups=len(groups),
        count=sum(group.instances.total() for group in groups.values()),
    )


def _groups_in(slices: list[Slice]) -> dict[_Key, _Group]:
    groups: dict[_Key, _Group] = {}
    for part in slices:
        for service, instance, error, count in errors_in(profile_of(part.tally)):
            group = groups.setdefault((service, error), _Group(part, part))
            group.instances[instance] += count
            # Partitions are rolled up apart, so a wide slice may outlast a later, narrow one.
            group.last = max(group.last, part, key=lambda one: one.end_s)
    return groups


async def _refuse_unknown(redis: Redis, service: str, with_errors: set[str]) -> None:
    if service in with_errors or service in (known := await known_services(redis)):
        return
    names = ", ".join(sorted({*known, *with_errors})) or "none"
    raise ProblemError(404, f"service: {service[:253]!r} is unknown. Known: {names}.")


async def _narrow_times(redis: Redis, groups: Mapping[_Key, _Group], now_s: float) -> None:
    """A window is mostly read in minutes, and the second at which an error began matters."""
    ends = ((part.start_s, part.end_s) for g in groups.values() for part in (g.first, g.last))
    wide = [(start_s, end_s) for start_s, end_s in dict.fromkeys(ends) if end_s - start_s > 1]
    for bounds_s in wide[:_MAX_CLOSER_LOOKS]:
        closer = await read_slices(redis, *bounds_s, now_s, by_the_second=True)
        for key, finer in (await asyncio.to_thread(_groups_in, closer)).items():
            if group := groups.get(key):
                group.first = finer.first if group.first[:2] == bounds_s else group.first
                group.last = finer.last if group.last[:2] == bounds_s else group.last


async def _add_examples(redis: Redis, groups: Mapping[_Key, _Group], window: Window) -> None:
    # Only an exception is kept with its call.
    last_times_s = [
        (service, group.last.end_s)
        for (service, error), group in groups.items()
        if error.kind == "exception"
    ]
    if not last_times_s:
        return
    indexed = await kept_transactions.read_index(
        redis, ["fail"], window.start_s, window.end_s, None
    )
    keys = await asyncio.to_thread(_worth_reading, indexed, last_times_s)
    stored = await kept_transactions.read_transactions(redis, keys)

    def add() -> None:
        for transaction in map(window.renames.assemble, stored):
            for key, operation in _exceptions_in(transaction):
                if group := groups.get(key):
                    group.operations[operation] += 1
                    group.examples[transaction.trace] = None

    await asyncio.to_thread(add)


def _worth_reading(
    newest_first: list[kept_transactions.TimedEntry], last_times_s: list[tuple[str, float]]
) -> list[str]:
    """Take services, each with the last time of one of its exceptions."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, (_, entry) in enumerate(newest_first):
        for service in {service for service, _ in entry.components}:
            places[service].append(place)
    involved = {place for service, _ in set(last_times_s) for place in places[service]}
    chosen = set(evenly(sorted(involved), _SPREAD_FAILURES))
    # The rarest first, since the even sample is likeliest to have missed them.
    for service, last_s in last_times_s[::-1][: _MAX_NEAREST // _NEAREST_FAILURES]:
        gaps_s = (
            (abs(newest_first[place].at_s - last_s + 0.5), place) for place in places[service]
        )
        chosen |= {place for _, place in sorted(gaps_s)[:_NEAREST_FAILURES]}
    return [newest_first[place].entry.key for place in sorted(chosen)]


def _exceptions_in(transaction: Assembled) -> Iterator[tuple[_Key, str]]:
    """Yield each with its operation. A client span leaves its own on the call that it made."""
    for call in (*transaction.calls.values(), *transaction.caller_views.values()):
        if call.exception:
            error = grouping.exception(call.exception, call.frame)
            owners = call, transaction.calls.get(call.parent or "")
            yield from (((one.service, error), one.operation) for one in owners if one)


def _view(key: _Key, group: _Group) -> ErrorGroup:
    service, error = key
    return ErrorGroup(
        service=service,
        kind=error.kind,
        type=error.type,
        message=error.message,
        frame=error.frame,
        count=group.instances.total(),
        first_seen=as_moment(group.first.start_s),
        last_seen=as_moment(group.last.end_s - 1),
        instances=[name for name, _ in group.instances.most_common() if name],
        operations=[name for name, _ in group.operations.most_common()],
        examples=list(group.examples)[:_EXAMPLES],
    )


ROUTES = [Route("GET", "/api/v1/errors", get_errors, Errors, ErrorsQuery)]
