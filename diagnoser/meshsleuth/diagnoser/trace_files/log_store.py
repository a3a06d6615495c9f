"""Hold log records until their spans have been read too, in bounded memory."""

import sys
from collections import Counter, defaultdict
from typing import Final

from meshsleuth.contracts.logs.error_counts import OTHER_ERRORS
from meshsleuth.contracts.records import LoggedError
from meshsleuth.diagnoser.trace_files.log_records import LogRecord

MAX_HELD_RECORDS: Final = 2_000_000
MAX_RECORDS_PER_TRACE: Final = 5_000
MAX_SERVICES: Final = 1_000
MAX_TEXTS_PER_SERVICE: Final = 500
MAX_TEXTS: Final = 50_000
"""Both hold for templates, for error lines and for exceptions apart."""
MAX_ERROR_COUNTS: Final = 4 * MAX_TEXTS
"""More than there are errors, so that coarser times always make room."""
OTHER_LINES: Final = "(other lines, too many to tell apart)"
_OTHER_SERVICES = "(other services)"


class _Known[Text]:
    """One copy of each text, up to a limit."""

    def __init__(self, other: Text) -> None:
        self._other = other
        self._by_service: dict[str, dict[Text, Text]] = defaultdict(dict)
        self._count = 0

    def admit(self, service: str, text: Text) -> Text:
        own = self._by_service[service]
        if text not in own and len(own) < MAX_TEXTS_PER_SERVICE and self._count < MAX_TEXTS:
            own[text] = text
            self._count += 1
        return own.get(text, self._other)


class LogStore:
    def __init__(self) -> None:
        self.records = self.errors = 0
        self.by_trace: dict[str, list[LogRecord]] = {}
        self.cut_traces: set[str] = set()
        """Those that have lost records, so that the order of their lines is unknown."""
        self.overflowed = False
        self.untied_errors: Counter[tuple[int, str, LoggedError]] = Counter()
        """By second and service."""
        self.step_s = 1
        self._held = 0
        self.services: set[str] = set()
        self._templates = _Known(OTHER_LINES)
        self._errors = {
            "log": _Known(LoggedError("log", None, OTHER_ERRORS, None)),
            "exception": _Known(LoggedError("exception", None, OTHER_ERRORS, None)),
        }

    def add(self, record: LogRecord) -> None:
        self.records += 1
        if len(self.services) < MAX_SERVICES:
            self.services.add(record.service)
        is_known = record.service in self.services
        record.service = service = sys.intern(record.service) if is_known else _OTHER_SERVICES
        if record.error:
            self.errors += 1
            record.error = self._errors[record.error.kind].admit(service, record.error)
        if record.trace is None:
            self.count_untied(record)
        elif self._held >= MAX_HELD_RECORDS:
            # Any trace may now lack lines, and to note which would take memory again.
            self.overflowed = True
            self.count_untied(record)
        elif len(held := self.by_trace.setdefault(record.trace, [])) >= MAX_RECORDS_PER_TRACE:
            self.cut_traces.add(record.trace)
            self.count_untied(record)
        else:
            record.trace, record.template = None, self._templates.admit(service, record.template)
            record.span = record.span and sys.intern(record.span)
            held.append(record)
            self._held += 1

    def count_untied(self, record: LogRecord) -> None:
        if record.error is None:
            return
        self.untied_errors[self._start_of(record.at_ns // 10**9), record.service, record.error] += 1
        # The counts stay exact, and only their times get coarser.
        while len(self.untied_errors) > MAX_ERROR_COUNTS:
            self.step_s *= 2
            finer, self.untied_errors = self.untied_errors, Counter()
            for (second, service, error), count in finer.items():
                self.untied_errors[self._start_of(second), service, error] += count

    def _start_of(self, second: int) -> int:
        return second - second % self.step_s
