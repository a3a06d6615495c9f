"""Join what services say in their spans with what sidecars saw, so that each call counts once.

Where both describe one call, the sidecar's record names and judges it. The spans add what no
sidecar could see: the callee's own time, and the calls that it made.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from meshsleuth.contracts.naming.spelling import outline_of
from meshsleuth.contracts.records import (
    CALLER_VIEW,
    PAIRED,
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
    seen = [replace(record) for record in records if isinstance(record, Call)]
    if not exports:
        return seen[0].root, [record for record in records if not isinstance(record, Spans)]
    joint = _Joint(exports, seen)
    amendments = [
        replace(record, service=joint.names.get(record.service or "", record.service))
        for record in records
        if isinstance(record, Amendment)
        and not (record.source and (record.service, record.reason) in joint.judged)
    ]
    return joint.root, [*joint.calls, *amendments]


class _Joint:
    def __init__(self, exports: list[Spans], seen: list[Call]) -> None:
        self._seen = seen
        sent = {span.id: span for export in exports for span in export.spans}
        self._tree = tree_of(list(sent.values()), Counter())
        self._spans = {span.id: span for span in self._tree.top_down()}
        reported = Converter(Counter()).calls(exports[0].trace, self._tree)
        self._served = {call.id: call for call in reported if not call.flags & CALLER_VIEW}
        self._views = {call.id: call for call in reported if call.flags & CALLER_VIEW}
        self._heads = {span.id for span in (self._tree.root, *self._tree.strays)}
        self._twins = self._find_twins()
        """The sidecars' records, by the ids of the reported calls that they describe too."""
        self.names = {self._served[own].service: twin.service for own, twin in self._twins.items()}
        watched = {
            self._served[own].service
            for own, twin in self._twins.items()
            if not twin.flags & CALLER_VIEW
        }
        self.judged = {(s.service, s.error) for s in sent.values() if s.service not in watched}
        """A span's exception is also sent as an amendment. With the span at hand, the span decides,
        unless its service turns out to have a sidecar, whose record then takes the span's place."""
        for call in reported:
            call.at_s, call.flags = exports[0].at_s, call.flags | REPORTED
        self.calls = [*seen, *self._callee_views(), *self._unseen_calls()]
        self._hang_entries()
        self.root = self._choose_root()

    def _find_twins(self) -> dict[str, Call]:
        free = [
            call
            for call in self._seen
            if call.flags & (CALLER_VIEW | PAIRED) != CALLER_VIEW | PAIRED
        ]
        by_span: dict[str, list[Call]] = {}
        by_name: dict[str, list[Call]] = {}
        for call in free:
            by_span.setdefault(call.span or call.id, []).append(call)
            by_name.setdefault(call.service.lower(), []).append(call)
        twins: dict[str, Call] = {}
        taken: set[str] = set()
        for own in self._served.values():
            span = self._spans.get(own.id)
            named = by_name.get(own.service.lower(), []) if own.id in self._heads else []
            carried = by_span.get(span.parent or "", []) if span and span.kind != "consumer" else []
            if likely := [call for call in (*carried, *named) if call.id not in taken]:
                twins[own.id] = max(likely, key=lambda call: _likeness(own, call, carried))
                taken.add(twins[own.id].id)
        return twins

    def _id_of(self, reported_id: str) -> str:
        return self._twins[reported_id].id if reported_id in self._twins else reported_id

    def _callee_views(self) -> list[Call]:
        """Complete the calls that only their caller's sidecar saw."""
        return [
            replace(
                twin,
                flags=twin.flags & ~CALLER_VIEW | REPORTED,
                duration_ms=self._served[own].duration_ms,
                phase=twin.phase or self._served[own].phase,
                reason=twin.reason or self._served[own].reason,
            )
            for own, twin in self._twins.items()
            if twin.flags & CALLER_VIEW
        ]

    def _unseen_calls(self) -> list[Call]:
        carried = {call.span: call for call in self._seen}
        unseen = [call for call in self._served.values() if call.id not in self._twins]
        for view in self._views.values():
            twin = self._twins.get(view.id) or carried.get(view.id)
            above = self._twins.get(view.parent or "")
            # A service's sidecar sees all the calls that the service makes.
            if above and not above.flags & CALLER_VIEW and view.id not in self._served:
                continue
            if twin is None:
                unseen.append(view)
            elif not twin.flags & (CALLER_VIEW | PAIRED):
                view.id, view.service, view.operation = twin.id, twin.service, twin.operation
                unseen.append(view)
        for call in unseen:
            call.parent = call.parent and self._id_of(call.parent)
            call.caller = self.names.get(call.caller or "", call.caller)
        return unseen

    def _hang_entries(self) -> None:
        """What a sidecar took for an outside request may have come from a reported call."""
        enclosing: dict[str | None, Span] = {}
        for span in self._tree.top_down():
            if above := span if span.id in self._served else enclosing.get(span.parent):
                enclosing[span.id] = above
        for call in self._seen:
            if call.flags & (CALLER_VIEW | PAIRED) or call.span not in enclosing:
                continue
            span = enclosing[call.span]
            if self._id_of(span.id) != call.id:
                call.parent, call.link = self._id_of(span.id), "header"
                call.caller = self.names.get(span.service, span.service)

    def _choose_root(self) -> str:
        heads = [call for call in self.calls if call.id in self._heads]
        entry = next((call for call in self._seen if call.parent is None), None)
        if entry is None and heads:
            entry = heads[0]
            entry.parent, entry.link, entry.caller = None, "entry", None
        if entry is None:
            return self._seen[0].root
        for head in heads:
            if head is entry:
                continue
            span = self._spans[head.id]
            if self._seen:
                # Its parent may be a span of a service with a sidecar, and those are not kept.
                head.parent, head.link, head.caller = entry.id, "inferred", None
                head.flags |= UNAWAITED if span.kind == "consumer" else 0
            elif span.parent:
                head.parent = span.parent
        return entry.id


def _likeness(own: Call, seen: Call, carried: list[Call]) -> tuple[bool, bool, bool, float]:
    return (
        own.service.lower() == seen.service.lower(),
        seen in carried,
        outline_of(own.operation) == outline_of(seen.operation),
        -abs((seen.duration_ms or 0) - (own.duration_ms or 0)),
    )
