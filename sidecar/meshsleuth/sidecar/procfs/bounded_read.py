"""Wait only so long for a read that the kernel may never finish.

Any file of a container can lie on a FUSE or network mount that has stalled, and no flag of `open`
avoids that wait. Even a file in /proc waits for locks that such a process holds.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

from meshsleuth.contracts.metrics.measurements import Measurements

type Reading = tuple[Measurements, list[int]]


class BoundedRead:
    """A stalled read keeps its thread, and no other is started until that one ends."""

    def __init__(self, timeout_s: float) -> None:
        self._timeout_s = timeout_s
        self._latest: Future[Reading] | None = None

    def run(self, read: Callable[[], Reading]) -> Reading | None:
        """Return None if this read, or an earlier one, has stalled."""
        if self._latest and not self._latest.done():
            return None
        outcome: Future[Reading] = Future()
        # A pool's threads are joined at exit, so a stalled one would keep the process alive.
        threading.Thread(target=_run, args=(read, outcome), name="reader", daemon=True).start()
        self._latest = outcome
        if wait([outcome], self._timeout_s).done:
            return outcome.result()
        outcome.add_done_callback(_close_descriptors)
        return None


def _run(read: Callable[[], Reading], outcome: Future[Reading]) -> None:
    try:
        outcome.set_result(read())
    except Exception as error:
        outcome.set_exception(error)


def _close_descriptors(late: Future[Reading]) -> None:
    for descriptor in () if late.exception() else late.result()[1]:
        os.close(descriptor)
