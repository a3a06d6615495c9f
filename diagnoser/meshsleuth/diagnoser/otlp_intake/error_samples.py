"""Count the exceptions and error lines of services that have no sidecar to count them."""

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Final

from meshsleuth.contracts.logs.error_counts import ErrorCounts
from meshsleuth.contracts.records import LoggedError, Sample
from meshsleuth.contracts.spans.otlp import ReportedError

MAX_INSTANCES: Final = 500
"""Over all services. The errors of further ones count with no instance."""
MAX_UNPAIRED: Final = 10_000
_INSTANCE_KEPT_S = 3600
_OLDEST_S = 30.0


class ErrorSamples:
    """Exports are read in threads, which take turns here."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: dict[tuple[str, str | None], ErrorCounts] = {}
        self._last_seen_s: OrderedDict[tuple[str, str], float] = OrderedDict()
        self._unpaired: OrderedDict[int, int] = OrderedDict()
        """By the hash of a trace's exception: how many more spans than log records have had it."""

    def of(
        self, service: str, instance: str | None, errors: Sequence[ReportedError], *, in_spans: bool
    ) -> list[Sample]:
        """Return samples whose times count from now, which is taken for the newest error's."""
        if not errors:
            return []
        now_s, newest_s = time.monotonic() // 1, max(one.at_s for one in errors)
        with self._lock:
            instance = instance if instance and self._admits(service, instance, now_s) else None
            counts = self._counts.setdefault((service, instance), ErrorCounts())
            for error, at_s, trace in errors:
                if not (trace and self._is_second_account(service, trace, error, in_spans)):
                    counts.add(error, now_s - int(min(_OLDEST_S, newest_s - at_s)))
            return counts.take_samples(service, instance, math.inf, shift_s=-now_s - 0.5)

    def _admits(self, service: str, instance: str, now_s: float) -> bool:
        known = self._last_seen_s
        if known.pop((service, instance), None) is None and len(known) >= MAX_INSTANCES:
            oldest = next(iter(known))
            if now_s - known[oldest] < _INSTANCE_KEPT_S:
                return False
            del known[oldest], self._counts[oldest]
        known[service, instance] = now_s
        return True

    def _is_second_account(
        self, service: str, trace: str, error: LoggedError, in_spans: bool
    ) -> bool:
        """A framework often logs an exception and also records it in its span. That is one."""
        # A span's event may give a type its module's name, where the log record does not.
        key = hash((service, trace, (error.type or "").rpartition(".")[2], error.message))
        before, step = self._unpaired.pop(key, 0), 1 if in_spans else -1
        if before + step:
            self._unpaired[key] = before + step
        if len(self._unpaired) > MAX_UNPAIRED:
            self._unpaired.popitem(last=False)
        return before * step < 0
