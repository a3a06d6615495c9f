"""Exceptions that a service reports or logs."""

from collections.abc import Mapping
from typing import Final

import msgspec

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.naming import without_ids
from meshsleuth.contracts.records import Amendment, Span

MAX_REASON_LENGTH: Final = 300
_MAX_READ = 8192
"""Far more than is kept, because a private key of some kilobytes shrinks to a few characters."""


class Report(msgspec.Struct, array_like=True, tag=1):
    """An exception, with whatever is known of the request during which it happened."""

    reason: str
    at_s: float
    """On the wall clock of the service's host."""
    trace: str | None = None
    span: str | None = None
    """The parent of the service's own span, which is the call's id if we wrote `traceparent`."""
    service: str | None = None
    operation: str | None = None
    source: Span | None = None
    frame: str | None = None
    is_logged: bool = False
    """It is from the container's log, whose reader has counted it. Otherwise from an export."""

    def amendment(self) -> Amendment:
        trace = self.trace or ""
        operation = self.operation and without_ids(self.operation)
        names = self.service, operation, self.span
        return Amendment(trace, "exception", self.reason, *names, self.source, self.frame)


def storable_reason(text: str) -> str:
    """Take the secrets out of an error message, and shorten it."""
    if len(text) > _MAX_READ:
        # Half a connection string would not be recognised, so the cut leaves no half word.
        head = text[:_MAX_READ]
        text = head[: max(head.rfind(" "), _MAX_READ // 2)]
    return redact(text)[:MAX_REASON_LENGTH]


def exception_reason(attributes: Mapping[str, object]) -> str:
    """Describe an exception from its OpenTelemetry attributes."""
    parts = (attributes.get("exception.type"), attributes.get("exception.message"))
    return storable_reason(": ".join(map(str, filter(None, parts))) or "an exception was reported")
