"""Recognise an exception in a stream of log lines: Python, Java, Node, Go, or JSON lines.

Each is reported at the first line that makes it certain, so nothing waits for a line that may
never come. A line that only says "error" is no exception.
"""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from meshsleuth.contracts.exception_reports import Report, storable_reason

_SAME_ENTRY_S = 0.05
"""Lines this close may be one log entry, whose first line has the trace id."""
_LINES_KEPT = 24
_MAX_JSON_DEPTH = 3

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_PYTHON_START = re.compile(r"Traceback \(most recent call last\):$")
_PYTHON_END = re.compile(r"[A-Za-z_][\w.<>]*(?::.*)?")
_PYTHON_CHAIN = re.compile(r"During handling of the above|The above exception was")
_GROUP_MARGIN = re.compile(r"^ +[|+] ?")
_FRAME = re.compile(r"\s+at \S.{0,500}?(?:\)|:\d+:\d+)(?: ~?\[.{0,200}\]| \{)?")
_THROWN = re.compile(r"(?<![\w.$])[\w.$]*(?:Error|Exception|Throwable)\b(?! in thread).*")
_CAUSE = re.compile(r"\s*(?:Caused by|Suppressed|\[cause\]):")
_GO_PANIC = re.compile(r"\b(?:panic(?: serving \S+| recovered)?|fatal error): ?(.*)")
_GO_STACK = re.compile(r"goroutine \d+ .*\[running[^\]]*\]:|/\S+\.go:\d+ \(0x\w+\)")
"""The runtime's first line, or Gin's."""
_TRACE_ID = re.compile(
    r"trace[_. -]?(?:id|parent)\W{1,4}(?:00-)?([0-9a-f]{32}|[0-9a-f]{16})(?![0-9a-f])"
    r"|(?<![0-9a-f])([0-9a-f]{32})[-,][0-9a-f]{16}(?![0-9a-f])",  # As Spring Boot writes it.
    re.IGNORECASE,
)
_STACK_KEY = re.compile(r"stack|exc_info|exception|traceback|thrown", re.IGNORECASE)
_PLACE_IN_CODE = re.compile(r"\.\w{1,5}:(?:line )?\d+|'line(?:no)?': ")
_LEVEL_KEYS = ("level", "levelname", "severity", "log.level")
_MESSAGE_KEYS = ("error", "err", "message", "msg", "event")
_CALM_LEVELS = ("trace", "debug", "info", "warn", "warning", 10, 20, 30, 40)


class _Line(NamedTuple):
    text: str
    at_s: float


class StackTraces:
    """For one stream of one container."""

    def __init__(self) -> None:
        self._before: deque[_Line] = deque(maxlen=_LINES_KEPT)
        self._traceback: list[_Line] | None = None
        """Within a Python traceback: the lines that led up to it."""
        self._in_frames = False

    def feed(self, text: str, at_s: float) -> Report | None:
        line = _Line(_COLOUR.sub("", text).rstrip(), at_s)
        if line.text.startswith("{") and line.text.endswith("}"):
            self._before.clear()
            return _in_json(line)
        entry = [old for old in self._before if at_s - old.at_s < _SAME_ENTRY_S]
        if not (self._traceback or _FRAME.fullmatch(line.text)):
            self._before.append(line)
        found = self._python(line, entry) or self._frames(line, entry) or _go(line, entry)
        if found:
            self._before.clear()
        return found

    def _python(self, line: _Line, entry: list[_Line]) -> Report | None:
        if _PYTHON_START.search(line.text):
            if not any(_PYTHON_CHAIN.match(old.text) for old in entry[-2:]):
                self._traceback = self._traceback or [*entry[-1:], line]
        elif self._traceback and _PYTHON_END.fullmatch(text := _GROUP_MARGIN.sub("", line.text)):
            lines, self._traceback = self._traceback, None
            return _report(text, [*lines, line], lines[-1].at_s)
        elif self._traceback and line.at_s - self._traceback[-1].at_s > 1:
            self._traceback = None
        return None

    def _frames(self, line: _Line, entry: list[_Line]) -> Report | None:
        """Java and Node name the exception first, and may take several lines over its message."""
        was_in_frames, self._in_frames = self._in_frames, bool(_FRAME.fullmatch(line.text))
        if was_in_frames or not self._in_frames or not entry:
            return None
        named = (place for place, old in enumerate(entry) if _THROWN.search(old.text))
        # Warnings and thread dumps have frames too, and name no exception.
        if (place := max(named, default=None)) is None or _CAUSE.match(head := entry[place].text):
            return None
        reason = _THROWN.findall(head)[0]
        lines = [old for old in entry[: place + 1] if old.text][-2:]
        return _report(reason, lines, entry[place].at_s)


def _go(line: _Line, entry: list[_Line]) -> Report | None:
    if _GO_STACK.fullmatch(line.text):
        for old in reversed(entry):
            if panic := _GO_PANIC.search(old.text):
                cause = panic[1] or next((e.text for e in reversed(entry) if e.text), "")
                return _report(f"panic: {cause}", [old], old.at_s)
    return None


def _report(reason: str, lines: list[_Line], at_s: float) -> Report:
    found = next(filter(None, (_TRACE_ID.search(line.text) for line in reversed(lines))), None)
    digits = (found[1] or found[2]).lower() if found else ""
    return Report(storable_reason(reason), at_s, digits.zfill(32) if digits.strip("0") else None)


def _in_json(line: _Line) -> Report | None:
    try:
        fields = dict(_flat(msgspec.json.decode(line.text), ""))
    except (msgspec.DecodeError, RecursionError):
        return None
    level = next((fields[key] for key in _LEVEL_KEYS if key in fields), None)
    if (level.lower() if isinstance(level, str) else level) in _CALM_LEVELS:
        return None
    for text in (value for value in fields.values() if isinstance(value, str) and "\n" in value):
        inner = StackTraces()
        if found := next(filter(None, (inner.feed(part, 0) for part in text.split("\n"))), None):
            return _report(found.reason, [line], line.at_s)
    stacks = (value for key, value in fields.items() if _STACK_KEY.search(key))
    if not any(_PLACE_IN_CODE.search(str(stack)) for stack in stacks):
        return None
    messages = (str(fields[key]) for key in _MESSAGE_KEYS if fields.get(key))
    return _report(next(messages, "an exception was logged"), [line], line.at_s)


def _flat(value: Any, key: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and key.count(".") < _MAX_JSON_DEPTH:
        for name, inner in value.items():
            yield from _flat(inner, f"{key}.{name}" if key else name)
    else:
        yield key, value
