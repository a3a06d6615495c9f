"""Put a transaction's records together: its tree of calls, and its verdict."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from meshsleuth.contracts.records import (
    ABANDONED,
    BACKGROUND,
    OVERDUE,
    PAIRED,
    UNAWAITED,
    UNRESOLVED,
    Amendment,
    Call,
    Spans,
)
from meshsleuth.diagnoser.spans.joining import join_spans
from meshsleuth.diagnoser.transactions.amendments import amend

type Outcome = Literal["passed", "failed", "masked", "incomplete", "background"]
"""With `failed` the entry call failed. With `masked` it passed, and a call below it failed."""

type Part = Call | Amendment | Spans

_CANCELLED_WITHIN_S = 0.25
"""Of the user's leaving. A call that was given up at another time had its own time-out."""


class Transaction(msgspec.Struct, array_like=True, gc=False):
    """The records of one outside request, in the order of their arrival. A stored format."""

    trace: str
    root: str
    records: list[Part]
    touched_s: float
    counted: int = 0
    """How many of the records the counters already reflect."""
    uncounted_since_s: float = 0.0

    @property
    def key(self) -> str:
        return f"{self.trace}:{self.root}"


encode_transaction = msgspec.msgpack.Encoder().encode
decode_transaction = msgspec.msgpack.Decoder(Transaction).decode


class Assembled(msgspec.Struct, gc=False):
    calls: dict[str, Call]
    """By id, each with its two views merged and its amendments applied."""
    caller_views: dict[str, Call]
    children: dict[str | None, list[Call]]
    """By their parent's id, in the order in which they began."""
    entry: Call | None
    whole: bool
    outcome: Outcome
    at_s: float

    @property
    def verdict(self) -> Literal["pass", "fail", "incomplete"]:
        if any(call.phase for call in self.calls.values()):
            return "fail"
        return "pass" if self.whole else "incomplete"

    @property
    def trace(self) -> str:
        return next(iter(self.calls.values())).trace

    def ancestors(self, call: Call) -> list[Call]:
        chain: dict[str, Call] = {}
        while call.parent in self.calls and call.parent not in chain:
            call = self.calls[call.parent]
            chain[call.id] = call
        return list(chain.values())

    def descendants(self, calls: Iterable[Call]) -> dict[str, Call]:
        """Return, by id, the calls that are anywhere below one of these."""
        found: dict[str, Call] = {}
        pending = list(calls)
        while pending:
            below = [c for c in self.children.get(pending.pop().id, ()) if c.id not in found]
            found |= {child.id: child for child in below}
            pending += below
        return found

    def as_its_caller_saw(self, call: Call) -> Call:
        return self.caller_views.get(call.id, call)

    def is_awaited(self, call: Call) -> bool:
        parent = self.calls.get(call.parent or "")
        parent_ms = parent.duration_ms if parent else None
        is_late = (
            parent_ms is not None and (self.as_its_caller_saw(call).offset_ms or 0) > parent_ms
        )
        return not (is_late or call.flags & UNAWAITED)

    def own_ms(self, call: Call) -> float | None:
        """Return how much of a call's time none of its own calls was under way."""
        if (end_ms := call.duration_ms) is None:
            return None
        waited_ms = covered_to_ms = 0.0
        for child in self.children.get(call.id, ()):
            if child.flags & UNAWAITED:
                continue
            view = self.as_its_caller_saw(child)
            start_ms = covered_to_ms if view.offset_ms is None else view.offset_ms
            until_ms = min(end_ms, start_ms + (view.duration_ms or 0.0))
            waited_ms += max(0.0, until_ms - max(start_ms, covered_to_ms))
            covered_to_ms = max(covered_to_ms, until_ms)
        return max(0.0, end_ms - waited_ms)


def assemble(root: str, records: Sequence[Part]) -> Assembled:
    if root == Spans.root:
        root, records = join_spans(records)
    elif len(records) == 1 and isinstance(only := records[0], Call) and _is_plain_pass(only):
        return Assembled({root: only}, {}, {None: [only]}, only, True, "passed", only.at_s)
    calls: dict[str, Call] = {}
    caller_views: dict[str, Call] = {}
    amendments = []
    for record in records:
        if isinstance(record, Call):
            (caller_views if record.is_caller_view else calls)[record.id] = record
        elif isinstance(record, Amendment):
            amendments.append(record)
    whole = not [c for c in calls.values() if c.flags & PAIRED and c.id not in caller_views]
    for view in caller_views.values():
        if (callee_view := calls.get(view.id)) is None:
            calls[view.id] = view
            # A call that got no response may never have reached the callee's sidecar.
            whole = whole and (not view.flags & PAIRED or view.phase == "no_response")
        elif view.phase == "no_response":
            calls[view.id] = _with_missing_response(callee_view, view)
    entry = calls.get(root)
    whole = whole and entry is not None and _tree_is_whole(calls)
    if entry and entry.flags & ABANDONED and not entry.phase:
        _excuse_cancellations(calls, entry)
    if amendments:
        amend(calls, root, amendments)
    entry = calls.get(root)
    first = entry or next(iter(calls.values()))

    outcome: Outcome
    if first.flags & BACKGROUND:
        outcome = "background"
    elif [call for call in calls.values() if call.phase]:
        outcome = "masked" if entry and not entry.phase else "failed"
    else:
        outcome = "passed" if whole else "incomplete"
    children: dict[str | None, list[Call]] = {}
    views = calls | caller_views
    for call in sorted(calls.values(), key=lambda call: views[call.id].offset_ms or 0.0):
        children.setdefault(call.parent, []).append(call)
    return Assembled(calls, caller_views, children, entry, whole, outcome, first.at_s)


def _is_plain_pass(call: Call) -> bool:
    """A transaction of one call costs a diagnoser the most for each call, so it has a short cut."""
    return call.id == call.root and not (call.parent or call.flags or call.phase or call.children)


def _with_missing_response(callee_view: Call, caller_view: Call) -> Call:
    """The callee judges the response, but only the caller knows whether one arrived."""
    # Of two accounts, the callee's is nearer to the cause: a refusal reaches the caller as a reset.
    nearer = callee_view.phase == "no_response" and not caller_view.flags & ABANDONED
    nearer |= (callee_view.reason or "").startswith(UNRESOLVED)
    return msgspec.structs.replace(
        callee_view,
        phase="no_response",
        reason=(callee_view if nearer else caller_view).reason,
        flags=callee_view.flags & ~ABANDONED | caller_view.flags & (ABANDONED | OVERDUE),
    )


def _excuse_cancellations(calls: dict[str, Call], entry: Call) -> None:
    """A user left sooner than the usual answer, and the stack then dropped its own calls."""
    for call in calls.values():
        if call.flags & ABANDONED and abs(call.at_s - entry.at_s) < _CANCELLED_WITHIN_S:
            calls[call.id] = msgspec.structs.replace(call, phase=None, reason=None)


def _tree_is_whole(calls: dict[str, Call]) -> bool:
    missing = {call.id: call.children for call in calls.values()}
    for call in calls.values():
        if call.parent is not None:
            if call.parent not in missing:
                return False
            missing[call.parent] -= 1
    return max(missing.values()) <= 0
