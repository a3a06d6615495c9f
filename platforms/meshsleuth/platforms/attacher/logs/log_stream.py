"""Read one container's log, on a thread, through all the container's runs.

Each read goes on from the last line's stamp, so a run that is over before we hear of it is read
too. A log that takes more than its share of CPU is left for a second, and its lines are skipped.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager

from meshsleuth.platforms.attacher.logs.container_log import ContainerLog
from meshsleuth.platforms.log_lines import timed_lines

logger = logging.getLogger(__name__)

CPU_SHARE, CPU_BURST_S = 0.15, 0.5
"""Of one core, which the logs that flood share. The burst is each log's own."""
_PAUSE_S = 1.0
_LINES_AT_START, _LINES_AFTER_PAUSE = 5000, 200
"""How far back a read may begin. Without a bound, the whole file would be searched."""

type Follow = Callable[[float, int], AbstractContextManager[Iterable[bytes]]]
"""Given a time and the most lines to go back, it gives the stamped lines from there on."""


class LogGoneError(Exception):
    """Its container has been removed."""


class UnreadableLogError(Exception):
    """Asking again is of no use until the container starts or exits."""


class LogStream:
    def __init__(
        self,
        follow: Follow,
        log: ContainerLog,
        since_s: float,
        paused: set["LogStream"],
        on_news: Callable[[], object],
    ) -> None:
        self.log = log
        self._follow = follow
        self._since_s = since_s
        self._paused = paused
        self._on_news = on_news
        self._wanted, self._closed = threading.Event(), threading.Event()
        self._credit_s = CPU_BURST_S
        self._has_warned = self._is_gone = False
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def read_on(self) -> None:
        """The stream ends when the container stops, so each start and exit needs this."""
        self._wanted.set()

    def finish(self) -> None:
        """For a container that is gone: read what has been sent, and end."""
        self._is_gone = True
        self._wanted.set()

    def close(self) -> None:
        self._closed.set()
        self._wanted.set()

    def _run(self) -> None:
        tail = _LINES_AT_START
        while self._wanted.wait() and not (self._is_gone or self._closed.is_set()):
            self._wanted.clear()
            try:
                is_flooded = self._read(tail)
            except LogGoneError:
                return
            except UnreadableLogError as error:
                logger.info("%s: cannot read its log: %s", self.log.instance, error)
                continue
            except OSError as error:
                logger.info("%s: lost its log, for a moment: %s", self.log.instance, error)
                self._pause()
                continue
            finally:
                self.log.end()
                self._on_news()
            tail = _LINES_AFTER_PAUSE if is_flooded else _LINES_AT_START
            if is_flooded:
                self._warn_of_flood()
                self._pause()

    def _read(self, tail: int) -> bool:
        """Say whether it stopped for lack of CPU."""
        since_s, clock, cpu = self._since_s, time.monotonic(), time.thread_time()
        with self._follow(since_s, tail) as stream:
            for at_s, text in timed_lines(stream):
                if self._closed.is_set():
                    break
                if at_s > since_s:
                    self._since_s = max(self._since_s, at_s)
                    self.log.feed(text, at_s)
                    self._on_news()
                before, clock, cpu = (clock, cpu), time.monotonic(), time.thread_time()
                earned_s = (clock - before[0]) * CPU_SHARE / (len(self._paused) + 1)
                self._credit_s = min(CPU_BURST_S, self._credit_s + earned_s) - (cpu - before[1])
                if self._credit_s < 0:
                    return True
        return False

    def _pause(self) -> None:
        self.log.skip_to(time.time() + _PAUSE_S)
        self._paused.add(self)
        self._closed.wait(_PAUSE_S)
        self._credit_s += _PAUSE_S * CPU_SHARE / len(self._paused)
        self._paused.discard(self)
        self.log.skip_to(time.time())
        self._wanted.set()

    def _warn_of_flood(self) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "%s logs faster than we read, so some lines are skipped.", self.log.instance
            )
