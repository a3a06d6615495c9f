"""Find a pod's processes by their cgroups, which need no runtime's socket.

A pod's sandbox is made before its containers. So its sidecar mostly runs before they do.
"""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.sidecar.procfs import proc_files, process_index

SEARCH_INTERVAL_S = 0.03
_POD_ID = re.compile(rb"pod([0-9a-f_-]{32,36})\b")
"""Under systemd, the uid's dashes are underscores."""
_STATIC_POD_ID = "kubernetes.io/config.mirror"


def _pods_of(pid: int) -> set[str]:
    found = _POD_ID.findall(proc_files.read(pid, "cgroup"))
    return {uid.decode().replace("_", "-") for uid in found}


_BY_POD = process_index.ProcessIndex(_pods_of, SEARCH_INTERVAL_S)


def first_in_pod(pod: Object) -> int:
    """Return its oldest process, which is its sandbox's if that has one, or else zero."""
    uid = (pod["metadata"].get("annotations") or {}).get(_STATIC_POD_ID) or pods.uid_of(pod)
    return _oldest(filter(_has_own_network, _BY_POD.members(uid, time.monotonic())))


def first_in_container(container_id: str) -> int:
    return _oldest(process_index.BY_CONTAINER.members(container_id, time.monotonic()))


def is_alive(pid: int) -> bool:
    return bool(pid) and _has_own_network(pid)


def _has_own_network(pid: int) -> bool:
    """The runtime's helpers are in the pod's cgroup too, but in the node's network."""
    with suppress(OSError):
        return not Path(f"/proc/{pid}/ns/net").samefile("/proc/1/ns/net")
    return False


def _oldest(pids: Iterable[int]) -> int:
    started = []
    for pid in pids:
        with suppress(OSError):
            # Until then, it is the runtime's, and may yet change its namespaces.
            if proc_files.has_run_exec(pid) and not proc_files.read(pid, "comm").startswith(
                b"runc"
            ):
                started.append((proc_files.start_ticks_of(pid), pid))
    return min(started, default=(0, 0))[1]
