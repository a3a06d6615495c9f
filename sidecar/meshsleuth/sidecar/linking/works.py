"""The messages that a consumer has been given. The handling of each is a work.

A work is a request with no response. If its consumer acknowledges it after its calls, that is its
end. Celery acknowledges a task as it starts it, and many consumers never do. Then the work is
taken to have ended with its last call, once no further one has come for a while.

Under a backlog the two orders look alike: calls and acknowledgements take turns. So the order is
learned for each operation, and only from works whose first call could have been no other's.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from meshsleuth.contracts.records import DETACHED, UNAWAITED
from meshsleuth.sidecar.calls.open_call import OpenCall, Route

MAX_OPEN = 10_000
_LINGER_S = 1.0
_JOINED_WITHIN_S, _RECORDED_WITHIN_S = 10.0, 25.0
"""With the life of a publication, these add up to the minute for which a transaction is open."""
_WAITING_CANDIDATES, _ACTIVE_CANDIDATES = 64, 16
_EARLY = -1
_LATE_TASKS_TO_BELIEVE = 3
"""Celery's main process acknowledges while a child starts, so a quick call may get there first."""
_CONCURRENT_FOR_WORKS = 100
"""For this many works after two calls have overlapped, the consumer may run several at once."""


@dataclass(slots=True)
class _Work:
    delivered_on: Route
    tag: object
    """None if it needs no acknowledgement, or has had it."""
    acknowledged_at: float | None = None
    has_begun: bool = False
    is_held_back: bool = False
    had_no_rival: bool = False
    """At its first call."""
    process: int | None = None
    open_calls: int = 0


