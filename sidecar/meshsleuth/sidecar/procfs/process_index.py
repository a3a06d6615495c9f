"""Know which of the host's processes belong to which container.

One listing of /proc serves all readers, and only new processes are looked at. `cgroup.procs` would
not do: it leaves out nested cgroups, and a container need not have its own cgroup mounted.
"""

import math
import os
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

from meshsleuth.sidecar.procfs import proc_files

_FRESH_S = 0.5
"""All sidecars ask on the same whole second."""
_SETTLED_AFTER_S = 3.0
"""A process of `docker exec` starts outside its container, and then moves in."""
_CONTAINER_ID = re.compile(rb"(?<!conmon-)\b[0-9a-f]{64}\b")
"""Podman's monitor, conmon, has the container's id in the name of a cgroup of its own."""


class _Entry(NamedTuple):
    first_seen_s: float
    groups: Collection[str]
    is_settled: bool


class ProcessIndex:
    def __init__(
        self, groups_of: Callable[[int], Collection[str]], fresh_s: float = _FRESH_S
    ) -> None:
        self._fresh_s = fresh_s
        self._groups_of = groups_of
        self._lock = threading.Lock()
        self._listed_s = -math.inf
        self._entries: dict[tuple[int, int], _Entry] = {}
        """By id and inode. A new process with an old id has a new inode."""
        self._members: dict[str, list[int]] = {}

    def members(self, group: str, now: float) -> list[int]:
        with self._lock:
            if now - self._listed_s >= self._fresh_s:
                self._list(now)
            return self._members.get(group, [])

    def expire(self) -> None:
        with self._lock:
            self._listed_s = -math.inf

    def _list(self, now: float) -> None:
        known, self._entries = self._entries, {}
        members = defaultdict(list)
        with os.scandir("/proc") as folders:
            keys = [(int(one.name), one.inode()) for one in folders if one.name.isdecimal()]
        for key in keys:
            entry = known.get(key)
            if not (entry and entry.is_settled):
                entry = self._examine(key[0], entry.first_seen_s if entry else now, now)
            self._entries[key] = entry
            for group in entry.groups:
                members[group].append(key[0])
        self._members, self._listed_s = members, now

    def _examine(self, pid: int, first_seen_s: float, now: float) -> _Entry:
        try:
            groups = self._groups_of(pid)
        except OSError:
            groups = ()
        return _Entry(first_seen_s, groups, now - first_seen_s >= _SETTLED_AFTER_S)


def containers_of(pid: int) -> set[str]:
    """Return the ids in its cgroups' names. There are several if containers are nested."""
    return {found.decode() for found in _CONTAINER_ID.findall(proc_files.read(pid, "cgroup"))}


def mount_namespace_of(pid: int) -> str:
    return str(Path(f"/proc/{pid}/ns/mnt").readlink())


BY_CONTAINER = ProcessIndex(containers_of)
BY_MOUNT_NAMESPACE = ProcessIndex(lambda pid: (mount_namespace_of(pid),))
