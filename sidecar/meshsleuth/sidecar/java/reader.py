"""Find the JVMs among a service's processes, read their counters and open their agents' files.

The attacher runs this with more rights than the service has, so nothing found here is trusted.
"""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from meshsleuth.contracts.metrics.measurements import MAX_JVMS, JvmMeasurements
from meshsleuth.sidecar.java.channel_files import ChannelFiles
from meshsleuth.sidecar.java.counters import figures_in
from meshsleuth.sidecar.procfs import proc_files
from meshsleuth.sidecar.procfs.foreign_root import read_regular

_THREADS_OF_ANY_JVM = 8
"""With this many it has loaded its library and made its counter file."""
_COUNTER_FILE = re.compile(rb" (/\S*/hsperfdata_[^/\n]*/\d+)$", re.MULTILINE)
_MAX_COUNTER_BYTES = 2**21


class _Found(NamedTuple):
    counter_file: str | None
    channel_files: ChannelFiles


class JvmReader:
    def __init__(self) -> None:
        self._examined: dict[tuple[int, float, str], _Found | None] = {}
        """With the name, since a start script becomes the JVM by `exec`."""

    def read(
        self, processes: Sequence[proc_files.ProcessUsage]
    ) -> tuple[list[JvmMeasurements], list[int]]:
        known, self._examined = self._examined, {}
        jvms: list[JvmMeasurements] = []
        descriptors: list[int] = []
        for process in processes:
            key = (process.pid, process.started, process.name)
            if key not in known and process.threads < _THREADS_OF_ANY_JVM:
                continue
            found = self._examined[key] = known[key] if key in known else _examine(process.pid)
            if found and len(jvms) < MAX_JVMS:
                jvms.append(jvm := _measure(process, found.counter_file))
                if channel := found.channel_files.open():
                    jvm.channel = len(descriptors)
                    descriptors += channel
        return jvms, descriptors


def _examine(pid: int) -> _Found | None:
    with suppress(OSError):
        if b"/libjvm.so" in (mapped := proc_files.read(pid, "maps")):
            counter_file = _COUNTER_FILE.search(mapped)
            return _Found(os.fsdecode(counter_file[1]) if counter_file else None, ChannelFiles(pid))
    return None


def _measure(process: proc_files.ProcessUsage, counter_file: str | None) -> JvmMeasurements:
    content = b""
    if counter_file:
        with suppress(OSError):
            content = read_regular(process.pid, counter_file, _MAX_COUNTER_BYTES)
    levels, totals = figures_in(content)
    totals["cpu_s"] = process.cpu_s
    return JvmMeasurements(f"{process.pid}/{process.started}", levels, totals)
