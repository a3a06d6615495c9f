"""OTLP/JSON with its spans and log records, Jaeger JSON and Zipkin JSON.

A document is first cut into raw pieces, which are decoded one at a time. So a file that is one
huge document takes little more memory than its own bytes.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from msgspec import Raw, field

from meshsleuth.contracts.records import SpanKind
from meshsleuth.contracts.spans.attributes import Attributes, first_of
from meshsleuth.contracts.spans.reader import BadSpanError, Reading, hex_id, read_span
from meshsleuth.diagnoser.trace_files.log_records import LogRecord, read_log_record


class Unreadable(NamedTuple):
    what: Literal["span", "log record"]
    error: Exception


type Found = tuple[str, Reading] | LogRecord | Unreadable
"""A span comes with its trace id."""

_KINDS: tuple[SpanKind, ...] = get_args(SpanKind.__value__)
_OTLP_KINDS: dict[int | str | None, SpanKind] = {
    spelling: kind
    for number, kind in enumerate(_KINDS, 1)
    for spelling in (number, str(number), f"SPAN_KIND_{kind.upper()}")
}
_OTLP_STATUSES: dict[int | str | None, str] = {
    spelling: status
    for number, status in enumerate(("OK", "ERROR"), 1)
    for spelling in (number, str(number), f"STATUS_CODE_{status}")
}
_NO_TRACE = Unreadable("span", BadSpanError("it has no trace id"))
_ZIPKIN_EXCEPTION = re.compile(r'\{?\s*"?exception"?(?:$|\s*[:|]\s*)')
"""Exporters write an event as its bare name, as `"name":{...}` or as `name|{...}|0`."""


class _Node(msgspec.Struct, rename="camel", gc=False):
    pass


class _Tag(_Node):
    key: str = ""
    value: Any = None


class _Event(_Node):
    name: str = ""
    attributes: list[_Tag] | None = None


class _Status(_Node):
    code: int | str | None = None
    message: str | None = None


class _OtlpSpan(_Node):
    trace_id: str
    span_id: str
    start_time_unix_nano: int | float
    end_time_unix_nano: int | float
    """A tool that knows only doubles, such as jq 1.6, writes so large a number as one."""
    parent_span_id: str | None = None
    name: str | None = None
    kind: int | str | None = None
    attributes: list[_Tag] | None = None
    events: list[_Event] | None = None
    status: _Status | None = None


class _OtlpLogRecord(_Node):
    trace_id: str | None = None
    span_id: str | None = None
    time_unix_nano: int | float | None = None
    observed_time_unix_nano: int | float | None = None
    severity_number: int | str | None = None
    severity_text: str | None = None
    event_name: str | None = None
    body: dict[str, Any] | str | None = None
    attributes: list[_Tag] | None = None


class _Fields(_Node):
    values: list[_Tag] | None = None


class _Scope(_Node):
    spans: list[Raw] | None = None
    log_records: list[Raw] | None = None


class _Resource(_Node):
    resource: _Event | None = None
    scope_spans: list[_Scope] | None = None
    instrumentation_library_spans: list[_Scope] | None = None
    """The name of `scopeSpans` before OTLP 0.15."""
    scope_logs: list[_Scope] | None = None
    instrumentation_library_logs: list[_Scope] | None = None

    @property
    def service(self) -> str:
        attributes = _otlp_attributes(self.resource.attributes if self.resource else None)
        return str(attributes.get("service.name") or "")


class _Reference(_Node):
    ref_type: str = ""
    span_id: str = field(default="", name="spanID")


class _Log(_Node):
    fields: list[_Tag] | None = None


class _Process(_Node):
    service_name: str | None = None
    ipv4: str | None = None
    ipv6: str | None = None


class _JaegerSpan(_Node):
    trace_id: str = field(name="traceID")
    span_id: str = field(name="spanID")
    start_time: int
    duration: int
    operation_name: str = ""
    parent_span_id: str | None = field(default=None, name="parentSpanID")
    process_id: str = field(default="", name="processID")
    process: _Process | None = None
    references: list[_Reference] | None = None
    tags: list[_Tag] | None = None
    logs: list[_Log] | None = None


class _ZipkinSpan(_Node):
    trace_id: str
    id: str
    timestamp: int
    duration: int | None = None
    parent_id: str | None = None
    name: str | None = None
    kind: str | None = None
    local_endpoint: _Process | None = None
    remote_endpoint: _Process | None = None
    tags: dict[str, Any] | None = None
    annotations: list[_Tag] | None = None


class _Envelope(_Node):
    """Whichever of these a JSON object has says what it is."""

    resource_spans: list[_Resource] | None = None
    resource_logs: list[_Resource] | None = None
    batches: list[_Resource] | None = None
    """Tempo's name for `resourceSpans`."""
    result: "_Envelope | None" = None
    trace: "_Envelope | None" = None
    data: list[Raw] | None = None
    spans: list[Raw] | None = None
    processes: dict[str, _Process] | None = None
    trace_id: str | None = None


_decode_envelope = msgspec.json.Decoder(_Envelope | list[Raw]).decode
_decode_otlp = msgspec.json.Decoder(_OtlpSpan, strict=False).decode
_decode_log_record = msgspec.json.Decoder(_OtlpLogRecord, strict=False).decode
_decode_jaeger = msgspec.json.Decoder(_JaegerSpan, strict=False).decode
_decode_zipkin = msgspec.json.Decoder(_ZipkinSpan, strict=False).decode


