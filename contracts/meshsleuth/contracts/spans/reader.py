"""Make a span from the parts that every format has."""

import base64
import re
import sys
from typing import Final

from meshsleuth.contracts.exception_reports import exception_reason
from meshsleuth.contracts.records import Span, SpanKind
from meshsleuth.contracts.spans.attributes import Attributes
from meshsleuth.contracts.spans.exceptions import frame_of
from meshsleuth.contracts.spans.operations import RawPath, operation_named, operation_of
from meshsleuth.contracts.spans.peers import peer_of
from meshsleuth.contracts.spans.verdicts import failure_of, grpc_status_of, http_status_of

type Reading = tuple[Span, RawPath | None]
"""A span that is fit to store, and the path that a namer may still learn from. That is not."""

UNKNOWN_SERVICE: Final = "unknown_service"
SENDING_KINDS: Final = ("client", "producer")
_HEX = re.compile(r"[0-9a-fA-F]{1,32}")


class BadSpanError(ValueError):
    pass


def hex_id(text: str | None, digits: int) -> str | None:
    """Read an id in hex, or in the base64 that older OTLP exporters wrote. Zero is no id."""
    if not text:
        return None
    if not _HEX.fullmatch(text):
        try:
            text = base64.b64decode(text, altchars=b"-_").hex()
        except ValueError:
            raise BadSpanError("an id is neither hex nor base64") from None
    return text.lower().zfill(digits) if text.strip("0") else None


def read_span(
    ids: tuple[str | None, str | None],
    service: str | None,
    name: str,
    kind: SpanKind | None,
    times_ns: tuple[int, int],
    attributes: Attributes,
    exception: Attributes | None,
) -> Reading:
    """`exception` has the attributes of the span's last exception event, if it has one.

    The span's status is among its `attributes`, as `otel.status_code` and
    `otel.status_description`, which is how OpenTelemetry writes it to other formats.
    """
    if (span_id := hex_id(ids[0], 16)) is None:
        raise BadSpanError("it has no id")
    if not (0 < times_ns[0] < 2**63 and abs(times_ns[1]) < 2**63):
        raise BadSpanError("it has no start, or a time that is out of range")
    service = sys.intern((service or UNKNOWN_SERVICE)[:253])
    operation, raw_path = operation_of(name, attributes) if attributes else operation_named(name)
    span = Span(span_id, hex_id(ids[1], 16), service, operation, kind, *times_ns)
    if kind in SENDING_KINDS:
        span.peer = peer_of(operation, attributes)
    if attributes or exception is not None:
        span.status, span.grpc_status = http_status_of(attributes), grpc_status_of(attributes)
        thrown = None if exception is None else exception_reason(exception)
        span.error = failure_of(span, attributes, thrown)
        if span.error and exception is not None:
            span.exception, span.frame = thrown, frame_of(exception)
    return span, raw_path
