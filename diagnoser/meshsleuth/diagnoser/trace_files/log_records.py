"""Reduce a log record to what is counted of it: its template, and its error if it is one."""

from functools import lru_cache

import msgspec

from meshsleuth.contracts.exception_reports import exception_reason, storable_reason
from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.logs.languages.registry import exception_in
from meshsleuth.contracts.logs.levels import ERROR_LEVELS, level_in
from meshsleuth.contracts.logs.templates import template_of
from meshsleuth.contracts.records import LoggedError
from meshsleuth.contracts.spans.attributes import Attributes
from meshsleuth.contracts.spans.reader import UNKNOWN_SERVICE, hex_id

_LOWEST_ERROR_NUMBER = 17
_MAX_STACK_TRACE = 2**16


class LogRecord(msgspec.Struct, gc=False):
    trace: str | None
    span: str | None
    service: str
    at_ns: int
    """Zero is unknown."""
    template: str
    error: LoggedError | None = None
    exception: str | None = None
    """The type and message of an exception that fails its call."""


def read_log_record(
    ids: tuple[str | None, str | None],
    service: str,
    at_ns: int,
    severity: tuple[int | str | None, str | None],
    text: str,
    attributes: Attributes,
) -> LogRecord:
    """`severity` has OTLP's number and the logger's own word, either of which may be missing."""
    at_ns = at_ns if 0 < at_ns < 2**63 else 0  # Go's time of nothing is negative.
    trace, span = hex_id(ids[0], 32), hex_id(ids[1], 16)
    record = LogRecord(trace, span, (service or UNKNOWN_SERVICE)[:253], at_ns, template_of(text))
    is_error = _is_error(*severity)
    if is_error is False:
        return record  # A service that logs an exception below ERROR has dealt with it.
    first_line = text.lstrip().partition("\n")[0]
    leveled = level_in(first_line)
    if any(name.startswith("exception.") for name in attributes):
        record.exception = exception_reason(attributes)
        frame = _top_frame(str(attributes.get("exception.stacktrace"))[:_MAX_STACK_TRACE])
        record.error = grouping.exception(record.exception, frame)
    elif is_error or (leveled and leveled.is_error):
        record.error = grouping.error_line(leveled.message if leveled else first_line)
    return record


def _is_error(number: int | str | None, word: str | None) -> bool | None:
    if str(number).isdecimal():
        if int(number or 0):
            return int(number or 0) >= _LOWEST_ERROR_NUMBER
    elif number and number != "SEVERITY_NUMBER_UNSPECIFIED":
        word = str(number).removeprefix("SEVERITY_NUMBER_")
    word = (word or "").strip().rstrip("234").lower()
    return word in ERROR_LEVELS if word else None


@lru_cache(maxsize=64)
def _top_frame(stack_trace: str) -> str | None:
    thrown = exception_in(stack_trace)
    return storable_reason(str(thrown.frame)) if thrown and thrown.frame else None
