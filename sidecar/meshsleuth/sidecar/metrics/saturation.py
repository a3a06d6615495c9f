"""Measure what the service's requests wait for: its CPU limit, its workers and the host's cores."""

import sys
import time
from collections.abc import Callable

from meshsleuth.contracts.metrics.measurements import CpuLimit
from meshsleuth.contracts.records import Saturation
from meshsleuth.sidecar.procfs.host_load import HostTotals, load_between, read_totals


class SaturationGauge:
    def __init__(self, unaccepted_connections: Callable[[], int | None]) -> None:
        self._unaccepted_connections = unaccepted_connections
        self._host: HostTotals | None = None
        self._limit: CpuLimit | None = None

    def read(self, limit: CpuLimit | None) -> Saturation | None:
        """Cover the time since the last call."""
        if sys.platform != "linux":
            return None
        saturation = Saturation(
            throttled_share(self._limit, limit),
            limit.cores if limit else None,
            self._unaccepted_connections(),
        )
        before, self._host, self._limit = self._host, read_totals(time.monotonic()), limit
        if before and self._host and (load := load_between(before, self._host)):
            saturation.host_cores, saturation.host_busy_share = load.cores, load.busy_share
            saturation.host_waiting_per_core = load.waiting_per_core
        return saturation


def throttled_share(before: CpuLimit | None, after: CpuLimit | None) -> float | None:
    if after and after.cores is None:
        return 0.0
    if not (before and before.cores and after):
        return None
    # The kernel counts only the periods in which the service wanted to run.
    periods = after.periods - before.periods
    return min(1.0, max(0, after.throttled_periods - before.throttled_periods) / max(1, periods))
