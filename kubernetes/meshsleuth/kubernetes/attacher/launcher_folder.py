"""Reach the folder that holds the launcher's socket and the sidecars' configuration.

Two pods can share a volume only through the node's own disk, where it would outlast `detach`. So
the folder is the launcher's emptyDir, and in our pod its path is a link that leads there by /proc.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.kubernetes.attacher.pod_processes import first_in_container, is_alive
from meshsleuth.platforms.paths import LAUNCHER_SOCKET, RUN_FOLDER


class LauncherFolder:
    def __init__(self) -> None:
        self.pid = 0
        """The launcher's, or zero while there is none."""
        self._handle: int | None = None
        Path(RUN_FOLDER).unlink(missing_ok=True)

    def follow(self, launchers: Iterable[Object]) -> None:
        """Take this node's launcher pods. We stay with one until its last sidecar has left."""
        if is_alive(self.pid):
            return
        self.pid = 0
        for pod in launchers:
            for status in pods.statuses_of(pod).values():
                if pid := first_in_container(status.get("containerID", "").rpartition("/")[2]):
                    with suppress(OSError):
                        self._link_to(pid)

    def write(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            path = Path(os.path.normpath(name))
            # Sidecars may be reading one that is there, and its path is a hash of its content.
            if path.is_relative_to(f"{RUN_FOLDER}/config") and not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                (draft := path.with_name(f".{path.name}")).write_bytes(content)
                draft.rename(path)

    def _link_to(self, pid: int) -> None:
        # With its socket, it has also closed the folder to others.
        Path(f"/proc/{pid}/root{LAUNCHER_SOCKET}").stat()
        # A link by the process id would lead elsewhere once another process has that id.
        handle = os.open(f"/proc/{pid}/root{RUN_FOLDER}", os.O_PATH | os.O_DIRECTORY)
        Path(RUN_FOLDER).unlink(missing_ok=True)
        Path(RUN_FOLDER).symlink_to(f"/proc/self/fd/{handle}")
        if self._handle is not None:
            os.close(self._handle)
        self.pid, self._handle = pid, handle
