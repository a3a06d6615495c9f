"""Read an exception from its OpenTelemetry attributes, in a span's event or in a log record."""

from functools import lru_cache

from meshsleuth.contracts.exception_reports import storable_reason
from meshsleuth.contracts.logs.languages.registry import exception_in
from meshsleuth.contracts.spans.attributes import Attributes

_LINES_AT_EACH_END, _MAX_LINE = 100, 400
"""Python prints the innermost frame last, and other languages first."""


def frame_of(exception: Attributes) -> str | None:
    """Say where in the code it was raised, in the words that its container's log would give."""
    if not isinstance(stack := exception.get("exception.stacktrace"), str):
        return None
    lines = stack.splitlines()
    del lines[_LINES_AT_EACH_END:-_LINES_AT_EACH_END]
    return _frame_in("\n".join(line[:_MAX_LINE] for line in lines))


@lru_cache(maxsize=64)
def _frame_in(stack: str) -> str | None:
    # Go's SDK sends the stack without the line with which a panic begins.
    thrown = exception_in(
        f"panic: recorded\n\n{stack}" if stack.startswith("goroutine ") else stack
    )
    return storable_reason(str(thrown.frame)) if thrown and thrown.frame else None
