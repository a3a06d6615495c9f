"""Time a fixed computation during a run, so that a slow or busy machine is no slow build."""

import random
import statistics
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PAUSE_S = 0.2
_INPUT_BYTES = 120_000
"""Some 8 ms of work: longer than a scheduler's time slice, so that a busy machine shows."""


@contextmanager
def machine_speed(*, is_the_stacks: bool) -> Iterator[Callable[[], float | None]]:
    """Yield a function that gives the mean time in ms, or None if the stack runs elsewhere."""
    if not is_the_stacks:
        yield lambda: None
        return
    data = bytes(random.Random(0).choices(range(16), k=_INPUT_BYTES))
    times_ms: list[float] = []
    stop = threading.Event()

    def measure() -> None:
        while not (times_ms and stop.wait(_PAUSE_S)):
            started = time.perf_counter()
            zlib.compress(data)  # It lets go of the interpreter's lock.
            times_ms.append(1000 * (time.perf_counter() - started))

    thread = threading.Thread(target=measure, daemon=True)
    thread.start()
    try:
        yield lambda: round(statistics.fmean(times_ms), 2)
    finally:
        stop.set()
        thread.join()
