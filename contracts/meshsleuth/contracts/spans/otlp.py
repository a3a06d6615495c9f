"""Find the spans, the exceptions and the metrics in OTLP exports."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, Final, NamedTuple, get_args

from google.protobuf import json_format
from google.protobuf.message import DecodeError, Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.logs.v1.logs_pb2 import SEVERITY_NUMBER_ERROR, LogRecord, ResourceLogs
from opentelemetry.proto.metrics.v1.metrics_pb2 import (
    AGGREGATION_TEMPORALITY_DELTA,
    Metric,
    ResourceMetrics,
)
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, Status

from meshsleuth.common.errors import UserError
from meshsleuth.common.redaction import redact
from meshsleuth.contracts.exception_reports import Report, exception_reason
from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.logs.levels import ERROR_LEVELS
from meshsleuth.contracts.metrics.names import RATE_SUFFIX, OwnMetrics
from meshsleuth.contracts.records import LoggedError, Span, SpanKind
from meshsleuth.contracts.spans.exceptions import frame_of
from meshsleuth.contracts.spans.reader import UNKNOWN_SERVICE, BadSpanError, Reading, read_span
from meshsleuth.contracts.spans.verdicts import is_refusal

OUR_MARK: Final = ("telemetry.distro.name", "meshsleuth")
"""The resource attribute on all that we export, which a collector may well send back to us."""
_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
_HEX_ID = re.compile(r"[0-9a-fA-F]{32}|[0-9a-fA-F]{16}")
_TRACE_ID_BYTES, _SPAN_ID_BYTES = 16, 8
_KINDS: dict[int, SpanKind] = dict(enumerate(get_args(SpanKind.__value__), 1))
_STATUSES = {Status.STATUS_CODE_OK: "OK", Status.STATUS_CODE_ERROR: "ERROR"}
_INSTANCE_KEYS = ("container.name", "k8s.pod.name", "service.instance.id", "host.name")
_SCALARS = ("string_value", "int_value", "double_value", "bool_value")
_BELOW_ERROR = re.compile(r"TRACE|VERBOSE|FINE|DEBUG|CONFIG|INFO|NOTICE|WARN", re.IGNORECASE)
"""How the levels of Python, java.util.logging, Log4j, Serilog and syslog begin."""


def read_traces(body: bytes, is_json: bool) -> list[ResourceSpans]:
    return _not_ours(_read(ExportTraceServiceRequest(), body, is_json).resource_spans)


def spans_in(resource: ResourceSpans) -> list[trace_pb2.Span]:
    return [span for scope in resource.scope_spans for span in scope.spans]


def reading_of(span: trace_pb2.Span, service: str) -> Reading:
    """Raise `BadSpanError` if it has no ids or no start."""
    if not (_has_trace(span) and len(span.span_id) == _SPAN_ID_BYTES):
        raise BadSpanError
    ids = span.span_id.hex(), span.parent_span_id[:_SPAN_ID_BYTES].hex()
    return _reading(span, service, ids, (span.start_time_unix_nano, span.end_time_unix_nano))


def _reading(
    span: trace_pb2.Span, service: str, ids: tuple[str, str], times_ns: tuple[int, int]
) -> Reading:
    attributes = _values(span.attributes)
    if status := _STATUSES.get(span.status.code):
        attributes |= {"otel.status_code": status, "otel.status_description": span.status.message}
    event = _exception_event(span)
    exception = _values(event.attributes) if event else None
    kind = _KINDS.get(span.kind)
    return read_span(ids, service, span.name, kind, times_ns, attributes, exception)


def exceptions_in_traces(resources: Iterable[ResourceSpans]) -> Iterator[Report]:
    """Report those that would fail their call if the spans were read as a trace."""
    for resource in resources:
        sent = [span for span in spans_in(resource) if _has_trace(span)]
        if any(map(_exception_event, sent)):
            yield from _exceptions_among(sent, service_of(resource.resource))


def _exceptions_among(sent: list[trace_pb2.Span], service: str) -> Iterator[Report]:
    # An exception counts even in a span with no id or no start, so those are made up.
    judged: dict[int, Span] = {id(s): _reading(s, service, ("1", ""), (1, 1))[0] for s in sent}
    requests = _enclosing_requests(sent)
    wrappers = {
        (span.trace_id, span.parent_span_id)
        for span in sent
        if _exception_event(span) or is_refusal(judged[id(span)])
    }
    for span in sent:
        event, request, own = _exception_event(span), requests[id(span)], judged[id(span)]
        if event is None or own.exception is None:
            continue
        # A span inside a request may only repeat what happened below it, or lead to a 4xx.
        is_inner = span is not request and not own.peer
        if is_inner and (
            (span.trace_id, span.span_id) in wrappers or is_refusal(judged[id(request)])
        ):
            continue
        yield Report(
            own.exception,
            event.time_unix_nano / 1e9,
            span.trace_id.hex(),
            request.parent_span_id[:_SPAN_ID_BYTES].hex(),
            service,
            judged[id(request)].name,
            own,
            own.frame,
        )


def read_logs(body: bytes, is_json: bool) -> list[ResourceLogs]:
    return list(_read(ExportLogsServiceRequest(), body, is_json).resource_logs)


def exceptions_in_logs(body: bytes, is_json: bool) -> Iterator[Report]:
    for resource in read_logs(body, is_json):
        yield from exceptions_logged_by(resource)


def exceptions_logged_by(resource: ResourceLogs) -> Iterator[Report]:
    service = service_of(resource.resource)
    for record in _records_in(resource):
        if _has_exception(record) and not _is_handled(record):
            details = _texts(record.attributes)
            trace = record.trace_id.hex() if len(record.trace_id) == _TRACE_ID_BYTES else None
            reason, frame = exception_reason(details), frame_of(details)
            yield Report(reason, _time_s(record), trace, service=service, frame=frame)


class ReportedError(NamedTuple):
    """An exception or an error line, as it is counted."""

    error: LoggedError
    at_s: float
    trace: str | None = None

    @classmethod
    def of(cls, report: Report) -> "ReportedError":
        return cls(grouping.exception(report.reason, report.frame), report.at_s, report.trace)


def error_lines_logged_by(resource: ResourceLogs) -> Iterator[ReportedError]:
    for record in _records_in(resource):
        is_named_so = record.severity_text.strip().lower() in ERROR_LEVELS
        is_error = not _is_handled(record) and (record.severity_number or is_named_so)
        if is_error and not _has_exception(record):
            fields = _texts(record.body.kvlist_value.values)
            text = record.body.string_value or fields.get("message") or fields.get("msg") or ""
            line = text.strip().partition("\n")[0] or "an error with no message"
            yield ReportedError(grouping.error_line(line), _time_s(record))


def _records_in(resource: ResourceLogs) -> Iterator[LogRecord]:
    return (record for scope in resource.scope_logs for record in scope.log_records)


def _has_exception(record: LogRecord) -> bool:
    return any(attribute.key.startswith("exception.") for attribute in record.attributes)


def _time_s(record: LogRecord) -> float:
    return (record.time_unix_nano or record.observed_time_unix_nano) / 1e9


def _is_handled(record: LogRecord) -> bool:
    """A service that logs an exception below the level ERROR has dealt with it."""
    if record.severity_number:
        return record.severity_number < SEVERITY_NUMBER_ERROR
    return bool(_BELOW_ERROR.match(record.severity_text.strip()))


class Exported(NamedTuple):
    service: str
    source: str
    metrics: OwnMetrics


def metrics_in(body: bytes, is_json: bool) -> Iterator[Exported]:
    for resource in _not_ours(_read(ExportMetricsServiceRequest(), body, is_json).resource_metrics):
        metrics = OwnMetrics()
        for metric in (metric for scope in resource.scope_metrics for metric in scope.metrics):
            _add_points(metrics, metric)
        attributes = _texts(resource.resource.attributes)
        instance = attributes.get("service.instance.id") or attributes.get("host.name", "")
        yield Exported(service_of(resource.resource), f"otlp/{instance[:100]}", metrics)


def _add_points(metrics: OwnMetrics, metric: Metric) -> None:
    if (kind := metric.WhichOneof("data")) is None:
        return
    data = getattr(metric, kind)
    is_delta = getattr(data, "aggregation_temporality", None) == AGGREGATION_TEMPORALITY_DELTA
    is_total = not is_delta and getattr(data, "is_monotonic", kind != "gauge")
    # Of several points of one series, the last is the newest.
    for point in {str(point.attributes): point for point in data.data_points}.values():
        if kind in ("gauge", "sum"):
            values = {metric.name: point.as_double or point.as_int}
        else:
            values = {f"{metric.name}_count": point.count, f"{metric.name}_sum": point.sum}
        span_s = (point.time_unix_nano - point.start_time_unix_nano) / 1e9
        for name, value in values.items():
            metrics.add(name, value, is_total=is_total)
            if is_delta and span_s > 0:
                metrics.add(name + RATE_SUFFIX, value / span_s)


def _read[Export: Message](export: Export, body: bytes, is_json: bool) -> Export:
    try:
        if is_json:
            document = json.loads(body, object_hook=_ids_as_base64)
            if not isinstance(document, dict):
                raise ValueError("it is not an object")
            json_format.ParseDict(document, export, ignore_unknown_fields=True)
        else:
            export.ParseFromString(body)
    except (ValueError, TypeError, RecursionError, DecodeError, json_format.Error) as error:
        raise UserError(
            f"The body is not an OTLP export ({str(error)[:200]}). "
            "Check that Content-Type matches it."
        ) from None
    return export


def _not_ours[Block: (ResourceSpans, ResourceMetrics)](blocks: Iterable[Block]) -> list[Block]:
    return [block for block in blocks if OUR_MARK not in _texts(block.resource.attributes).items()]


def _ids_as_base64(node: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, where protobuf's own JSON mapping expects base64."""
    for name in _ID_FIELDS:
        if isinstance(value := node.get(name), str) and _HEX_ID.fullmatch(value):
            node[name] = base64.b64encode(bytes.fromhex(value)).decode()
    return node


