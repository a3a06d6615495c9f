"""Read a container's CPU time and memory from the cgroup that is mounted inside it, v1 or v2."""

from collections.abc import Iterable
from contextlib import suppress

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
