"""Read a service's CPU time, CPU limit and memory from its cgroup, v1 or v2."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Self

from meshsleuth.contracts.metrics.measurements import CpuLimit
from meshsleuth.sidecar.procfs import proc_files
from meshsleuth.sidecar.procfs.foreign_root import read_regular
from meshsleuth.sidecar.procfs.proc_files import Mount, number_in

_MAX_BYTES = 2**14


class Cgroup:
    """A figure is None if its controller is off, or the container sees only the host's cgroups."""

    def __init__(self, container_id: str, pid: int, mounts: Iterable[Mount]) -> None:
        self._pid = pid
        self._folders: dict[str, str] = {}
        """By v1's controller, or under `cgroup2`."""
        # A later mount hides an earlier one at the same point.
        for mount in {mount.point: mount for mount in mounts}.values():
            if mount.kind in ("cgroup", "cgroup2") and container_id in mount.root:
                self._folders |= dict.fromkeys([mount.kind, *mount.options], mount.point)

    @classmethod
    def of_process(cls, pid: int) -> Self:
        """For a process that is in no container, or in ours. It is read through our own mounts."""
        lines = os.fsdecode(proc_files.read(pid, "cgroup")).splitlines()
        paths = {
            controller: PurePosixPath(path)
            for _, controllers, path in (line.split(":", 2) for line in lines)
            for controller in controllers.split(",")
        }
        mounts = []
        for mount in proc_files.mounts_of(os.getpid()):
            names = [""] if mount.kind == "cgroup2" else mount.options
            path = next((paths[name] for name in names if name in paths), None)
            if path and path.is_relative_to(mount.root):
                mounts.append(mount._replace(point=f"{mount.point}/{path.relative_to(mount.root)}"))
        return cls("", os.getpid(), mounts)

    def cpu_limit(self) -> CpuLimit | None:
        """The limit is read each time, since `docker update` can change it."""
        with suppress(OSError, ValueError, ZeroDivisionError):
            if folder := self._folders.get("cpu"):
                quota, period = self._read(f"{folder}/cpu.cfs_quota_us").strip(), b""
            elif folder := self._folders.get("cgroup2"):
                quota, period = self._read(f"{folder}/cpu.max").split()
            else:
                return None
            if quota in (b"-1", b"max"):
                return CpuLimit(None)
            cores = int(quota) / int(period or self._read(f"{folder}/cpu.cfs_period_us"))
            stat = self._read(f"{folder}/cpu.stat")
            return CpuLimit(cores, number_in(stat, "nr_periods"), number_in(stat, "nr_throttled"))
        return None

    def cpu_s(self) -> float | None:
        with suppress(OSError, ValueError):
            if folder := self._folders.get("cpuacct"):
                return int(self._read(f"{folder}/cpuacct.usage")) / 1e9
            if folder := self._folders.get("cgroup2"):
                return number_in(self._read(f"{folder}/cpu.stat"), "usage_usec") / 1e6
        return None

    def memory_bytes(self) -> int | None:
        """As in `docker stats`, this leaves out the idle cache."""
        if folder := self._folders.get("memory"):
            return self._in_use(folder, "memory.usage_in_bytes", "total_inactive_file")
        if folder := self._folders.get("cgroup2"):
            return self._in_use(folder, "memory.current", "inactive_file")
        return None

    def _in_use(self, folder: str, usage_file: str, idle_line: str) -> int | None:
        with suppress(OSError, ValueError):
            idle = number_in(self._read(f"{folder}/memory.stat"), idle_line)
            return max(0, int(self._read(f"{folder}/{usage_file}")) - idle)
        return None

    def _read(self, path: str) -> bytes:
        return read_regular(self._pid, path, _MAX_BYTES)
