"""Add up the sizes of a container's files, in the background, since a volume can hold millions."""

import os
import threading
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar
from weakref import WeakSet

from meshsleuth.sidecar.procfs.foreign_root import locate
from meshsleuth.sidecar.procfs.proc_files import Mount, parent_of

_CPU_SHARE_OF_ONE = 0.02
_CPU_SHARE_OF_ALL = 0.1
_TIME_SHARE_OF_ONE = 0.2
"""A walk on a slow disk uses little CPU, but competes with the service for that disk."""
_MAX_DEPTH = 64
"""Each level holds descriptors open."""


class DiskUsage:
    _all: ClassVar["WeakSet[DiskUsage]"] = WeakSet()

    def __init__(
        self, pid: int, volumes: Sequence[str], layer: str | None, mounts: Sequence[Mount]
    ) -> None:
        self._pid = pid
        self._volumes = volumes
        self._layer = layer or _writable_layer(mounts)
        self._mount_points = {mount.point for mount in mounts}
        self._bytes: int | None = None
        self._walk: threading.Thread | None = None
        self._next_walk_s = 0.0
        self._all.add(self)

    def latest_bytes(self) -> int | None:
        """Return what the last walk found, and start another if one is due. This never waits."""
        is_walking = self._walk and self._walk.is_alive()
        if not is_walking and time.monotonic() >= self._next_walk_s:
            self._walk = threading.Thread(target=self._measure, name="disk usage", daemon=True)
            self._walk.start()
        return self._bytes

    def _measure(self) -> None:
        started_s, started_cpu_s = time.monotonic(), time.thread_time()
        try:
            self._bytes = self._add_up()
        except OSError:
            self._bytes = None
        cpu_share = min(_CPU_SHARE_OF_ONE, _CPU_SHARE_OF_ALL / len(self._all))
        self._next_walk_s = started_s + max(
            (time.thread_time() - started_cpu_s) / cpu_share,
            (time.monotonic() - started_s) / _TIME_SHARE_OF_ONE,
        )

    def _add_up(self) -> int | None:
        sizes = [_size_of(self._pid, volume, self._mount_points) for volume in self._volumes]
        if self._layer:
            # Nothing of the host is mounted here, but the container's parent lives there.
            sizes.append(_size_of(parent_of(self._pid), self._layer, ()))
        # A container that ended during the walk would seem to have shrunk.
        Path(f"/proc/{self._pid}/root").stat()
        known = [size for size in sizes if size is not None]
        return sum(known) if known else None


def _writable_layer(mounts: Sequence[Mount]) -> str | None:
    """Return its path on the host. An engine with containerd's image store does not tell it."""
    options = (option for mount in mounts if mount.point == "/" for option in mount.options)
    return next((one.partition("=")[2] for one in options if one.startswith("upperdir=")), None)


def _size_of(pid: int, path: str, mount_points: Collection[str]) -> int | None:
    with suppress(OSError), locate(pid, path) as top:
        return _Walk(mount_points).size_below(top.handle, ".", top.path, _MAX_DEPTH)
    return None


class _Walk:
    """It follows no link, and skips what is mounted below: a bind mount, or another volume."""

    def __init__(self, mount_points: Collection[str]) -> None:
        self._mount_points = mount_points
        self._hard_linked: set[int] = set()

    def size_below(self, parent: int, name: str, path: str, depth: int) -> int:
        folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        size = 0
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if (below := f"{path}/{entry.name}") in self._mount_points:
                        continue
                    with suppress(OSError):
                        if not entry.is_dir(follow_symlinks=False):
                            size += self._size_once(entry.stat(follow_symlinks=False))
                        elif depth:
                            size += self.size_below(folder, entry.name, below, depth - 1)
        finally:
            os.close(folder)
        return size

    def _size_once(self, file: os.stat_result) -> int:
        """Databases take snapshots by hard links, which use no more disk."""
        if file.st_nlink > 1:
            if file.st_ino in self._hard_linked:
                return 0
            self._hard_linked.add(file.st_ino)
        return file.st_size
