"""Find the calls at which one transaction's failure starts."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection
from typing import Final, get_args

from meshsleuth.contracts.records import ABANDONED, OVERDUE, Call, Phase
from meshsleuth.contracts.timeouts import timed_out
from meshsleuth.diagnoser.transactions.assembly import Assembled

CAUSES: Final = (*get_args(Phase.__value__), "late")
_LITTLE = 1 / 3
"""A late call that took less than this share of its time itself is late because of a callee."""
_AT_ONCE_MS = 100
"""A judgement: a caller that cancels its other calls at an error does so within this."""


def origins_of(transaction: Assembled, harmless: Collection[str] = ()) -> list[Call]:
    """Return the failed calls that nothing further down explains.

    A time-out starts at the call that took the time, which may itself have passed. The calls
    whose ids are in `harmless` explain no failure but their own.
    """
    failed = _without_cancelled(transaction, [c for c in transaction.calls.values() if c.phase])
    harmless = {*harmless, *_retried(transaction)}
    explained: set[str | None] = set()
    for call in failed:
        link: Call | None = call
        # Where another failure has gone up before, all that lies above is done.
        while link and link.parent not in explained:
            if link.id in harmless or not transaction.is_awaited(link):
                break
            explained.add(link.parent)
            link = transaction.calls.get(link.parent or "")
    takers: dict[str, Call] = {}
    found = (
        _time_taker(transaction, call, takers) if timed_out(call) else call
        for call in failed
        if call.id not in explained
    )
    return list({call.id: call for call in found}.values())


def reached_entry(transaction: Assembled, origins: list[Call]) -> set[str]:
    """Return the ids of those that made the entry call fail.

    Beside a failure that travelled all the way up, one that a caller absorbed is masked.
    """
    if transaction.outcome == "masked":
        return set()
    calls, retried = transaction.calls.values(), _retried(transaction)
    spare = {c.id: c for c in calls if c.id in retried or not transaction.is_awaited(c)}
    spare |= transaction.descendants(spare.values())
    absorbed = transaction.descendants(call for call in calls if not call.phase)

    def travelled(origin: Call) -> bool:
        return origin.id not in spare and not (origin.phase and origin.id in absorbed)

    return {origin.id for origin in list(filter(travelled, origins)) or origins}


def cause_of(origin: Call) -> str:
    """Name the kind of failure that starts at a call: a phase, or `late`."""
    return "late" if not origin.phase or origin.flags & OVERDUE else origin.phase


def reason_of(origin: Call) -> str | None:
    if origin.phase:
        return origin.reason
    return f"it took {origin.duration_ms or 0:,.0f} ms, and a call above it timed out"


def _without_cancelled(transaction: Assembled, failed: list[Call]) -> list[Call]:
    """A caller that meets one error often cancels its other calls, through no fault of theirs."""
    errors_ms: dict[str | None, list[float]] = defaultdict(list)
    for call in failed:
        if not call.flags & ABANDONED:
            errors_ms[call.parent].append(_times_ms(transaction, call)[1])
    for ends_ms in errors_ms.values():
        ends_ms.sort()
    cancelled = {}
    for call in (call for call in failed if call.flags & ABANDONED):
        start_ms, end_ms = _times_ms(transaction, call)
        ends_ms = errors_ms[call.parent]
        nearest = bisect_left(ends_ms, max(start_ms, end_ms - _AT_ONCE_MS))
        if nearest < len(ends_ms) and ends_ms[nearest] < end_ms + _AT_ONCE_MS:
            cancelled[call.id] = call
    cancelled |= transaction.descendants(cancelled.values())
    return [call for call in failed if not (call.flags & ABANDONED and call.id in cancelled)]


def _retried(transaction: Assembled) -> set[str]:
    """Return the failed calls that their caller tried again until one passed.

    With two passes it is a loop over items, of which one has failed for good.
    """
    attempts: dict[tuple[str | None, str, str], list[Call]] = defaultdict(list)
    for siblings in transaction.children.values():
        for call in siblings:
            attempts[call.parent, call.service, call.operation].append(call)
    return {
        call.id
        for *earlier, last in attempts.values()
        if not last.phase and all(call.phase for call in earlier)
        for call in earlier
        if _times_ms(transaction, call)[1] <= _times_ms(transaction, last)[0]
    }


def _times_ms(transaction: Assembled, call: Call) -> tuple[float, float]:
    """Return its start and its end, from its parent's start."""
    view = transaction.as_its_caller_saw(call)
    return view.offset_ms or 0.0, (view.offset_ms or 0.0) + _duration_ms(view)


def _time_taker(transaction: Assembled, call: Call, takers: dict[str, Call]) -> Call:
    """`takers` remembers the answer for each call on the way, so that no way is gone twice."""
    way = set()
    while call.id not in takers and call.id not in way:
        way.add(call.id)
        if (transaction.own_ms(call) or 0) >= _LITTLE * _duration_ms(call):
            break
        by_callee: dict[tuple[str, str], list[Call]] = defaultdict(list)
        for child in filter(transaction.is_awaited, transaction.children[call.id]):
            by_callee[child.service, child.operation].append(child)
        if not by_callee:
            break
        longest = max(by_callee.values(), key=lambda calls: sum(map(_duration_ms, calls)))
        call = max(longest, key=_duration_ms)
    taker = takers.get(call.id, call)
    takers |= dict.fromkeys(way, taker)
    return taker


def _duration_ms(call: Call) -> float:
    return call.duration_ms or 0.0
