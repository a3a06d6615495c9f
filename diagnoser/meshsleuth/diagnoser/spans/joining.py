"""Join what services say in their spans with what sidecars saw, so that each call counts once.

Spans are first turned into calls, which are marked as `REPORTED`. A reported call and a sidecar's
record that describe the same call are twins. Each call then falls into one of four cases:

    a twin at the callee's sidecar    the record stands, and the reported call is dropped
    a twin at the caller's sidecar    the record names and judges the call, and the span adds
                                      the callee's own time
    no twin                           the reported call stands, below its parent or that one's twin
    a record with no span             it stands. If its sidecar took it for a user's request and a
                                      span made it, it moves below that span's call

A twin is found by the parent span id in the request's `traceparent`. A span at the top of its tree
may also be matched by its service's name.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from meshsleuth.contracts.naming.spelling import outline_of
from meshsleuth.contracts.records import (
    CALLER_VIEW,
    REPORTED,
    UNAWAITED,
    Amendment,
    Call,
    Span,
    Spans,
)
from meshsleuth.diagnoser.spans.calls import Converter
from meshsleuth.diagnoser.spans.trees import tree_of


def join_spans(records: Sequence[Call | Amendment | Spans]) -> tuple[str, list[Call | Amendment]]:
    """Return the entry call's id, and the records with calls in the spans' place."""
    exports = [record for record in records if isinstance(record, Spans)]
    calls = [replace(record) for record in records if isinstance(record, Call)]
    if not exports:
        return calls[0].root, [record for record in records if not isinstance(record, Spans)]
    join = _Join(exports, calls)
    amendments = [
        replace(record, service=join.names.get(record.service or "", record.service))
        for record in records
        if isinstance(record, Amendment)
        and not (record.source and (record.service, record.reason) in join.judged)
    ]
    return join.root, [*join.calls, *amendments]


class _Join:
    def __init__(self, exports: list[Spans], records: list[Call]) -> None:
        self._records = records
        sent = {span.id: span for export in exports for span in export.spans}
        self._tree = tree_of(list(sent.values()), Counter())
        self._spans = {span.id: span for span in self._tree.top_down()}
        reported = Converter(Counter()).calls(exports[0].trace, self._tree)
        self._reported_calls = {call.id: call for call in reported if not call.is_caller_view}
        self._reported_caller_views = {call.id: call for call in reported if call.is_caller_view}
        self._heads = {span.id for span in (self._tree.root, *self._tree.strays)}
        self._twins = self._find_twins()
        """The sidecars' records, by the ids of the reported calls that they describe too."""
        self.names = {
            self._reported_calls[reported_id].service: twin.service
            for reported_id, twin in self._twins.items()
        }
        watched = {
            self._reported_calls[reported_id].service
            for reported_id, twin in self._twins.items()
            if not twin.is_caller_view
        }
        self.judged = {
            (s.service, s.exception or s.error) for s in sent.values() if s.service not in watched
        }
        """A span's exception is also sent as an amendment. With the span at hand, the span decides,
        unless its service turns out to have a sidecar, whose record then takes the span's place."""
        for call in reported:
            call.at_s, call.flags = exports[0].at_s, call.flags | REPORTED
        self.calls = [*records, *self._completed_caller_views(), *self._calls_with_no_twin()]
        self._move_entries_below_spans()
        self.root = self._choose_root()

    def _find_twins(self) -> dict[str, Call]:
        free = [call for call in self._records if not call.is_paired_caller_view]
        by_span: dict[str, list[Call]] = {}
        by_name: dict[str, list[Call]] = {}
        for call in free:
            by_span.setdefault(call.span or call.id, []).append(call)
            by_name.setdefault(call.service.lower(), []).append(call)
        twins: dict[str, Call] = {}
        taken: set[str] = set()
        for own in self._reported_calls.values():
            span = self._spans.get(own.id)
            named = by_name.get(own.service.lower(), []) if own.id in self._heads else []
            carried = by_span.get(span.parent or "", []) if span and span.kind != "consumer" else []
            if likely := [call for call in (*carried, *named) if call.id not in taken]:
                twins[own.id] = max(likely, key=lambda call: _similarity(own, call, carried))
                taken.add(twins[own.id].id)
        return twins

    def _id_of(self, reported_id: str) -> str:
        return self._twins[reported_id].id if reported_id in self._twins else reported_id

    def _completed_caller_views(self) -> list[Call]:
        """Complete the calls that only their caller's sidecar saw."""
        return [
            replace(
                twin,
                flags=twin.flags & ~CALLER_VIEW | REPORTED,
                duration_ms=self._reported_calls[reported_id].duration_ms,
                phase=twin.phase or self._reported_calls[reported_id].phase,
                reason=twin.reason or self._reported_calls[reported_id].reason,
                exception=self._reported_calls[reported_id].exception,
                frame=self._reported_calls[reported_id].frame,
            )
            for reported_id, twin in self._twins.items()
            if twin.is_caller_view
        ]

    def _calls_with_no_twin(self) -> list[Call]:
        carried = {call.span: call for call in self._records}
        unseen = [call for call in self._reported_calls.values() if call.id not in self._twins]
        for view in self._reported_caller_views.values():
            twin = self._twins.get(view.id) or carried.get(view.id)
            above = self._twins.get(view.parent or "")
            # A service's sidecar sees all the calls that the service makes.
            if above and not above.is_caller_view and view.id not in self._reported_calls:
                continue
            if twin is None:
                unseen.append(view)
            elif twin.is_unpaired_callee_view:
                view.id, view.service, view.operation = twin.id, twin.service, twin.operation
                unseen.append(view)
        for call in unseen:
            call.parent = call.parent and self._id_of(call.parent)
            call.caller = self.names.get(call.caller or "", call.caller)
        return unseen

    def _move_entries_below_spans(self) -> None:
        """What a sidecar took for an outside request may have come from a reported call."""
        enclosing: dict[str | None, Span] = {}
        for span in self._tree.top_down():
            if above := span if span.id in self._reported_calls else enclosing.get(span.parent):
                enclosing[span.id] = above
        for call in self._records:
            if not call.is_unpaired_callee_view or call.span not in enclosing:
                continue
            span = enclosing[call.span]
            if self._id_of(span.id) != call.id:
                call.parent, call.link = self._id_of(span.id), "header"
                call.caller = self.names.get(span.service, span.service)

    def _choose_root(self) -> str:
        heads = [call for call in self.calls if call.id in self._heads]
        entry = next((call for call in self._records if call.parent is None), None)
        if entry is None and heads:
            entry = heads[0]
            entry.parent, entry.link, entry.caller = None, "entry", None
        if entry is None:
            return self._records[0].root
        for head in heads:
            if head is entry:
                continue
            span = self._spans[head.id]
            if self._records:
                # Its parent may be a span of a service with a sidecar, and those are not kept.
                head.parent, head.link, head.caller = entry.id, "inferred", None
                head.flags |= UNAWAITED if span.kind == "consumer" else 0
            elif span.parent:
                head.parent = span.parent
        return entry.id


def _similarity(own: Call, record: Call, carried: list[Call]) -> tuple[bool, bool, bool, float]:
    return (
        own.service.lower() == record.service.lower(),
        record in carried,
        outline_of(own.operation) == outline_of(record.operation),
        -abs((record.duration_ms or 0) - (own.duration_ms or 0)),
    )
