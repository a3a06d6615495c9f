"""Count the exceptions in a service's OTLP exports, but for those that were counted from its log.

One exception may come three times: in the log, on a span, and as a log record. Its accounts share
the type's last name, and a trace id or the moment.
"""

import re
import time
from collections import deque
from typing import Final

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.logs import grouping
from meshsleuth.contracts.logs.error_counts import ErrorCounts
from meshsleuth.contracts.records import Sample

_MAX_HELD, _MAX_REMEMBERED = 2000, 4096
_MAX_AGE_S = 60.0
_QUALIFIER = re.compile(r".*(?:[.\\$+]|::)")

type _Key = tuple[str, str | int]
"""A type's last name, with a trace id or with a second."""


class ExportedErrors:
    HOLD_S: Final = 1.0
    """For the log's account, which may come after the export."""

    def __init__(self) -> None:
        self._held: deque[Report] = deque(maxlen=_MAX_HELD)
        self._ripe: list[Report] = []
        """Those that have been held for a whole turn."""
        self._counted: dict[_Key, int] = {}
        self._counts = ErrorCounts()

    @property
    def is_holding(self) -> bool:
        return bool(self._held or self._ripe)

    def note_logged(self, report: Report) -> None:
        self._remember((_type_of(report), report.trace or int(report.at_s)))

    def add(self, report: Report) -> bool:
        """Say whether it is the first that is held. Then `take_samples` is due after each turn."""
        is_first = not self.is_holding
        self._held.append(report)
        return is_first

    def take_samples(self, service: str, instance: str | None, now: float) -> list[Sample]:
        ripe, self._ripe = self._ripe, list(self._held)
        self._held.clear()
        now_s = time.time()
        for report in ripe:
            if not self._is_counted(report):
                # The SDK's clock is the host's, unless its time is missing or made up.
                at_s = report.at_s if 0 <= now_s - report.at_s < _MAX_AGE_S else now_s
                self._counts.add(grouping.exception(report.reason, report.frame), at_s)
        return self._counts.take_samples(service, instance, now_s + 1, now - now_s)

    def _is_counted(self, report: Report) -> bool:
        kind, second = _type_of(report), int(report.at_s)
        if report.trace:
            if (kind, report.trace) in self._counted:
                return True
            self._remember((kind, report.trace))
        for key in ((kind, second), (kind, second + 1), (kind, second - 1)):
            if self._counted.get(key):
                self._counted[key] -= 1
                return True
        return False

    def _remember(self, key: _Key) -> None:
        self._counted[key] = self._counted.get(key, 0) + 1
        if len(self._counted) > _MAX_REMEMBERED:
            del self._counted[next(iter(self._counted))]


def _type_of(report: Report) -> str:
    return _QUALIFIER.sub("", report.reason.partition(": ")[0])
