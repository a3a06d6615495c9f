"""Measure a container from outside. The attacher does this for each sidecar."""

import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from meshsleuth.contracts.metrics.measurements import JvmMeasurements, Measurements
from meshsleuth.sidecar.java.reader import JvmReader
from meshsleuth.sidecar.procfs import proc_files, process_index
from meshsleuth.sidecar.procfs.bounded_read import BoundedRead
from meshsleuth.sidecar.procfs.cgroups import Cgroup
from meshsleuth.sidecar.procfs.disk_usage import DiskUsage
from meshsleuth.sidecar.procfs.process_sums import cpu_s_of, level_from, levels_of

_READ_TIMEOUT_S = 0.5
"""A read takes about a millisecond, and the next is due in a second."""


class _Sources(NamedTuple):
    found_in: process_index.ProcessIndex
    group: str
    """The container's name in that index."""
    cgroup: Cgroup
    disk: DiskUsage


class ContainerReader:
    """It keeps no descriptor between two reads, so it needs no closing."""

    def __init__(
        self, container_id: str, pid: int, volumes: Sequence[str], layer: str | None
    ) -> None:
        """`pid` is the first process. `volumes` are paths inside, and `layer` is on the host."""
        self._container_id = container_id
        self._pid = pid
        self._volumes = volumes
        self._layer = layer
        self._sources: _Sources | None = None
        self._jvms = JvmReader()
        self._jvm_ids: list[str] = []
        self._bounded = BoundedRead(_READ_TIMEOUT_S)

    def read(self) -> tuple[Measurements, list[int]]:
        """This blocks for half a second at most. Call it one at a time. Close the descriptors."""
        if reading := self._bounded.run(self._read):
            self._jvm_ids = [jvm.id for jvm in reading[0].jvms]
            return reading
        # The sidecar would take a JVM that is left out for ended, and let go of its agent.
        jvms = [JvmMeasurements(jvm_id, {}, {}) for jvm_id in self._jvm_ids]
        return Measurements(time.monotonic(), jvms=jvms), []

    def pids(self) -> list[int]:
        """Empty before the first read."""
        sources = self._sources
        return sources.found_in.members(sources.group, time.monotonic()) if sources else []

    def _read(self) -> tuple[Measurements, list[int]]:
        with suppress(OSError):
            self._sources = self._sources or self._find_sources()
        if not self._sources or not (processes := self._processes(self._sources)):
            return Measurements(time.monotonic()), []
        cgroup, disk = self._sources.cgroup, self._sources.disk
        measured = Measurements(time.monotonic(), levels_of(processes))
        if (cpu_s := cgroup.cpu_s()) is not None:
            measured.cpu_s["cgroup"] = cpu_s
        measured.cpu_s["processes"] = cpu_s_of(processes)
        measured.cpu_limit = cgroup.cpu_limit()
        if (memory_bytes := cgroup.memory_bytes()) is not None:
            measured.levels["memory_bytes"] = memory_bytes
        else:
            measured.levels |= level_from("memory_bytes", proc_files.private_bytes, processes)
        if (disk_bytes := disk.latest_bytes()) is not None:
            measured.levels["disk_bytes"] = disk_bytes
        measured.jvms, descriptors = self._jvms.read(processes)
        return measured, descriptors

    def _find_sources(self) -> _Sources | None:
        pid = self._pid
        if not proc_files.has_run_exec(pid):
            return None  # It is still the runtime's, and may yet change its cgroup and its mounts.
        if self._container_id in process_index.containers_of(pid):
            index, group = process_index.BY_CONTAINER, self._container_id
        else:
            # A rootless engine may make no cgroups.
            index, group = process_index.BY_MOUNT_NAMESPACE, process_index.mount_namespace_of(pid)
            if group == process_index.mount_namespace_of(proc_files.parent_of(pid)):
                return None  # The container has ended, and another process has its id.
        mounts = proc_files.mounts_of(pid)
        disk = DiskUsage(pid, self._volumes, self._layer, mounts)
        return _Sources(index, group, Cgroup(self._container_id, pid, mounts), disk)

    def _processes(self, sources: _Sources) -> list[proc_files.ProcessUsage]:
        pids = sources.found_in.members(sources.group, time.monotonic())
        processes = []
        for pid in pids if self._pid in pids else ():
            with suppress(OSError):
                processes.append(proc_files.usage_of(pid))
        # A process that has ended stays listed until it is reaped, with no memory.
        return processes if any(process.rss_bytes for process in processes) else []
