"""Split one container's log into entries, and say which are exceptions and which are errors.

An entry may take many lines, and nothing marks its last. So each line is held until those of the
next moment have come, or until `flush` says that the log has fallen quiet.
"""

import re
from typing import Final, NamedTuple

from meshsleuth.contracts.exception_reports import Report, storable_reason
from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.logs.error_lines import plain_entry_at, postgres_entry_at
from meshsleuth.contracts.logs.json_lines import read_json
from meshsleuth.contracts.logs.languages.base import Thrown
from meshsleuth.contracts.logs.languages.registry import exception_at
from meshsleuth.contracts.logs.levels import level_in
from meshsleuth.contracts.logs.trace_ids import trace_id_in
from meshsleuth.contracts.records import LoggedError

SAME_ENTRY_S: Final = 0.05
"""Lines this close may be one entry, whose first line has the trace id."""
_SLOWEST_TRACEBACK_S = 1.0
_MAX_HELD_LINES, _MAX_HELD_CHARACTERS = 2000, 2**20
_MAX_TEXT = 4096
"""Of a line that is no JSON."""
_MAX_LINES_TO_TRACE = 4
"""From an error line to the stack trace that it announces."""
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Entry(NamedTuple):
    at_s: float
    text: str
    """Its first line, not redacted. Empty if that may hold a database's data."""
    error: LoggedError | None = None
    report: Report | None = None
    """For an exception that fails the request in which it happened."""


class LogReader:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._times: list[float] = []
        self._characters = 0
        self._due_s = 0.0
        self._previous = Entry(0.0, "")
        self._original: tuple[Thrown, float] | None = None
        """The last exception of which a copy may follow."""

    @property
    def held_since_s(self) -> float | None:
        return self._times[0] if self._times else None

    def feed(self, text: str, at_s: float) -> list[Entry]:
        text = _COLOUR.sub("", text).rstrip()
        if not self._lines:
            self._due_s = at_s + 2 * SAME_ENTRY_S
        self._lines.append(text if _is_json(text) else _shortened(text))
        self._times.append(at_s)
        self._characters += len(self._lines[-1])
        if len(self._lines) >= _MAX_HELD_LINES or self._characters >= _MAX_HELD_CHARACTERS:
            return self._read(len(self._lines) // 2 + 1, None)
        if at_s < self._due_s:
            return []
        self._due_s = at_s + SAME_ENTRY_S
        return self._read(sum(one < at_s - SAME_ENTRY_S for one in self._times), at_s)

    def flush(self, now_s: float | None = None) -> list[Entry]:
        """Read what is held. Given the time, a traceback that lacks its last line may yet wait."""
        return self._read(len(self._lines), now_s)

    def _read(self, count: int, now_s: float | None) -> list[Entry]:
        """Read the entries that begin in the first `count` lines."""
        entries, at, held = [], 0, len(self._lines)
        while at < count:
            if not self._lines[at]:
                at += 1
                continue
            found, end = self._entry_at(at)
            is_whole = not isinstance(found, Thrown) or found.is_whole
            may_wait = now_s is not None and now_s - self._times[at] < _SLOWEST_TRACEBACK_S
            if end == held and may_wait and (count < held or not is_whole):
                break
            self._previous = self._described(at, found)
            entries.append(self._previous)
            at = end
        self._characters -= sum(map(len, self._lines[:at]))
        del self._lines[:at], self._times[:at]
        return entries

    def _entry_at(self, at: int) -> tuple[Thrown | str | None, int]:
        """Return its exception or its error's message, and where it ends."""
        lines = self._lines
        if _is_json(lines[at]):
            return read_json(lines[at]), at + 1
        if plain := postgres_entry_at(lines, at):
            lines[at] = lines[at] if plain.error else ""
            return plain
        if thrown := exception_at(lines, at):
            return thrown, thrown.end
        plain = plain_entry_at(lines, at)
        if plain.error and (thrown := self._announced_by(at)):
            return thrown, thrown.end
        return plain

    def _announced_by(self, head: int) -> Thrown | None:
        lines = self._lines
        for at in range(head + 1, min(len(lines), head + 1 + _MAX_LINES_TO_TRACE)):
            if self._times[at] - self._times[head] > SAME_ENTRY_S or _is_json(lines[at]):
                break
            # Node's `Error: ...` looks like a level, and is none.
            if level_in(lines[at]) and not lines[at].startswith("Error: "):
                break
            if thrown := exception_at(lines, at):
                return thrown
        return None

    def _described(self, at: int, found: Thrown | str | None) -> Entry:
        text, at_s = self._lines[at], self._times[at]
        if isinstance(found, str):
            return Entry(at_s, text, grouping.error_line(found))
        if not found or not found.is_whole or self._is_copy(found, at_s):
            return Entry(at_s, text)
        reason = storable_reason(": ".join(filter(None, (found.type, found.message))))
        frame = storable_reason(str(found.frame)) if found.frame else None
        trace, before = trace_id_in(text), self._previous
        starts_entry = _is_json(text) or (level_in(text) and not text.startswith("Error: "))
        if not (trace or starts_entry or before.report) and at_s - before.at_s < SAME_ENTRY_S:
            trace = trace_id_in(before.text)
        report = Report(reason, at_s, trace, operation=found.operation, frame=frame, is_logged=True)
        error = grouping.exception(reason, frame)
        return Entry(at_s, text, error, report if found.fails_request else None)

    def _is_copy(self, thrown: Thrown, at_s: float) -> bool:
        if not thrown.channel:
            return False
        if self._original:
            first, first_s = self._original
            is_same = (first.type, first.message) == (thrown.type, thrown.message)
            if is_same and first.channel != thrown.channel and at_s - first_s < 1:
                return True
        self._original = thrown, at_s
        return False


def _is_json(text: str) -> bool:
    return text.startswith("{") and text.endswith("}")


def _shortened(text: str) -> str:
    """Half a secret would not be recognised, so the cut leaves no half word."""
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT].rpartition(" ")[0]
