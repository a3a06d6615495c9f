"""Find which processes hold given sockets."""

import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice

MAX_DESCRIPTORS_READ = 4000
"""For one question: about 10 ms."""


def owners_of(inodes: Collection[int], pids: Sequence[int]) -> dict[int, int]:
    """Return the process of each inode that was found."""
    wanted, found = {f"socket:[{inode}]": inode for inode in inodes}, {}
    for pid, target in islice(_descriptors(pids), MAX_DESCRIPTORS_READ):
        if inode := wanted.pop(target, None):
            found[inode] = pid
            if not wanted:
                break
    return found


def _descriptors(pids: Sequence[int]) -> Iterator[tuple[int, str]]:
    # A child inherits its parent's sockets, and the older process is the one that uses them.
    for pid in pids:
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                try:
                    yield pid, os.readlink(descriptor.path)  # noqa: PTH115 (a Path costs more)
                except OSError:
                    continue
