"""Turn a tree of spans into the records that sidecars would have sent.

A call is a span in another service than its parent's, or a server or consumer span. The spans
inside one service fold into their call, but for the client span that is a caller's view.
"""

from collections import Counter, defaultdict

from meshsleuth.contracts.naming.spelling import MAX_OPERATIONS, OTHER_OPERATION
from meshsleuth.contracts.protocols import grpc, http
from meshsleuth.contracts.records import (
    ABANDONED,
    BACKGROUND,
    CALLER_VIEW,
    ORPHAN,
    UNAWAITED,
    Call,
    Phase,
    Span,
)
from meshsleuth.contracts.spans.peers import is_address
from meshsleuth.contracts.spans.verdicts import is_refusal, is_refusing_status
from meshsleuth.contracts.timeouts import timed_out
from meshsleuth.diagnoser.spans.background import is_background
from meshsleuth.diagnoser.spans.trees import Tree, is_sender

_SKEW_NS = 5_000_000
"""Some SDKs round times to milliseconds, and NTP leaves hosts a few apart."""


class _Below:
    """What lies below each span of a tree, by the span's id."""

    def __init__(self, tree: Tree) -> None:
        self.direct_calls: dict[str, int] = {}
        self.calling_out: set[str] = set()
        """With a call at any depth, since one client library may wrap another."""
        self.troubled: set[str] = set()
        """With a failed or a refused span at any depth."""
        for span in reversed(tree.top_down()):
            for child in tree.children.get(span.id, ()):
                if begins_call := _begins_call(child, span):
                    self.direct_calls[span.id] = self.direct_calls.get(span.id, 0) + 1
                if begins_call or child.id in self.calling_out:
                    self.calling_out.add(span.id)
                if child.error or child.id in self.troubled or is_refusal(child):
                    self.troubled.add(span.id)

    def is_lone_caller(self, span: Span) -> bool:
        return self.direct_calls.get(span.id) == 1


