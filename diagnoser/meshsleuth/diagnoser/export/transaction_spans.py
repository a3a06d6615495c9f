"""A transaction as spans, under OpenTelemetry's semantic conventions.

Each view of a call is a span: a client span at the caller, and a server span at the callee. The
server span's id is the call's, which is also the parent in a `traceparent` that we wrote. So a
service's own spans hang below ours.
"""

from collections.abc import Callable, Iterator

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags
from opentelemetry.util.types import AttributeValue

from meshsleuth.common.version import VERSION
from meshsleuth.contracts.naming.spelling import NOT_FOUND_OPERATION, OTHER_OPERATION
from meshsleuth.contracts.protocols.base import is_work
from meshsleuth.contracts.protocols.registry import PROTOCOLS
from meshsleuth.contracts.records import CALLER_VIEW, REPORTED, Call
from meshsleuth.diagnoser.transactions.assembly import Assembled
from meshsleuth.diagnoser.transactions.origins import origins_of

_SCOPE = InstrumentationScope("meshsleuth", VERSION)
_CLIENT_MASK = 0x5555_5555_5555_5555
_SAMPLED = TraceFlags(TraceFlags.SAMPLED)


def spans_of(
    transaction: Assembled, resource_of: Callable[[str], Resource]
) -> Iterator[ReadableSpan]:
    """Leave out what came from the services' own spans, which a backend gets from them."""
    trace = int(transaction.trace, 16)
    origins = {call.id for call in origins_of(transaction)}

    def span(call: Call, own_id: int, parent_id: int | None, start_s: float) -> ReadableSpan:
        is_client = call.is_caller_view
        return ReadableSpan(
            name=call.operation.removeprefix("/").removeprefix("rpc "),
            context=SpanContext(trace, own_id, False, _SAMPLED),
            parent=SpanContext(trace, parent_id, False, _SAMPLED) if parent_id else None,
            resource=resource_of((call.caller if is_client else None) or call.service),
            attributes=_attributes(call, call.id in origins),
            kind=_kind_of(call),
            status=Status(StatusCode.ERROR, call.reason) if call.phase else Status(),
            start_time=int(start_s * 1e9),
            end_time=int((start_s + _length_s(call)) * 1e9),
            instrumentation_scope=_SCOPE,
        )

    heads = [call for call in transaction.calls.values() if call.parent not in transaction.calls]
    pending: list[tuple[Call, int | None, float | None]] = [(head, None, None) for head in heads]
    while pending:
        call, above, above_start_s = pending.pop()
        view = transaction.as_its_caller_saw(call)
        if above_start_s is None or view.offset_ms is None or view.flags & REPORTED:
            start_s = view.at_s - _length_s(view)
        else:
            start_s = above_start_s + view.offset_ms / 1000
        own_id = _id_of(call)
        if view.is_caller_view and not view.flags & REPORTED and own_id:
            yield span(view, own_id ^ _CLIENT_MASK, above, start_s)
            above = own_id ^ _CLIENT_MASK
            # Two hosts' clocks are never compared, so the network's time is shared out evenly.
            start_s += max(0.0, _length_s(view) - _length_s(call)) / 2
        if not call.flags & (CALLER_VIEW | REPORTED) and own_id:
            yield span(call, own_id, above, start_s)
            above = own_id
        pending += [(child, above, start_s) for child in transaction.children.get(call.id, ())]


def _kind_of(call: Call) -> SpanKind:
    if call.is_caller_view:
        return SpanKind.PRODUCER if call.operation.startswith("publish ") else SpanKind.CLIENT
    return SpanKind.CONSUMER if is_work(call.operation) else SpanKind.SERVER


def _id_of(call: Call) -> int | None:
    """Return None for the stand-in for a service that only reported an exception."""
    return int(call.id, 16) if call.id.isalnum() else None


def _length_s(call: Call) -> float:
    return (call.duration_ms or 0) / 1000


def _attributes(call: Call, is_origin: bool) -> dict[str, AttributeValue]:
    found: dict[str, AttributeValue | None] = {
        "server.address": call.service if call.is_caller_view else None,
        "meshsleuth.link": call.shown_link,
        "meshsleuth.phase": call.phase,
        "meshsleuth.origin": is_origin or None,
        "meshsleuth.faults": call.faults or None,
    }
    protocol = PROTOCOLS.get(call.protocol or "")
    if protocol and call.operation not in (OTHER_OPERATION, NOT_FOUND_OPERATION):
        found |= protocol.span_attributes(call)
    if call.phase:
        found["error.type"] = (call.phase == "exception" and call.error_code) or call.phase
    return {name: value for name, value in found.items() if value is not None}
