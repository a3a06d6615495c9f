"""Failures and latency over time, beside deploys, restarts and faults."""

from collections.abc import Iterable, Iterator

from aiohttp import web

from meshsleuth.common.web.routing import Route
from meshsleuth.contracts.api.timeline import Mark, Timeline
from meshsleuth.contracts.faults.spec import Fault
from meshsleuth.contracts.fleet.events import Event
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.state import FAULT_CONTROL, PROJECT, REDIS, STEP_READER
from meshsleuth.diagnoser.api.window_query import WindowQuery
from meshsleuth.diagnoser.counts.histograms import quantile_ms
from meshsleuth.diagnoser.storage.events import read_events
from meshsleuth.diagnoser.storage.timeline import step_starts
from meshsleuth.diagnoser.storage.windows import as_moment

MAX_MARKS = 200


async def get_timeline(request: web.Request, query: WindowQuery) -> Timeline:
    """Give transactions and their latency in even steps, with the newest 200 events and faults."""
    app = request.app
    now_s = await store.now_s(app[REDIS])
    starts = step_starts(*query.bounds(now_s), now_s)
    steps = await app[STEP_READER].read(starts, now_s)
    start, end = as_moment(starts.start), as_moment(starts.stop)
    events = await read_events(app[REDIS], starts.stop)
    marks = [*_event_marks(events), *map(_fault_mark, await app[FAULT_CONTROL].read_all())]
    within = (mark for mark in marks if mark.at < end and start <= (mark.until or mark.at))
    return Timeline(
        project=app[PROJECT],
        start=start,
        end=end,
        step_s=starts.step,
        passed=[step.passed for step in steps],
        failed=[step.failed for step in steps],
        latency_p50_ms=[quantile_ms(step.durations, 0.5) for step in steps],
        latency_p95_ms=[quantile_ms(step.durations, 0.95) for step in steps],
        marks=sorted(within, key=lambda mark: mark.at)[-MAX_MARKS:],
    )


def _event_marks(events: Iterable[Event]) -> Iterator[Mark]:
    for event in events:
        if event.kind != "seen":
            subject = event.service if event.is_of_service else event.instance
            text, at = f"{subject} {event.text}", as_moment(event.at_s)
            yield Mark(kind=event.kind, service=event.service, text=text, at=at)


def _fault_mark(fault: Fault) -> Mark:
    text = f"Injected into {fault.service}: {fault.effect}"
    at, until = fault.started_at, fault.ends_at
    return Mark(kind="fault", service=fault.service, text=text, at=at, until=until)


ROUTES = [Route("GET", "/api/v1/timeline", get_timeline, Timeline, WindowQuery)]
