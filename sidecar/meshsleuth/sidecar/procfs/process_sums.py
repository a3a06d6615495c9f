"""Add up the figures of a service's processes."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from meshsleuth.sidecar.procfs.proc_files import ProcessUsage


def levels_of(processes: Sequence[ProcessUsage]) -> dict[str, float]:
    levels: dict[str, float] = {
        "rss_bytes": sum(process.rss_bytes for process in processes),
        "threads": sum(process.threads for process in processes),
    }
    if counts := [process.open_files for process in processes if process.open_files is not None]:
        levels["open_files"] = sum(counts)
    return levels


def cpu_s_of(processes: Sequence[ProcessUsage]) -> float:
    """With the children that have ended, so that short-lived workers count too."""
    return sum(process.cpu_s + process.ended_children_cpu_s for process in processes)


def level_from(
    metric: str, read: Callable[[int], int], processes: Sequence[ProcessUsage]
) -> dict[str, float]:
    """Return the sum of `read` under the metric's name, or nothing if no process can be read."""
    values = []
    for process in processes:
        with suppress(OSError):
            values.append(read(process.pid))
    return {metric: sum(values)} if values else {}
