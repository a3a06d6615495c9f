"""Say which of a consumer's works may be making a call. Messages are taken up in their order.

Some consumers acknowledge a message after its calls, and Celery before them. Under a backlog the
two look alike: calls and acknowledgements take turns. So the order is learned for each operation,
and only from works whose first call could have been no other's.

Nothing on the wire says which process of a pool has taken a message. But a process falls quiet
just before an acknowledgement, and acknowledgements come in the order in which processes finish.
So wherever several fit, the earliest goes with the earliest. Two processes that finish within the
same millisecond or two may still change places, since the pool then takes them in either order.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.linking.consumers.usual_gaps import UsualGaps

_WAITING_CANDIDATES, _ACTIVE_CANDIDATES = 64, 16
_EARLY, _SURELY_LATE, _LATE = -2, 2, 3
"""Celery's main process acknowledges while a child starts, so a quick call may get there first.

It therefore takes three late acknowledgements in a row to undo an early one. Once the order
is surely late, a task that was acknowledged with no call has made none, and is not about to.
"""
_OVERTAKEN_WITHIN_S = 0.02
"""A judgement: an acknowledgement this long after the first call lost no race, and counts twice."""
_FIRST_ACK_GAP_S = 0.005
"""From a task's last call to the acknowledgement that follows, until that has been measured."""
_HANDED_OVER_WITHIN_S = 0.05
"""A judgement: how soon after a task's last call its process usually starts the next."""
_CONCURRENT_FOR_WORKS = 100
"""For this many works after two calls have overlapped, the consumer may run several at once."""


@dataclass(slots=True)
class WorkState:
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
    first_called_at: float = 0.0
    calls: int = 0
    open_calls: int = 0


