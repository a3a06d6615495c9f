"""The messages that a consumer has been given. The handling of each is a work.

A work is a request with no response. If its consumer acknowledges it after its calls, that is its
end. Celery acknowledges a task before it runs it, and many consumers never do. Then the work is
taken to have ended with its last call, once no further one has come for a while.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from meshsleuth.contracts.records import DETACHED, UNAWAITED
from meshsleuth.sidecar.calls.open_call import OpenCall, Route

MAX_OPEN = 10_000
_LINGER_S = 1.0
_JOINED_WITHIN_S, _RECORDED_WITHIN_S = 10.0, 25.0
"""With the life of a publication, these add up to the minute for which a transaction is open."""
_WAITING_CANDIDATES, _ACTIVE_CANDIDATES = 64, 16


@dataclass(slots=True)
class _Work:
    delivered_on: Route
    tag: object
    """None if it needs no acknowledgement, or has had it."""
    is_acknowledged: bool = False
    has_begun: bool = False
    process: int | None = None
    open_calls: int = 0


class Works:
    def __init__(self) -> None:
        self.open: dict[OpenCall, _Work] = {}
        self.by_tag: dict[object, OpenCall] = {}
        self._waiting: dict[OpenCall, None] = {}
        """Those that have made no call, the oldest first."""
        self._active: dict[OpenCall, None] = {}
        """The others, in the order of their last calls."""
        self._busy_at = 0.0

    def add(self, work: OpenCall, delivered_on: Route, tag: object) -> None:
        self.open[work], self._waiting[work] = _Work(delivered_on, tag), None
        if tag is not None:
            self.by_tag[tag] = work

    def remove(self, work: OpenCall) -> None:
        self.by_tag.pop(self.open.pop(work).tag, None)
        self._waiting.pop(work, None)
        self._active.pop(work, None)

    def has_begun(self, work: OpenCall) -> bool:
        return self.open[work].has_begun

    def begin(self, work: OpenCall, now: float) -> None:
        """A consumer fetches messages ahead, and the time that they wait there is not their own."""
        state = self.open[work]
        if state.has_begun:
            return
        state.has_begun = True
        if now - work.started > _JOINED_WITHIN_S and work.parent_id:
            work.root, work.parent_id, work.link = work.id, None, "entry"
            work.flags &= ~(UNAWAITED | DETACHED)
        if not work.faults:
            work.started = min(now, max(work.started, self._busy_at))
        work.progressed = max(work.progressed, work.started)

    def acknowledge(self, work: OpenCall, now: float) -> bool:
        """Say whether that ends it."""
        state = self.open[work]
        state.tag, state.is_acknowledged = None, True
        self.begin(work, now)
        work.progressed = self._busy_at = now
        return work in self._active and not work.operation.startswith("task ")

    def take_unacknowledged(self, route: Route) -> list[OpenCall]:
        """Celery on Redis acknowledges on another connection, so its tags stay."""
        return [
            work
            for tag, work in self.by_tag.items()
            if self.open[work].delivered_on is route and not isinstance(tag, bytes)
        ]

    def candidates(self, process: int | None, *, opens_connection: bool) -> list[OpenCall]:
        """Messages are taken up in order, so of those that wait only the first can be calling."""
        first: dict[str, OpenCall] = {}
        waiting = list(islice(self._waiting, _WAITING_CANDIDATES))
        for work in sorted(waiting, key=lambda work: not self.open[work].is_acknowledged):
            first.setdefault(work.operation, work)
        latest = islice(reversed(self._active), _ACTIVE_CANDIDATES)
        active = [work for work in latest if process in (None, self.open[work].process)]
        if process and first and opens_connection:
            # A pool's process connects anew for each task, as Django's do.
            active = [work for work in active if self.open[work].open_calls or not work.children]
        return [*active, *first.values()]

    def called(self, work: OpenCall, call: OpenCall) -> None:
        self.begin(work, call.started)
        state = self.open[work]
        state.process, state.open_calls = call.route.process, state.open_calls + 1
        self._waiting.pop(work, None)
        self._active.pop(work, None)
        self._active[work] = None

    def call_ended(self, work: OpenCall, now: float) -> None:
        self.open[work].open_calls -= 1
        work.progressed = self._busy_at = now

    def over(self, now: float) -> Iterator[OpenCall]:
        """Yield those that are to be recorded, though nothing has marked their end."""
        for work, state in list(self.open.items()):
            if not state.has_begun:
                waited_s = now - work.progressed
                is_passed_over = now - self._busy_at > _LINGER_S or waited_s > _JOINED_WITHIN_S
                if state.tag is None and waited_s > _LINGER_S and is_passed_over:
                    yield work
            elif now - work.started > _RECORDED_WITHIN_S or (
                state.tag is None and not state.open_calls and now - work.progressed > _LINGER_S
            ):
                yield work
