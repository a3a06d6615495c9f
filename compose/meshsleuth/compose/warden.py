"""Unpause what the attacher paused, if the attacher dies or takes too long.

It runs in a container of its own, and only around the times when containers start. It uses the
standard library alone, so that it takes little from the sidecars that start beside it.
"""

import fcntl
import socket
import time
from contextlib import suppress
from pathlib import Path

from meshsleuth.compose.project import DOCKER_SOCKET, RUN_FOLDER

LEDGER = Path(RUN_FOLDER, "paused")
"""A file for each container that is, or is about to be, paused."""
LEASE = Path(RUN_FOLDER, "warden-lease")
"""Its time of change is the time until which the warden stays."""
LIFE_SIGN = Path(RUN_FOLDER, "attacher.lock")
MAX_PAUSE_S = 60


def _attacher_lives() -> bool:
    with LIFE_SIGN.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _ask(request: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as engine:
        engine.connect(DOCKER_SOCKET)
        engine.sendall(f"{request} HTTP/1.0\r\nHost: docker\r\n\r\n".encode())
        return engine.makefile("rb").read()


def _unpause(container: str) -> bool:
    _ask(f"POST /containers/{container}/unpause")
    return b'"Paused":true' not in _ask(f"GET /containers/{container}/json")


def main() -> None:
    while True:
        orphaned = not _attacher_lives()
        # A pause that was asked for just before the death may still be on its way.
        time.sleep(0.5)
        for entry in LEDGER.iterdir():
            with suppress(OSError):
                overdue = time.time() > entry.stat().st_mtime + MAX_PAUSE_S
                if (orphaned or overdue) and _unpause(entry.name):
                    entry.unlink()
        if (orphaned or time.time() > LEASE.stat().st_mtime) and not any(LEDGER.iterdir()):
            return


if __name__ == "__main__":
    main()