class Converter:
    def __init__(self, defects: Counter[str]) -> None:
        self._defects = defects
        self._operations: dict[str, set[str]] = defaultdict(set)

    def calls(self, trace: str, tree: Tree) -> list[Call]:
        records: list[Call] = []
        below = _Below(tree)
        # Each with the span above it, and the call that encloses that one with its span.
        pending: list[tuple[Span, Span, Call, Span]] = []
        root = None
        for head in (tree.root, *tree.strays):
            records.append(call := self._call(trace, tree.root.id, head, head.service, root))
            call.offset_ms = _ms(head.start_ns - tree.root.start_ns) if root else None
            call.flags |= ORPHAN if root and head.parent else 0
            pending += [(span, head, call, head) for span in tree.children[head.id]]
            root = root or call
        records[0].flags |= BACKGROUND if is_background(tree) else 0
        while pending:
            span, above, call, top = pending.pop()
            if _begins_call(span, above):
                records += (made := self._remote(span, above, call, top, below))
                call, top = made[0], span
            elif span.peer and span.id not in below.calling_out:
                # A database, an outside host, or a service that is too dead to send a span.
                records += self._unanswered(span, span.peer, call, top, tree)
                continue
            elif span.peer and span.error and span.id not in below.troubled:
                # All below it passed, so only this span says that the peer failed.
                if not below.is_lone_caller(span):
                    records.append(self._view(span, span.id, span.peer, call, top))
            elif span.error and not (call.phase or is_refusal(top) or _is_wrapper(span, tree)):
                call.phase, call.reason = "exception", span.error
            if span.exception and call.phase and not (call.exception or span.peer):
                # A server span often has only the status, and the handler's span the exception.
                call.exception, call.frame = span.exception, span.frame
            pending += [(child, span, call, top) for child in tree.children.get(span.id, ())]
        if below.troubled:
            _excuse_refused_senders(records)
        return records

    def _unanswered(
        self, client: Span, peer: str, parent: Call, top: Span, tree: Tree
    ) -> list[Call]:
        """Return the calls of a client span with no server span, and of the clients in it.

        An inner client span mostly repeats the outer one. It is a call of its own if it names
        another peer, or if it is an attempt that failed.
        """
        views = [self._view(client, client.id, peer, parent, top)]
        pending = [(span, views[0], client) for span in tree.children.get(client.id, ())]
        while pending:
            span, view, outer = pending.pop()
            if span.peer:
                peer = view.service if is_address(span.peer) else span.peer
                if peer != view.service or (span.error and not (view.phase or is_refusal(outer))):
                    views.append(view := self._view(span, span.id, peer, view, outer))
                    view.caller, outer = span.service, span
            pending += [(child, view, outer) for child in tree.children.get(span.id, ())]
        return views

    def _remote(
        self, span: Span, above: Span, parent: Call, top: Span, below: _Below
    ) -> list[Call]:
        call = self._call(parent.trace, parent.root, span, span.service, parent)
        alone = above is not top and below.is_lone_caller(above)
        fits = _length_ns(span) <= _length_ns(above) + _SKEW_NS
        # Without kinds, a message shows by being handled for longer than it took to send.
        is_message = above.kind is None and alone and not (fits or above.error)
        if is_message or above.kind == "producer" or span.kind == "consumer":
            call.flags, call.offset_ms = UNAWAITED, max(0.0, _ms(span.start_ns - top.start_ns))
            return [call]
        is_skewed = not above.start_ns - _SKEW_NS <= span.start_ns <= above.end_ns + _SKEW_NS
        self._defects["skewed_spans"] += is_skewed
        if not (alone and above.kind in (None, "client")):
            # Only here are two hosts' clocks compared, and only to place the call in its parent.
            call.offset_ms = None if is_skewed else max(0.0, _ms(span.start_ns - top.start_ns))
            return [call]
        view = self._view(above, span.id, span.service, parent, top)
        view.operation = call.operation
        has_status = above.status is not None or above.grpc_status is not None
        outlasted = _length_ns(span) > _length_ns(above) - _SKEW_NS * (not has_status)
        if view.phase and not has_status and is_refusal(span):
            view.phase = None
        elif timed_out(view) or (view.phase and outlasted and not (call.phase and fits)):
            view.phase, view.flags = "no_response", view.flags | ABANDONED
        elif view.phase and call.phase:
            view.phase = call.phase
        elif view.phase == "exception":
            call.phase, call.reason = view.phase, view.reason
        return [call, view]

    def _view(self, client: Span, call_id: str, callee: str, parent: Call, top: Span) -> Call:
        view = self._call(parent.trace, parent.root, client, callee, parent)
        view.id, view.flags = call_id, CALLER_VIEW
        view.offset_ms = _ms(client.start_ns - top.start_ns)
        if view.phase and client.status is None and client.grpc_status is None:
            view.phase = "no_response"
        return view

    def _call(self, trace: str, root: str, span: Span, service: str, parent: Call | None) -> Call:
        known = self._operations[service]
        if len(known) < MAX_OPERATIONS:
            known.add(span.name)
        self._defects["skewed_spans"] += span.end_ns < span.start_ns
        phase: Phase | None = "exception" if span.error else None
        return Call(
            trace=trace,
            root=root,
            id=span.id,
            parent=parent.id if parent else None,
            link="header" if parent else "entry",
            flags=0,
            service=service,
            operation=span.name if span.name in known else OTHER_OPERATION,
            caller=parent.service if parent else None,
            at_s=span.start_ns / 1e9,
            duration_ms=_ms(span.end_ns - span.start_ns) if span.end_ns >= span.start_ns else None,
            status=span.status,
            grpc_status=span.grpc_status,
            phase=phase,
            reason=span.error,
            protocol=_protocol_of(span),
            error_code=grpc.error_code_of(span.grpc_status) or http.error_code_of(span.status),
            exception=span.exception,
            frame=span.frame,
        )


def _protocol_of(span: Span) -> str | None:
    if span.grpc_status is not None:
        return grpc.Grpc.name
    return None if span.status is None else http.Http.name


def _begins_call(span: Span, above: Span) -> bool:
    remote = span.kind in ("server", "consumer") and above.kind in ("client", "producer")
    return remote or span.service != above.service


def _excuse_refused_senders(records: list[Call]) -> None:
    """A sender fails with its client span, unless the callee's span shows a mere refusal."""
    failed = {call.parent for call in records if call.phase}
    refused = {call.parent for call in records if is_refusing_status(call)}
    for call in records:
        if is_sender(call.id) and call.id in refused and call.id not in failed:
            call.phase = call.reason = call.exception = call.frame = None


def _is_wrapper(span: Span, tree: Tree) -> bool:
    """A span around a call or a failed span only repeats what is judged there."""
    below = tree.children.get(span.id, ())
    return any(child.error or _begins_call(child, span) or is_refusal(child) for child in below)


def _length_ns(span: Span) -> int:
    return span.end_ns - span.start_ns


def _ms(nanoseconds: int) -> float:
    return nanoseconds / 1e6
