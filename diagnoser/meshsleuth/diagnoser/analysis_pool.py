"""Run impact and aging analyses in another process, so that they never hold up ingest."""

import asyncio
import multiprocessing
import os
import pkgutil
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

_NICENESS = 10


class AnalysisPool:
    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None

    async def run(self, function: str, *arguments: object) -> Any:
        """Call `MODULE:FUNCTION` over there. It is named, since importing it would load numpy."""
        try:
            return await self._submit(function, arguments)
        except BrokenProcessPool:
            # Its process was killed, perhaps for its memory and long ago. Try one more.
            return await self._submit(function, arguments)

    def close(self) -> None:
        """End its process, which would otherwise hold up our exit until its analysis is done."""
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)
            for process in multiprocessing.active_children():
                process.kill()

    async def _submit(self, function: str, arguments: tuple[object, ...]) -> Any:
        # A fork would copy the event loop and its sockets.
        pool = self._pool = self._pool or ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn"), _prepare_process
        )
        try:
            return await asyncio.wrap_future(pool.submit(_call, function, arguments))
        except BrokenProcessPool:
            self._pool = None if self._pool is pool else self._pool
            raise


def _call(function: str, arguments: tuple[object, ...]) -> object:
    return pkgutil.resolve_name(function)(*arguments)


def _prepare_process() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    os.nice(_NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the diagnoser.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A pool's process would otherwise outlive a diagnoser that is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
