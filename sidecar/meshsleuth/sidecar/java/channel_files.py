"""Find and open the two files through which a JVM's agent talks. `channel.py` uses them."""

import itertools
import os
import re
from contextlib import ExitStack, suppress
from pathlib import Path

from meshsleuth.sidecar.procfs import proc_files
from meshsleuth.sidecar.procfs.foreign_root import open_regular

_NAME = re.compile(r"/meshsleuth-(requests|replies)-\d+ \(deleted\)\Z")
_MODES = {"requests": os.O_WRONLY, "replies": os.O_RDONLY}
_MAX_SEARCHED = 1024
"""The agent opens its files as the JVM starts, but an earlier agent may have opened every jar."""
_SEARCH_EVERY = 10
"""Calls, once that many have found nothing. Most JVMs have no agent."""


class ChannelFiles:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._links: dict[str, Path] = {}
        self._misses = 0

    def open(self) -> list[int]:
        """Return the files for requests and for replies, or nothing."""
        with suppress(OSError, KeyError), ExitStack() as undo:
            if not self._links and self._is_search_due():
                self._links = self._search()
            descriptors = []
            for role, mode in _MODES.items():
                descriptors.append(self._open(self._links[role], mode))
                undo.callback(os.close, descriptors[-1])
            undo.pop_all()
            return descriptors
        self._links = {}
        self._misses += 1
        return []

    def _is_search_due(self) -> bool:
        return self._misses < _SEARCH_EVERY or self._misses % _SEARCH_EVERY == 0

    def _search(self) -> dict[str, Path]:
        links: dict[str, Path] = {}
        with os.scandir(f"/proc/{self._pid}/fd") as entries:
            for link in map(Path, itertools.islice(entries, _MAX_SEARCHED)):
                with suppress(OSError):
                    if named := _NAME.search(str(link.readlink())):
                        links[named[1]] = link
                if len(links) == len(_MODES):
                    break
        return links

    def _open(self, link: Path, mode: int) -> int:
        """Check the file after pinning it, since the process can swap it at any moment."""
        handle = os.open(link, os.O_PATH)
        try:
            found = os.fstat(handle)
            is_named_so = _NAME.search(str(Path(f"/proc/self/fd/{handle}").readlink()))
            if not is_named_so or found.st_nlink or found.st_uid != proc_files.user_of(self._pid):
                raise PermissionError(f"{link} is not a deleted file of the agent")
            return open_regular(handle, mode)
        finally:
            os.close(handle)
