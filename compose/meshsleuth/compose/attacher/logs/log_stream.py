"""Read one container's log from Docker, on a thread, through all the container's runs.

Each read goes on from the last line's stamp, so a run that is over before we hear of it is read
too. A log that takes more than its share of CPU is left for a second, and its lines are skipped.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from docker import APIClient
from docker.errors import DockerException, NotFound

from meshsleuth.compose.attacher.logs.container_log import ContainerLog
from meshsleuth.compose.engine.client import closing_stream

logger = logging.getLogger(__name__)

MAX_LINE_BYTES = 2**17
CPU_SHARE, CPU_BURST_S = 0.15, 0.5
"""Of one core, which the logs that flood share. The burst is each log's own."""
_PAUSE_S = 1.0
_LINES_AT_START, _LINES_AFTER_PAUSE = 5000, 200
"""How far back a read may begin. Without a bound, Docker would search the whole file."""


class LogStream:
    def __init__(
        self,
        api: APIClient,
        container: str,
        log: ContainerLog,
        since_s: float,
        paused: set["LogStream"],
        on_news: Callable[[], object],
    ) -> None:
        self.log = log
        self._api = api
        self._container = container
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
        """Docker ends the stream when the container stops, so each start and exit needs this."""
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
            except NotFound:
                return
            except DockerException as error:
                # Its logging driver keeps nothing to read, or the container is being removed.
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
        stream = self._api.logs(
            self._container, stream=True, follow=True, timestamps=True, since=since_s, tail=tail
        )
        with closing_stream(stream):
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


def timed_lines(chunks: Iterable[bytes]) -> Iterator[tuple[float, str]]:
    held = bytearray()
    for chunk in chunks:
        stamp, _, rest = chunk.partition(b" ")
        # Docker cuts a long line into pieces, and stamps each. From a terminal, bytes come singly.
        held += rest if held and rest and stamp.endswith(b"Z") else chunk
        if chunk.endswith(b"\n") or len(held) > MAX_LINE_BYTES:
            moment, _, text = held.decode(errors="replace").partition(" ")
            held.clear()
            try:
                yield datetime.fromisoformat(moment).timestamp(), text
            except ValueError:
                continue  # The rest of a line that was too long.
