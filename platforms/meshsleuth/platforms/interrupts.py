"""Keep an impatient Ctrl-C from cutting our clean-up short."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_NOTICE = b"\nFinishing the clean-up first. Press Ctrl-C again to stop at once.\n"


class Interrupts:
    """The first Ctrl-C stops the work, and so starts a clean-up. That ignores one more."""

    def __init__(self) -> None:
        self._cleaning_up = False
        self._warned = False

    def begin_cleanup(self) -> None:
        self._cleaning_up = True

    def handle(self, *_: object) -> None:
        if self._cleaning_up and not self._warned:
            self._warned = True
            # Not through a buffer, which the interrupted code may be writing to.
            os.write(2, _NOTICE)
            return
        # Set here, since the next Ctrl-C may come before any `except` has been reached.
        self._cleaning_up = True
        raise KeyboardInterrupt


@contextmanager
def guarded_interrupts() -> Iterator[Interrupts]:
    interrupts = Interrupts()
    with _handled_by(interrupts.handle):
        yield interrupts


@contextmanager
def deferred_interrupts() -> Iterator[None]:
    """Hold a Ctrl-C back until the block ends, unless it is pressed three times.

    The engine finishes a request even if its client has left. So a container whose creation was
    interrupted would appear after the clean-up had looked for it.
    """
    pending: list[int] = []

    def defer(number: int, _: object) -> None:
        pending.append(number)
        if len(pending) == 2:
            os.write(2, _NOTICE)
        elif len(pending) > 2:
            raise KeyboardInterrupt

    try:
        with _handled_by(defer):
            yield
    finally:
        if pending:
            signal.raise_signal(pending[0])


@contextmanager
def _handled_by(handler: Callable[[int, object], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)
