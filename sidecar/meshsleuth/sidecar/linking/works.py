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
_EARLY, _LATE = -2, 1
"""Celery's main process acknowledges while a child starts, so a quick call may get there first.

It therefore takes three late acknowledgements in a row to undo an early one.
"""
_HANDED_OVER_WITHIN_S = 0.05
"""A judgement: how soon after a task's last call its process usually starts the next."""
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
    """The one that makes its calls, or is expected to."""
    calls: int = 0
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
        """For each operation, from `_EARLY` to `_LATE`. Zero if the order is not known."""
        self._usual_calls: dict[str, float] = {}
        """A running mean, which holds even if some calls went to a neighbouring work."""
        self._ended = 0
        self._process_overlaps_until = self._consumer_overlaps_until = 0
        """Until this many works have ended, one process, or the consumer, runs several at once."""
        self._busy_at = 0.0

    def add(self, work: OpenCall, delivered_on: Route, tag: object) -> None:
        self.open[work], self._waiting[work] = _Work(delivered_on, tag), None
        if tag is not None:
            self.by_tag[tag] = work

    def remove(self, work: OpenCall) -> None:
        state = self.open.pop(work)
        if self.by_tag.get(state.tag) is work:
            del self.by_tag[state.tag]
        if state.has_begun:
            usual = self._usual_calls.get(work.operation, state.calls)
            self._usual_calls[work.operation] = usual + (state.calls - usual) / 10
        self._unlist(work)
        self._ended += 1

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
        state, delivered_at = self.open[work], work.started
        state.tag, state.acknowledged_at = None, now
        order = self._late_acks.get(work.operation, 0)
        if state.had_no_rival and not state.open_calls:
            order = self._late_acks[work.operation] = min(_LATE, order + 1)
        ends = order > 0 if _is_task(work) else order > 0 or (order == 0 and state.calls > 0)
        if ends and state.calls and state.process and not self._is_serial(None):
            self._hand_over_process(work, now)
        if not state.calls:
            ends &= not _is_task(work)
            self._unlist(work)
            self._acknowledged[work] = None
            if not ends:
                self._take_over_process(work, delivered_at, now)
        self.begin(work, now)
        work.progressed = self._busy_at = now
        return ends

    def _take_over_process(self, work: OpenCall, delivered_at: float, now: float) -> None:
        """A message that has had to wait starts in the process that has just finished another."""
        idle = [
            other
            for other in islice(reversed(self._active), _ACTIVE_CANDIDATES)
            if self.open[other].process
            and self._may_be_done(other)
            and other.progressed > delivered_at
        ]
        just_now = [other for other in idle if now - other.progressed < _HANDED_OVER_WITHIN_S]
        if finished := [*filter(self._has_made_usual_calls, idle)] or just_now:
            last = max(finished, key=_progress)
            self.open[work].process = self.open[last].process
            self._unlist(last)

    def _hand_over_process(self, ended: OpenCall, now: float) -> None:
        """The process that has just fallen quiet has sent this acknowledgement, and is free.

        If we had thought it busy with another work, the two were mixed up, and change places.
        """
        last = max(islice(reversed(self._active), _ACTIVE_CANDIDATES), key=_progress, default=ended)
        state, other = self.open[ended], self.open[last]
        if not other.open_calls and now - last.progressed < _HANDED_OVER_WITHIN_S:
            state.process, other.process = other.process, state.process
        for work in islice(self._waiting, 2 * _ACTIVE_CANDIDATES):
            if not self.open[work].process and now - work.started > _HANDED_OVER_WITHIN_S:
                self.open[work].process = state.process
                break

    def _may_be_done(self, work: OpenCall) -> bool:
        return self.open[work].tag is None and not self.open[work].open_calls

    def _has_made_usual_calls(self, work: OpenCall) -> bool:
        return self.open[work].calls >= round(self._usual_calls.get(work.operation, 0))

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
            self._note_overlap(process)
        unsettled = [work for work in active if self.open[work].tag is not None]
        if unsettled and self._is_serial(process):
            return unsettled[:1]
        started = list(islice(reversed(self._acknowledged), _ACTIVE_CANDIDATES))
        if (
            process
            and self._is_serial(process)
            and (found := self._in_pool(process, active, started))
        ):
            return [found]
        if started and self._starts_with_ack(started[0]):
            if self._is_serial(None):
                return started[:1]
            # Guesses teach the next ones, so one work could come to take the calls of all.
            active = [work for work in active if not self._has_made_usual_calls(work)]
        following = self._next_in_turn(started, has_active=bool(active))
        if process and opens_connection and any(self.open[w].tag is None for w in following):
            # A pool's process connects anew for each task, as Django's do.
            active = [work for work in active if not self._may_be_done(work)]
        return [*active, *following]

    def _in_pool(
        self, process: int, active: list[OpenCall], started: list[OpenCall]
    ) -> OpenCall | None:
        """For a process that runs one work at a time.

        `started` has the newest first. An older one may have been passed over, and if it took
        this call, all works after it would get their neighbours' calls.
        """
        if expected := [work for work in started if self.open[work].process == process]:
            return expected[0]
        free = [work for work in started if not self.open[work].process]
        if not active:
            waiting = list(islice(self._waiting, _WAITING_CANDIDATES))
            turns = [w for own in (process, None) for w in waiting if self.open[w].process == own]
            is_late = turns and self._late_acks.get(turns[0].operation, 0) > 0
            return free[0] if free else turns[0] if is_late else None
        current = active[0]
        if not self._starts_with_ack(current):
            return None
        later = [work for work in free if work.progressed > current.progressed]
        return later[0] if later and self._has_made_usual_calls(current) else current

    def _note_overlap(self, process: int | None) -> None:
        self._consumer_overlaps_until = self._ended + _CONCURRENT_FOR_WORKS
        if process:
            self._process_overlaps_until = self._consumer_overlaps_until

    def _is_serial(self, process: int | None) -> bool:
        """Say whether this process, or else the whole consumer, runs one work at a time."""
        until = self._process_overlaps_until if process else self._consumer_overlaps_until
        return self._ended >= until

    def _active_in(self, process: int | None) -> list[OpenCall]:
        latest = islice(reversed(self._active), _ACTIVE_CANDIDATES)
        active = [work for work in latest if process in (None, self.open[work].process)]
        return active[:1] if self._is_serial(process) else active

    def _next_in_turn(self, started: list[OpenCall], *, has_active: bool) -> list[OpenCall]:
        """Messages are taken up in order, so of those that wait only the first can be calling."""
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
        return self._late_acks.get(work.operation, 0) < 0

    def called(self, work: OpenCall, call: OpenCall) -> None:
        self.begin(work, call.started)
        state = self.open[work]
        if not state.calls:
            self._note_first_call(work, call)
        for before in self._active_in(call.route.process) if call.route.process else ():
            if (
                before is not work
                and self._is_serial(call.route.process)
                and self._may_be_done(before)
            ):
                self._unlist(before)  # Its process has gone on.
        state.calls += 1
        last = next(reversed(self._active), None)
        if last and len({self.open[last].process, call.route.process} - {None}) > 1:
            self._note_overlap(None)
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


def _progress(work: OpenCall) -> float:
    return work.progressed


def _is_task(work: OpenCall) -> bool:
    return work.operation.startswith("task ")