class Works:
    def __init__(self) -> None:
        self.open: dict[OpenCall, _Work] = {}
        self.by_tag: dict[object, OpenCall] = {}
        self._waiting: dict[OpenCall, None] = {}
        """Those that have made no call and have had no acknowledgement, the oldest first."""
        self._acknowledged: dict[OpenCall, None] = {}
        """Those that have had it, and have made no call."""
        self._active: dict[OpenCall, None] = {}
        """Those that have made a call, in the order of their last calls."""
        self._late_acks: dict[str, int] = {}
        """For each operation, how many in a row came after the calls. Or else `_EARLY`."""
        self._concurrent_for = self._pool_for = 0
        """Count down the works for which one process may run several, or several run one each."""
        self._busy_at = 0.0

    def add(self, work: OpenCall, delivered_on: Route, tag: object) -> None:
        self.open[work], self._waiting[work] = _Work(delivered_on, tag), None
        if tag is not None:
            self.by_tag[tag] = work

    def remove(self, work: OpenCall) -> None:
        if self.by_tag.get(tag := self.open.pop(work).tag) is work:
            del self.by_tag[tag]
        self._unlist(work)
        self._concurrent_for = max(0, self._concurrent_for - 1)
        self._pool_for = max(0, self._pool_for - 1)

    def _unlist(self, work: OpenCall) -> None:
        for works in (self._waiting, self._acknowledged, self._active):
            works.pop(work, None)

    @contextmanager
    def held_back(self, works: Sequence[OpenCall], clock: Callable[[], float]) -> Iterator[None]:
        """While a fault keeps these from their consumer, they can neither call nor be over."""
        states = {work: self.open[work] for work in works if work in self.open}
        for state in states.values():
            state.is_held_back = True
        try:
            yield
        finally:
            for work, state in states.items():
                state.is_held_back, work.progressed = False, clock()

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
        state, has_called = self.open[work], work in self._active
        state.tag, state.acknowledged_at = None, now
        self.begin(work, now)
        work.progressed = self._busy_at = now
        late_acks = self._late_acks.get(work.operation, 0)
        if state.had_no_rival and not state.open_calls:
            late_acks = self._late_acks[work.operation] = max(0, late_acks) + 1
        if not has_called:
            self._unlist(work)
            self._acknowledged[work] = None
        if _is_task(work):
            return has_called and late_acks >= _LATE_TASKS_TO_BELIEVE
        return late_acks > 0 or (has_called and late_acks != _EARLY)

    def set_aside(self, work: OpenCall, now: float) -> None:
        """Its consumer has given it back. That is recorded later, unless it is released first."""
        self.begin(work, now)
        self._unlist(work)
        work.progressed = self._busy_at = now

    def unacknowledged_on(self, route: Route, *, with_celery_on_redis: bool) -> list[OpenCall]:
        return [
            work
            for tag, work in self.by_tag.items()
            if self.open[work].delivered_on is route
            and (with_celery_on_redis or not isinstance(tag, bytes))
        ]

    def candidates(self, process: int | None, *, opens_connection: bool) -> list[OpenCall]:
        """Return the works that may be making a call from this process, if that is known."""
        active = self._active_in(process)
        if any(self.open[work].open_calls for work in active):
            self._concurrent_for = _CONCURRENT_FOR_WORKS
        unsettled = [work for work in active if self.open[work].tag is not None]
        if unsettled and not self._concurrent_for:
            return unsettled[:1]
        following = self._next_in_turn(has_active=bool(active))
        started = next(reversed(self._acknowledged), None)
        if started and self._starts_with_ack(started) and self._is_serial:
            return [started]
        has_moved_on = any(self.open[work].tag is None for work in following)
        if process and opens_connection and has_moved_on:
            # A pool's process connects anew for each task, as Django's do.
            active = [work for work in active if self.open[work].open_calls or work in unsettled]
        return [*active, *following]

    @property
    def _is_serial(self) -> bool:
        """Then the consumer has left its last message by the time that it starts the next."""
        return not (self._concurrent_for or self._pool_for)

    def _active_in(self, process: int | None) -> list[OpenCall]:
        latest = islice(reversed(self._active), _ACTIVE_CANDIDATES)
        active = [work for work in latest if process in (None, self.open[work].process)]
        return active if self._concurrent_for else active[:1]

    def _next_in_turn(self, *, has_active: bool) -> list[OpenCall]:
        """Messages are taken up in order, so of those that wait only the first can be calling."""
        started = list(islice(reversed(self._acknowledged), _ACTIVE_CANDIDATES))
        started_at = self.open[started[0]].acknowledged_at if started else None
        first: dict[str, OpenCall] = {}
        for work in islice(self._waiting, _WAITING_CANDIDATES):
            state = self.open[work]
            if state.tag is None:
                may_call = True
            elif started_at is not None:
                may_call = work.started > started_at and not self._starts_with_ack(work)
            else:
                may_call = not (has_active and self._starts_with_ack(work))
            if may_call and not state.is_held_back:
                # Celery's pool takes its tasks in order, whatever their names.
                first.setdefault("task" if _is_task(work) else work.operation, work)
        return [*started, *first.values()]

    def _starts_with_ack(self, work: OpenCall) -> bool:
        return self._late_acks.get(work.operation) == _EARLY

    def called(self, work: OpenCall, call: OpenCall) -> None:
        self.begin(work, call.started)
        state = self.open[work]
        if work not in self._active:
            self._note_first_call(work, call)
        last = next(reversed(self._active), None)
        if last and len({self.open[last].process, call.route.process} - {None}) > 1:
            self._pool_for = _CONCURRENT_FOR_WORKS
        state.process, state.open_calls = call.route.process, state.open_calls + 1
        self._unlist(work)
        self._active[work] = None

    def _note_first_call(self, work: OpenCall, call: OpenCall) -> None:
        state = self.open[work]
        if state.acknowledged_at is None:
            state.had_no_rival = not (self._acknowledged or self._active_in(call.route.process))
            return
        if _is_task(work) or not self._active:
            self._late_acks[work.operation] = _EARLY
        if not work.faults:
            work.started = state.acknowledged_at  # It may have waited for a countdown.

    def call_ended(self, work: OpenCall, now: float) -> None:
        self.open[work].open_calls -= 1
        work.progressed = self._busy_at = now

    def over(self, now: float) -> Iterator[OpenCall]:
        """Yield those that are to be recorded, though nothing has marked their end."""
        for work, state in list(self.open.items()):
            quiet_s = now - work.progressed
            is_settled = (state.tag is None or bool(work.error)) and not state.is_held_back
            if not state.has_begun:
                is_passed_over = now - self._busy_at > _LINGER_S or quiet_s > _JOINED_WITHIN_S
                if is_settled and quiet_s > _LINGER_S and is_passed_over:
                    yield work
            elif now - work.started > _RECORDED_WITHIN_S or (
                is_settled and not state.open_calls and quiet_s > _LINGER_S
            ):
                yield work


def _is_task(work: OpenCall) -> bool:
    return work.operation.startswith("task ")