def records_in(document: bytes | Raw) -> Iterator[Found]:
    """Raise `msgspec.DecodeError` if it is not a JSON object or array."""
    envelope = _decode_envelope(document)
    if isinstance(envelope, list):
        for part in envelope:
            yield from records_in(part)
        return
    envelope = envelope.result or envelope.trace or envelope
    for resource in envelope.resource_spans or envelope.batches or ():
        for scope in resource.scope_spans or resource.instrumentation_library_spans or ():
            yield from _each(scope.spans, partial(_from_otlp, resource.service))
    for resource in envelope.resource_logs or ():
        for scope in resource.scope_logs or resource.instrumentation_library_logs or ():
            yield from map(partial(_from_log_record, resource.service), scope.log_records or ())
    for trace in envelope.data or ():
        yield from records_in(trace)
    yield from _each(envelope.spans, partial(_from_jaeger, envelope.processes or {}))
    if envelope.trace_id and not envelope.spans:
        yield from _each([Raw(document)], _from_zipkin)


def _each(raw: Sequence[Raw] | None, read: Callable[[Raw], tuple[str, Reading]]) -> Iterator[Found]:
    for piece in raw or ():
        try:
            text, reading = read(piece)
            yield (trace, reading) if (trace := hex_id(text, 32)) else _NO_TRACE
        except (msgspec.DecodeError, ValueError, OverflowError) as error:
            yield Unreadable("span", error)


def _otlp_attributes(tags: list[_Tag] | None) -> dict[str, Any]:
    if not tags:
        return {}
    typed = (tag for tag in tags if isinstance(tag.value, dict))
    return {tag.key: next(iter(tag.value.values()), None) for tag in typed}


def _from_otlp(service: str, raw: Raw) -> tuple[str, Reading]:
    span = _decode_otlp(raw)
    attributes, exception = _otlp_attributes(span.attributes), None
    if span.status and (status := _OTLP_STATUSES.get(span.status.code)):
        attributes |= {"otel.status_code": status, "otel.status_description": span.status.message}
    for event in span.events or ():
        if event.name == "exception":
            exception = _otlp_attributes(event.attributes)
    return span.trace_id, read_span(
        (span.span_id, span.parent_span_id),
        service,
        span.name or "",
        _OTLP_KINDS.get(span.kind),
        (int(span.start_time_unix_nano), int(span.end_time_unix_nano)),
        attributes,
        exception,
    )


def _from_log_record(service: str, raw: Raw) -> LogRecord | Unreadable:
    try:
        record = _decode_log_record(raw)
        return read_log_record(
            (record.trace_id, record.span_id),
            service,
            int(record.time_unix_nano or record.observed_time_unix_nano or 0),
            (record.severity_number, record.severity_text),
            _text_of(record.body) or record.event_name or "",
            _otlp_attributes(record.attributes),
        )
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        return Unreadable("log record", error)


def _text_of(body: dict[str, Any] | str | None) -> str:
    """A body with fields becomes the JSON line that its logger would have printed."""
    if not isinstance(body, dict):
        return body or ""
    if pairs := body.get("kvlistValue"):
        fields = _otlp_attributes(msgspec.convert(pairs, _Fields).values)
        return msgspec.json.encode(fields).decode()
    return str(body.get("stringValue") or "")


def _from_jaeger(processes: dict[str, _Process], raw: Raw) -> tuple[str, Reading]:
    span = _decode_jaeger(raw)
    tags, exception = {tag.key: tag.value for tag in span.tags or ()}, None
    for log in span.logs or ():
        fields = {tag.key: tag.value for tag in log.fields or ()}
        if fields.get("event") == "exception":
            exception = fields
        elif fields.get("event") == "error":
            # In OpenTracing the tag `error` fails the span, and this log says why.
            tags["error.message"] = first_of(fields, "message", "error.object", "error.kind")
    references = sorted(span.references or (), key=lambda r: r.ref_type != "CHILD_OF")
    process = span.process or processes.get(span.process_id) or _Process()
    return span.trace_id, read_span(
        (span.span_id, references[0].span_id if references else span.parent_span_id),
        process.service_name,
        span.operation_name,
        _kind(tags.get("span.kind")),
        _from_microseconds(span.start_time, span.duration),
        tags,
        exception,
    )


def _from_zipkin(raw: Raw) -> tuple[str, Reading]:
    span = _decode_zipkin(raw)
    tags = span.tags or {}
    # Any other value of the tag, even an empty one, marks an error, and may be its message.
    if (error := str(tags.get("error", False))).lower() != "false":
        tags |= {"error": True, "error.message": "" if error.lower() == "true" else error}
    if remote := span.remote_endpoint:
        tags.setdefault("peer.service", remote.service_name)
        tags.setdefault("network.peer.address", remote.ipv4 or remote.ipv6)
    return span.trace_id, read_span(
        (span.id, span.parent_id),
        (span.local_endpoint or _Process()).service_name,
        span.name or "",
        _kind(span.kind),
        _from_microseconds(span.timestamp, span.duration or 0),
        tags,
        _zipkin_exception(span.annotations or []),
    )


def _zipkin_exception(annotations: list[_Tag]) -> Attributes | None:
    for text in (str(annotation.value) for annotation in reversed(annotations)):
        if found := _ZIPKIN_EXCEPTION.match(text):
            # Exporters cut long annotations, and the exception counts without its details.
            with suppress(ValueError):
                details, _ = json.JSONDecoder().raw_decode(text, found.end())
                if isinstance(details, dict):
                    return details
            return {}
    return None


def _kind(spelling: object) -> SpanKind | None:
    return _OTLP_KINDS.get(f"SPAN_KIND_{str(spelling).upper()}")


def _from_microseconds(start: int, duration: int) -> tuple[int, int]:
    return start * 1000, (start + duration) * 1000