def service_of(resource: Resource) -> str:
    return (_texts(resource.attributes).get("service.name") or UNKNOWN_SERVICE)[:253]


def instance_of(resource: Resource) -> str | None:
    names = map(_texts(resource.attributes).get, _INSTANCE_KEYS)
    return next((redact(name[:253]) for name in names if name), None)


def _has_trace(span: trace_pb2.Span) -> bool:
    return len(span.trace_id) == _TRACE_ID_BYTES and any(span.trace_id)


def _exception_event(span: trace_pb2.Span) -> trace_pb2.Span.Event | None:
    return next((event for event in reversed(span.events) if event.name == "exception"), None)


def _enclosing_requests(spans: list[trace_pb2.Span]) -> dict[int, trace_pb2.Span]:
    """Return, by each span's `id()`, the nearest server or consumer span, or else the topmost."""
    by_id = {(span.trace_id, span.span_id): span for span in spans if span.span_id}
    requests: dict[int, trace_pb2.Span] = {}
    for span in spans:
        way = set()
        while id(span) not in requests and id(span) not in way:
            way.add(id(span))
            if _KINDS.get(span.kind) not in ("server", "consumer"):
                span = by_id.get((span.trace_id, span.parent_span_id), span)
        requests |= dict.fromkeys(way, requests.get(id(span), span))
    return requests


def _values(attributes: Iterable[KeyValue]) -> dict[str, Any]:
    kinds = ((pair, pair.value.WhichOneof("value")) for pair in attributes)
    return {pair.key: getattr(pair.value, kind) for pair, kind in kinds if kind in _SCALARS}


def _texts(attributes: Iterable[KeyValue]) -> dict[str, str]:
    return {attribute.key: attribute.value.string_value for attribute in attributes}
