"""Find the exceptions in an OTLP trace export."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from meshsleuth.contracts.errors import UserError
from meshsleuth.contracts.names import MAX_OPERATION_LENGTH
from meshsleuth.contracts.records import Amendment

MAX_REASON_LENGTH = 300
_ID_FIELDS = ("traceId", "spanId", "parentSpanId", "trace_id", "span_id", "parent_span_id")
_HEX_ID = re.compile(r"[0-9a-fA-F]{32}|[0-9a-fA-F]{16}")
_URL_SECRETS = re.compile(r"(?<=://)[^/\s@]*@|\?[^\s'\"]*=[^\s'\"]*")


def storable_reason(text: str) -> str:
    """Shorten an error message, and drop the query strings and passwords of URLs in it."""
    return _URL_SECRETS.sub("", text[: 4 * MAX_REASON_LENGTH])[:MAX_REASON_LENGTH]


def read_export(body: bytes, is_json: bool) -> ExportTraceServiceRequest:
    export = ExportTraceServiceRequest()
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
            f"The body is not an OTLP trace export ({str(error)[:200]}). "
            "Check that Content-Type matches it."
        ) from None
    return export


def _ids_as_base64(node: dict[str, Any]) -> dict[str, Any]:
    """OTLP writes ids in hex, where protobuf's own JSON mapping expects base64."""
    for name in _ID_FIELDS:
        if isinstance(value := node.get(name), str) and _HEX_ID.fullmatch(value):
            node[name] = base64.b64encode(bytes.fromhex(value)).decode()
    return node


def exceptions_in(export: ExportTraceServiceRequest) -> Iterator[Amendment]:
    for resource in export.resource_spans:
        service = _texts(resource.resource.attributes).get("service.name") or "unknown_service"
        spans = {span.span_id: span for scope in resource.scope_spans for span in scope.spans}
        for span in (span for scope in resource.scope_spans for span in scope.spans):
            event = next((event for event in span.events if event.name == "exception"), None)
            if event is None or len(span.trace_id) != 16:
                continue
            details = _texts(event.attributes)
            parts = (details.get("exception.type"), details.get("exception.message"))
            request = _enclosing_request(span, spans)
            yield Amendment(
                span.trace_id.hex(),
                "exception",
                storable_reason(": ".join(filter(None, parts)) or "an exception was reported"),
                service[:253],
                _operation_of(request)[:MAX_OPERATION_LENGTH] or None,
                request.parent_span_id.hex(),
            )


def _enclosing_request(span: Span, spans: dict[bytes, Span]) -> Span:
    for _ in range(100):
        if span.kind == Span.SPAN_KIND_SERVER or span.parent_span_id not in spans:
            break
        span = spans[span.parent_span_id]
    return span


def _operation_of(span: Span) -> str:
    attributes = _texts(span.attributes)
    method = attributes.get("http.request.method") or attributes.get("http.method")
    route = attributes.get("http.route")
    return f"{method} {route}" if method and route else span.name.partition("?")[0]


def _texts(attributes: Iterable[KeyValue]) -> dict[str, str]:
    return {attribute.key: attribute.value.string_value for attribute in attributes}