class WorkTurns:
    def __init__(self, open_works: Mapping[OpenCall, WorkState]) -> None:
        self.open = open_works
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
        self._ack_to_first_call = UsualGaps(0)
        self._last_call_to_ack = UsualGaps(_FIRST_ACK_GAP_S)
        self._ended = 0
        self._process_overlaps_until = self._consumer_overlaps_until = 0
        """Until this many works have ended, one process, or the consumer, runs several at once."""

    def add(self, work: OpenCall) -> None:
        self._waiting[work] = None

    def remove(self, work: OpenCall, state: WorkState) -> None:
        if state.has_begun:
            usual = self._usual_calls.get(work.operation, state.calls)
            self._usual_calls[work.operation] = usual + (state.calls - usual) / 10
        self.pass_over(work)
        self._ended += 1

    def pass_over(self, work: OpenCall) -> None:
        """Make it no candidate for further calls."""
        for works in (self._waiting, self._acknowledged, self._active):
            works.pop(work, None)

    def acknowledged(self, work: OpenCall, now: float) -> bool:
        """Say whether that ends it."""
        state, delivered_at = self.open[work], work.started
        order = self._late_acks.get(work.operation, 0)
        if state.had_no_rival and not state.open_calls:
            weight = 2 if now - state.first_called_at > _OVERTAKEN_WITHIN_S else 1
            order = self._late_acks[work.operation] = min(_LATE, order + weight)
        ends = order > 0 if _is_task(work) else order > 0 or (order == 0 and state.calls > 0)
        is_over = order >= _SURELY_LATE and any(other is not work for other in self._waiting)
        if ends and (state.calls or is_over) and state.process and not self.is_serial(None):
            self._hand_over_process(work, now)
        if not state.calls:
            ends &= is_over or not _is_task(work)
            self.pass_over(work)
            self._acknowledged[work] = None
            if not ends:
                self._take_over_process(work, delivered_at, now)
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
            last = self._first_to_finish(finished, now)
            self.open[work].process = self.open[last].process
            self.pass_over(last)

    def _hand_over_process(self, ended: OpenCall, now: float) -> None:
        """The process that has just fallen quiet has sent this acknowledgement, and is free.

        If we had thought it busy with another work, the two were mixed up, and change places.
        """
        state = self.open[ended]
        quiet = [
            work
            for work in islice(reversed(self._active), _ACTIVE_CANDIDATES)
            if not self.open[work].open_calls and now - work.progressed < _HANDED_OVER_WITHIN_S
        ]
        if quiet and state.calls:
            finished = self._first_to_finish(quiet, now)
            other = self.open[finished]
            state.process, other.process = other.process, state.process
            state.calls, other.calls = other.calls, state.calls
            finished.progressed = ended.progressed
        for work in islice(self._waiting, 2 * _ACTIVE_CANDIDATES):
            has_waited = work is not ended and now - work.started > _HANDED_OVER_WITHIN_S
            if has_waited and not self.open[work].process:
                self.open[work].process = state.process
                break

    def _first_to_finish(self, quiet: list[OpenCall], now: float) -> OpenCall:
        """Choose the work whose end has led to the acknowledgement that has just come."""
        gaps, done = self._last_call_to_ack, [*filter(self._has_made_usual_calls, quiet)]
        if len(done) == 1:
            gaps.note(done[0].operation, now - done[0].progressed)
        due = [work for work in done if gaps.is_usual(work.operation, now - work.progressed)]
        return min(due, key=_progress) if due else max(quiet, key=_progress)

    def _first_to_start(self, newest_first: list[OpenCall], now: float) -> OpenCall:
        """Choose among acknowledged works that have made no call.

        One that has been silent for too long may never call. If it took this call, all works after
        it would get their neighbours' calls.
        """
        gaps = self._ack_to_first_call
        due = (w for w in reversed(newest_first) if gaps.is_usual(w.operation, now - w.progressed))
        return next(due, newest_first[0])

    def _may_be_done(self, work: OpenCall) -> bool:
        return self.open[work].tag is None and not self.open[work].open_calls

    def _has_made_usual_calls(self, work: OpenCall) -> bool:
        return self.open[work].calls >= round(self._usual_calls.get(work.operation, 0))

    def candidates(
        self, process: int | None, now: float, *, opens_connection: bool
    ) -> list[OpenCall]:
        """Return the works that may be making a call from this process, if that is known."""
        active = self._active_in(process)
        if any(self.open[work].open_calls for work in active):
            self._note_overlap(process)
        unsettled = [work for work in active if self.open[work].tag is not None]
        if unsettled and self.is_serial(process):
            return unsettled[:1]
        started = [
            work
            for work in islice(reversed(self._acknowledged), _ACTIVE_CANDIDATES)
            if not (self._waiting and self._late_acks.get(work.operation, 0) >= _SURELY_LATE)
        ]
        if (
            process
            and self.is_serial(process)
            and (found := self._in_pool(process, active, started, now))
        ):
            return [found]
        if started and self._starts_with_ack(started[0]):
            if self.is_serial(None):
                return started[:1]
            # Guesses teach the next ones, so one work could come to take the calls of all.
            active = [work for work in active if not self._has_made_usual_calls(work)]
        following = self._next_in_turn(started, has_active=bool(active))
        if process and opens_connection and any(self.open[w].tag is None for w in following):
            # A pool's process connects anew for each task, as Django's do.
            active = [work for work in active if not self._may_be_done(work)]
        return [*active, *following]

    def _in_pool(
        self, process: int, active: list[OpenCall], started: list[OpenCall], now: float
    ) -> OpenCall | None:
        """For a process that runs one work at a time. `started` has the newest first."""
        if expected := [work for work in started if self.open[work].process == process]:
            return expected[0]
        free = [work for work in started if not self.open[work].process]
        if not active:
            waiting = list(islice(self._waiting, _WAITING_CANDIDATES))
            turns = [w for own in (process, None) for w in waiting if self.open[w].process == own]
            is_late = turns and self._late_acks.get(turns[0].operation, 0) > 0
            return self._first_to_start(free, now) if free else turns[0] if is_late else None
        current = active[0]
        if not self._starts_with_ack(current):
            return None
        later = [work for work in free if work.progressed > current.progressed]
        has_gone_on = later and self._has_made_usual_calls(current)
        return self._first_to_start(later, now) if has_gone_on else current

    def _note_overlap(self, process: int | None) -> None:
        self._consumer_overlaps_until = self._ended + _CONCURRENT_FOR_WORKS
        if process:
            self._process_overlaps_until = self._consumer_overlaps_until

    def is_serial(self, process: int | None) -> bool:
        """Say whether this process, or else the whole consumer, runs one work at a time."""
        until = self._process_overlaps_until if process else self._consumer_overlaps_until
        return self._ended >= until

    def _active_in(self, process: int | None) -> list[OpenCall]:
        latest = islice(reversed(self._active), _ACTIVE_CANDIDATES)
        active = [work for work in latest if process in (None, self.open[work].process)]
        return active[:1] if self.is_serial(process) else active

    def _next_in_turn(self, started: list[OpenCall], *, has_active: bool) -> list[OpenCall]:
        """Messages are taken up in order, so of those that wait only the first can be calling."""
        started_at = self.open[started[0]].acknowledged_at if started else None
        first: dict[str, OpenCall] = {}
        for work in islice(self._waiting, _WAITING_CANDIDATES):
            state = self.open[work]
            awaits_ack = state.tag is not None and self._starts_with_ack(work)
            if not (state.is_held_back or (awaits_ack and (started or has_active))):
                # Celery's pool takes its tasks in order, whatever their names.
                first.setdefault("task" if _is_task(work) else work.operation, work)
        # One that was already waiting at that acknowledgement is behind the acknowledged work,
        # and so are all that came after it.
        return started + [
            work
            for work in first.values()
            if started_at is None or self.open[work].tag is None or work.started > started_at
        ]

    def _starts_with_ack(self, work: OpenCall) -> bool:
        return self._late_acks.get(work.operation, 0) < 0

    def called(self, work: OpenCall, call: OpenCall) -> None:
        state = self.open[work]
        if not state.calls:
            self._note_first_call(work, call)
        for before in self._active_in(call.route.process) if call.route.process else ():
            if (
                before is not work
                and self.is_serial(call.route.process)
                and self._may_be_done(before)
            ):
                self.pass_over(before)  # Its process has gone on.
        state.calls += 1
        last = next(reversed(self._active), None)
        if last and len({self.open[last].process, call.route.process} - {None}) > 1:
            self._note_overlap(None)
        state.process, state.open_calls = call.route.process, state.open_calls + 1
        self.pass_over(work)
        self._active[work] = None

    def _note_first_call(self, work: OpenCall, call: OpenCall) -> None:
        state = self.open[work]
        state.first_called_at = call.started
        if state.acknowledged_at is None:
            state.had_no_rival = not (self._acknowledged or self._active_in(call.route.process))
            return
        gaps = self._ack_to_first_call
        if len(self._acknowledged) == 1 or state.process or not gaps.knows(work.operation):
            gaps.note(work.operation, call.started - state.acknowledged_at)
        if _is_task(work) or not self._active:
            self._late_acks[work.operation] = _EARLY
        if not work.faults:
            work.started = state.acknowledged_at  # It may have waited for a countdown.


def _progress(work: OpenCall) -> float:
    return work.progressed


def _is_task(work: OpenCall) -> bool:
    return work.operation.startswith("task ")
