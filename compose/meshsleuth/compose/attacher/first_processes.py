"""Find a starting container's first process before Docker announces it.

Docker's `start` event comes when the program already runs. But its `connect` event comes earlier,
and the runtime makes the namespaces a good while before it runs the program in them.
"""

import os
from contextlib import suppress

from meshsleuth.sidecar.procfs import proc_files, process_index


class FirstProcesses:
    def __init__(self) -> None:
        self._containers: dict[tuple[str, int], set[str]] = {}
        """By process id and inode. A new process with an old id has a new inode."""

    def scan(self) -> dict[str, int]:
        """Return each container's first process. Only new processes are looked at."""
        with os.scandir("/proc") as folders:
            keys = [(one.name, one.inode()) for one in folders if one.name.isdecimal()]
        known = self._containers
        self._containers = {key: known[key] if key in known else _led_by(key[0]) for key in keys}
        return {
            container: int(key[0]) for key, ids in self._containers.items() for container in ids
        }


def _led_by(name: str) -> set[str]:
    """Only process 1 of a new process namespace counts.

    The runtime's helpers are in the container's cgroup too, but still in the host's network.
    """
    with suppress(OSError):
        ids = (
            proc_files.read(int(name), "status")
            .partition(b"\nNSpid:")[2]
            .partition(b"\n")[0]
            .split()
        )
        if ids[1:] == [b"1"]:
            return process_index.containers_of(int(name))
    return set()
