"""Builds that leak a little with each request. DEMO_LEAK picks one, in the config service."""

import os
import tempfile
import threading
from collections.abc import Callable
from itertools import count
from pathlib import Path

from aiohttp import web

_BYTES, _EVERY = 2048, 200
_kept: list[object] = []
_requests = count(1)


def _memory() -> None:
    _kept.append(os.urandom(_BYTES))


def _descriptors() -> None:
    if next(_requests) % _EVERY == 0:
        os.open(os.devnull, os.O_RDONLY)


def _threads() -> None:
    if next(_requests) % _EVERY == 0:
        threading.Thread(target=threading.Event().wait, daemon=True).start()


def _disk() -> None:
    with Path(tempfile.gettempdir(), f"demo-leak-{os.getpid()}").open("ab") as log:
        log.write(bytes(_BYTES))


LEAKS: dict[str, Callable[[], None]] = {
    "memory": _memory,
    "descriptors": _descriptors,
    "threads": _threads,
    "disk": _disk,
}


def plant(name: str, app: web.Application) -> None:
    async def leak(*_: object) -> None:
        LEAKS[name]()

    if name in LEAKS:
        app.on_response_prepare.append(leak)
    elif name != "none":
        raise SystemExit(f"DEMO_LEAK: choose from none, {', '.join(LEAKS)}.")
