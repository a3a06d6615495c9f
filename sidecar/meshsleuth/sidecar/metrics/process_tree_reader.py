"""Measure a process and its descendants, without the sidecar: `meshsleuth sidecar --pid`."""

import asyncio
import os
import time
from contextlib import suppress

import psutil

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.launching.messages import Owners
from meshsleuth.contracts.metrics.measurements import Measurements
from meshsleuth.sidecar.java.reader import JvmReader
from meshsleuth.sidecar.procfs.cgroups import Cgroup
from meshsleuth.sidecar.procfs.proc_files import ProcessUsage, private_bytes, written_bytes
from meshsleuth.sidecar.procfs.process_sums import cpu_s_of, level_from, levels_of
from meshsleuth.sidecar.procfs.socket_owners import owners_of
from meshsleuth.sidecar.supervision import Threads

_READ_TIMEOUT_S = 60.0


class ProcessTreeReader:
    """It goes through psutil, since this also runs on macOS."""

    def __init__(self, pid: int) -> None:
        try:
            self._root = psutil.Process(pid)
        except (psutil.Error, ValueError, OverflowError):
            raise UserError(f"--pid: there is no process {pid}. Start the service first.") from None
        self._examined: dict[int, psutil.Process | None] = {}
        self._cgroup: Cgroup | None = None
        with suppress(OSError):
            self._cgroup = Cgroup.of_process(pid)
        self._jvms = JvmReader()
        self._thread = Threads("the meter", size=1, timeout_s=_READ_TIMEOUT_S)
        self._reading: asyncio.Task[tuple[Measurements, list[int]]] | None = None

    async def measure(self) -> tuple[Measurements, list[int]]:
        # If the caller stops waiting, the next one gets this read, and its descriptors.
        reading = self._reading = self._reading or asyncio.create_task(self._thread.run(self.read))
        await asyncio.wait([reading])
        self._reading = None
        return reading.result()

    async def find_owners(self, inodes: list[int]) -> Owners:
        pids = [pid for pid, process in self._examined.items() if process]
        return Owners(0, owners_of(inodes, pids), len(pids))

    def read(self) -> tuple[Measurements, list[int]]:
        processes = []
        for process in self._tree():
            with suppress(psutil.Error):
                processes.append(_usage_of(process))
        if not processes:
            return Measurements(time.monotonic()), []
        measured = Measurements(
            time.monotonic(), levels_of(processes), {"processes": cpu_s_of(processes)}
        )
        # A process tree has no folder and no memory account of its own, so these stand in.
        measured.levels |= level_from("disk_bytes", written_bytes, processes)
        measured.levels |= level_from("memory_bytes", private_bytes, processes)
        measured.cpu_limit = self._cgroup.cpu_limit() if self._cgroup else None
        measured.jvms, descriptors = self._jvms.read(processes)
        return measured, descriptors

    def _tree(self) -> list[psutil.Process]:
        """Look at each process once. Every second, it would be most of an idle sidecar's CPU."""
        try:
            if self._root.status() == psutil.STATUS_ZOMBIE:
                return []
        except psutil.Error:
            return []
        known = self._examined
        self._examined = {
            pid: known[pid] if pid in known else self._examine(pid) for pid in psutil.pids()
        }
        return [process for process in self._examined.values() if process]

    def _examine(self, pid: int) -> psutil.Process | None:
        with suppress(OSError, psutil.Error):
            process = psutil.Process(pid)
            if pid != os.getpid() and self._root in (process, *process.parents()):
                return process
        return None


def _usage_of(process: psutil.Process) -> ProcessUsage:
    with process.oneshot():
        times, open_files = process.cpu_times(), None
        with suppress(psutil.AccessDenied):
            open_files = process.num_fds()
        return ProcessUsage(
            process.pid,
            started=process.create_time(),
            name=process.name(),
            cpu_s=times.user + times.system,
            ended_children_cpu_s=times.children_user + times.children_system,
            rss_bytes=process.memory_info().rss,
            threads=process.num_threads(),
            open_files=open_files,
        )
