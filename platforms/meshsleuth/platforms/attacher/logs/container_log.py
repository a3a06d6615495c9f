"""What has been read from one container's log, and waits to be sent. Two threads share it."""

import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.logs.error_counts import ErrorCounts
from meshsleuth.contracts.logs.excerpts import Excerpt, Excerpts, Line
from meshsleuth.contracts.logs.reader import SAME_ENTRY_S, Entry, LogReader
from meshsleuth.contracts.logs.templates import template_of
from meshsleuth.contracts.logs.trace_ids import trace_id_in
from meshsleuth.contracts.records import Sample

MAX_WAITING_REPORTS = 100
"""They leave ten times a second. Further exceptions are counted, and fail no call."""
_DELIVERY_S = 0.2
"""A judgement: a line reaches us within this time of its stamp."""


class Findings(NamedTuple):
    samples: list[Sample]
    for_sidecar: list[Report | Excerpt]


class ContainerLog:
    def __init__(self, service: str, instance: str, start_s: float) -> None:
        self.service, self.instance = service, instance
        self._lock = threading.Lock()
        self._reader = LogReader()
        self._errors = ErrorCounts()
        self._excerpts = Excerpts(start_s)
        self._reports: list[Report] = []
        self._fed_at = 0.0

    @property
    def has_news(self) -> bool:
        return bool(self._reports) or self._reader.held_since_s is not None

    def feed(self, text: str, at_s: float) -> None:
        with self._lock:
            self._note(self._reader.feed(text, at_s))
            self._fed_at = time.monotonic()

    def end(self) -> None:
        """The stream has ended, so the next line will not continue the last."""
        with self._lock:
            self._note(self._reader.flush())

    def skip_to(self, at_s: float) -> None:
        with self._lock:
            self._excerpts.skip_to(at_s)

    def take(self, now_s: float, *, is_new_second: bool) -> Findings:
        """`now_s` is on the wall clock, as the lines' stamps are."""
        with self._lock:
            is_quiet = time.monotonic() - self._fed_at > SAME_ENTRY_S
            if is_quiet:
                self._note(self._reader.flush(now_s))
            found = Findings([], [*self._reports])
            self._reports.clear()
            if is_new_second:
                shift_s = time.monotonic() - time.time()
                errors = self._errors.take_samples(self.service, self.instance, now_s, shift_s)
                found.samples.extend(errors)
                read_to_s = min(now_s - _DELIVERY_S, self._reader.held_since_s or now_s)
                if excerpt := self._excerpts.take(read_to_s):
                    found.for_sidecar.append(excerpt)
            return found

    def _note(self, entries: Iterable[Entry]) -> None:
        for at_s, text, error, report in entries:
            if error:
                self._errors.add(error, at_s)
            if report and len(self._reports) < MAX_WAITING_REPORTS:
                report.service = self.service
                self._reports.append(report)
            if text and self._excerpts.has_room(at_s):
                self._excerpts.add(Line(at_s, template_of(text), trace_id_in(text)))
