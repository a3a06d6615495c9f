"""Find the calls that are still open, and far beyond their usual time.

A call is recorded when it ends, so users who all hang leave no record until their deadline. The
heartbeat reports them meanwhile.
"""

from collections import defaultdict
from collections.abc import Callable, Collection

from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.contracts.records import BACKGROUND
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.calls.response_times import ResponseTimes

SHORTEST_STALL_S = 3.0
"""Longer than a garbage collection, or than two lost SYNs take to be sent again."""
_SHARE_OF_DEADLINE = 1 / 6
"""For an operation whose usual time is unknown: 5 s, unless the user expects longer calls."""
_FEWEST_AMONG_ANSWERS = 3
"""A judgement: one or two slow calls among answered ones may just be large requests."""
_MOST_OF_THE_WAIT = 2 / 3
"""The same share by which the diagnoser follows a time-out down to its cause."""
_MAX_REPORTED = 50


def find_stalls(
    waiting: Collection[OpenCall], times_of: Callable[[OpenCall], ResponseTimes], now: float
) -> list[Stall]:
    """`waiting` are the open calls whose server owes the next bytes."""
    longest_child = {
        call.parent: call for call in sorted(waiting, key=lambda call: -call.started) if call.parent
    }
    by_operation: dict[ResponseTimes, list[OpenCall]] = defaultdict(list)
    for call in waiting:
        # Bytes that we cannot read may need no reply, so they count only below a stalled request.
        if not (call.protocol.is_opaque or call.flags & BACKGROUND):
            by_operation[times_of(call)].append(call)
    overdue = {
        call: times for times, calls in by_operation.items() for call in _overdue(calls, times, now)
    }
    stalls: dict[tuple[str, str, str | None], Stall] = {}
    for call, times in overdue.items():
        if call.parent in overdue and longest_child[call.parent] is call:
            continue
        child = longest_child.get(call)
        is_passed_on = child and child.quiet_s(now) >= _MOST_OF_THE_WAIT * call.quiet_s(now)
        cause = child if child and is_passed_on else call
        key = (cause.route.service, cause.operation, call.operation if call.route.inbound else None)
        if key not in stalls:
            own = times_of(cause)
            is_overdue_itself = own.usual_s and cause.quiet_s(now) > own.overdue_after_s()
            usual_s = own.usual_s if is_overdue_itself else times.usual_s
            stalls[key] = Stall(*key, usual_ms=usual_s and usual_s * 1000)
        _add_to(stalls[key], cause, now)
    return sorted(stalls.values(), key=lambda stall: -stall.calls)[:_MAX_REPORTED]


def _add_to(stall: Stall, cause: OpenCall, now: float) -> None:
    stall.calls += 1
    if cause.quiet_s(now) > stall.longest_s:
        stall.longest_s, stall.statement = cause.quiet_s(now), cause.statement
    if (instance := cause.route.instance) and instance not in stall.instances:
        stall.instances.append(instance)


def _overdue(calls: list[OpenCall], times: ResponseTimes, now: float) -> list[OpenCall]:
    limit_s = times.overdue_after_s()
    if times.usual_s is None:
        limit_s = max(limit_s, _SHARE_OF_DEADLINE * calls[0].deadline_s)
    late = [call for call in calls if call.quiet_s(now) > limit_s]
    # While other calls are answered, one or two late ones are left to their deadline.
    is_stuck = any(call.started >= times.answered_at for call in late)
    return late if is_stuck or len(late) >= _FEWEST_AMONG_ANSWERS else []
