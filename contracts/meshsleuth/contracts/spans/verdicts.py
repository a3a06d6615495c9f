"""Judge a span as a sidecar would judge its call."""

import re
from functools import lru_cache

from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.protocols import grpc
from meshsleuth.contracts.records import Call, Span
from meshsleuth.contracts.spans.attributes import Attributes, first_of

_HTTP_STATUS = re.compile(r"([1-9][0-9]{2})(?:\.0| .*)?")
_RPC_STATUS = ("rpc.response.status_code", "rpc.status_code")
_GRPC_STATUS = ("rpc.grpc.status_code", "grpc.status_code", "rpc.connect_rpc.error_code")
_WITH_GRPC_STATUSES = ("grpc", "connectrpc", "connect_rpc")
_JSON_RPC_REFUSALS = ("-32700", "-32600", "-32601", "-32602")
"""A request that does not parse, is invalid, or has an unknown method or wrong parameters."""

# A failing service repeats one message, and the redactor is the slowest step of reading a span.
_storable = lru_cache(maxsize=1024)(storable_reason)


def http_status_of(attributes: Attributes) -> int | None:
    text = first_of(attributes, "http.response.status_code", "http.status_code", "error.type")
    return int(found[1]) if text and (found := _HTTP_STATUS.fullmatch(text)) else None


def grpc_status_of(attributes: Attributes) -> int | None:
    text = first_of(attributes, *_GRPC_STATUS)
    if not text:
        system = first_of(attributes, "rpc.system.name", "rpc.system")
        if system in _WITH_GRPC_STATUSES:
            text = first_of(attributes, *_RPC_STATUS, "error.type")
        elif not system:
            text = first_of(attributes, *_RPC_STATUS)
    return grpc.number_of(text) if text else None


def failure_of(span: Span, attributes: Attributes, exception: str | None) -> str | None:
    """Return why the span failed. Client libraries mark a 404 as an error, and we do not."""
    if span.grpc_status in grpc.SERVER_ERRORS:
        return f"grpc-status {grpc.NAMES[span.grpc_status or 0]}"
    error = exception or _error_of(attributes)
    if (span.status or 0) >= 500:
        return error if error and error != str(span.status) else f"status {span.status}"
    if error is None or is_refusing_status(span):
        return None
    if first_of(attributes, *_RPC_STATUS, "rpc.jsonrpc.error_code") in _JSON_RPC_REFUSALS:
        return None
    return error or "the span is marked as an error"


def is_refusing_status(answer: Span | Call) -> bool:
    return (answer.status or 0) >= 400 or bool(answer.grpc_status)


def is_refusal(span: Span) -> bool:
    """Whether the callee turned the request down, which is the caller's business and no failure."""
    return not span.error and is_refusing_status(span)


def _error_of(attributes: Attributes) -> str | None:
    """Return the message of a span that is marked as an error, which may be empty."""
    status = first_of(attributes, "otel.status_code").upper()
    is_marked = (
        status == "ERROR"
        or first_of(attributes, "error").lower() == "true"
        or (status != "OK" and first_of(attributes, "error.type"))
    )
    if not is_marked:
        return None
    return _storable(first_of(attributes, "otel.status_description", "error.message", "error.type"))
