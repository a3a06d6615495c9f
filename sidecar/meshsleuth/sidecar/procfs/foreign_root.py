"""Open files under another process's root, which that process may have laid out against us.

The kernel would resolve an absolute symbolic link against our own root, and the attacher's root
holds the engine's socket. So paths are resolved here, one name at a time.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

_MAX_STEPS = 256
"""Names in a path, with those of its links. This ends a loop of links."""


class Located(NamedTuple):
    handle: int
    """An `O_PATH` descriptor: it pins the file without opening it."""
    path: str
    """As the process sees it, with no link in it."""


@contextmanager
def locate(pid: int, path: str) -> Iterator[Located]:
    with ExitStack() as handles:

        def pin(name: str, flags: int, folder: int | None = None) -> int:
            handle = os.open(name, os.O_PATH | flags, dir_fd=folder)
            handles.callback(os.close, handle)
            return handle

        trail = [Located(pin(f"/proc/{pid}/root", os.O_DIRECTORY), "")]
        ahead = _names(path)
        for _ in range(_MAX_STEPS):
            if not ahead:
                yield trail[-1]
                return
            if (name := ahead.pop(0)) == "..":
                trail = trail[:-1] or trail
                continue
            handle = pin(name, os.O_NOFOLLOW, trail[-1].handle)
            if stat.S_ISLNK(os.fstat(handle).st_mode):
                target = os.readlink("", dir_fd=handle)
                ahead[:0] = _names(target)
                trail = trail[:1] if target.startswith("/") else trail
            else:
                trail.append(Located(handle, f"{trail[-1].path}/{name}"))
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), path)


def open_regular(handle: int, mode: int) -> int:
    """Open a pinned file. A pipe would block us, and merely opening a device can act on it."""
    if not stat.S_ISREG(os.fstat(handle).st_mode):
        raise OSError(errno.EINVAL, "not a regular file")
    # Without O_NONBLOCK, the owner of a lease on the file could keep us waiting.
    return os.open(f"/proc/self/fd/{handle}", mode | os.O_NONBLOCK)


def read_regular(pid: int, path: str, max_bytes: int) -> bytes:
    with locate(pid, path) as file:
        descriptor = open_regular(file.handle, os.O_RDONLY)
    try:
        return os.read(descriptor, max_bytes)
    finally:
        os.close(descriptor)


def _names(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]
