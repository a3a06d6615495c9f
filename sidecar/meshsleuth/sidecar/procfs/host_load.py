"""Measure how short of CPU the host is, on the cores that this process may use.

The number of runnable tasks in `/proc/stat` is of one instant, at which all sidecars have just
woken up. `/proc/pressure/cpu` covers the whole second, but says only for how much of it a task
waited, and not how many did. Their product is near zero on a host with CPU to spare, and near
the length of a core's queue on a saturated one.
"""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from typing import NamedTuple

_MAX_BYTES = 120 * 1024
"""Enough for a thousand cores, and below the size for which `malloc` asks the kernel."""


class Ticks(NamedTuple):
    busy: int
    total: int


class HostTotals(NamedTuple):
    at_s: float
    cores: int
    all_cores: int
    ticks: Ticks
    all_ticks: Ticks
    runnable: int
    """Apart from the reader."""
    waited_s: float | None


class HostLoad(NamedTuple):
    cores: int
    busy_share: float
    waiting_per_core: float | None


def read_totals(now: float) -> HostTotals | None:
    pressure = None
    with suppress(OSError):
        pressure = _read("/proc/pressure/cpu")
    try:
        return parse_totals(_read("/proc/stat"), pressure, os.sched_getaffinity(0), now)
    except (OSError, ValueError, IndexError):
        return None


def parse_totals(
    stat: bytes, pressure: bytes | None, allowed: Collection[int], now: float
) -> HostTotals:
    whole, *cores = stat[: stat.index(b"\nintr")].split(b"\n")
    ours = cores
    if len(allowed) < len(cores):
        ours = [line for line in cores if int(line[3 : line.index(b" ")]) in allowed] or cores
    all_ticks = ticks = _ticks_in(whole)
    if ours is not cores:
        ticks = Ticks(*map(sum, zip(*map(_ticks_in, ours), strict=True)))
    runnable = int(stat.rpartition(b"procs_running")[2].split(None, 1)[0]) - 1
    waited_s = int(pressure.split(b"total=")[1].split()[0]) / 1e6 if pressure else None
    return HostTotals(now, len(ours), len(cores), ticks, all_ticks, runnable, waited_s)


def load_between(before: HostTotals, after: HostTotals) -> HostLoad | None:
    if after.ticks.total <= before.ticks.total or after.cores != before.cores:
        return None
    busy_share = _busy_share(before.ticks, after.ticks)
    if before.waited_s is None or after.waited_s is None:
        return HostLoad(after.cores, busy_share, None)
    # A task that its own CPU limit holds back counts as pressure too, while the cores are idle.
    waiting_share = min(busy_share, (after.waited_s - before.waited_s) / (after.at_s - before.at_s))
    running = _busy_share(before.all_ticks, after.all_ticks) * after.all_cores
    queue_length = max(1, (min(before.runnable, after.runnable) - running) / after.cores)
    return HostLoad(after.cores, busy_share, waiting_share * queue_length)


def _ticks_in(line: bytes) -> Ticks:
    """Time that a hypervisor has stolen counts as busy, since no task could have it."""
    ticks = [*map(int, line.split()[1:9])]
    idle, waiting_for_disk = ticks[3:5]
    return Ticks(sum(ticks) - idle - waiting_for_disk, sum(ticks))


def _busy_share(before: Ticks, after: Ticks) -> float:
    return min(1.0, max(0.0, (after.busy - before.busy) / max(1, after.total - before.total)))


def _read(path: str) -> bytes:
    return os.pread(_descriptor_of(path), _MAX_BYTES, 0)


@cache
def _descriptor_of(path: str) -> int:
    """It stays open, since opening it each second would show in an idle sidecar's cost."""
    return os.open(path, os.O_RDONLY)
