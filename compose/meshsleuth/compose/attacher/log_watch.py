"""Follow the containers' logs, and pass on the exceptions in them."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime

from docker import APIClient
from docker.errors import DockerException

from meshsleuth.compose.attacher.stack_traces import StackTraces
from meshsleuth.compose.engine.client import closing_stream
from meshsleuth.contracts.exception_reports import Report

logger = logging.getLogger(__name__)

MAX_LINE_BYTES = 2**17
MAX_REPORTS_PER_S = 1000
"""From one container. Past this, exceptions are left out."""


class LogWatch:
    def __init__(self, api: APIClient, deliver: Callable[[str, Report], object]) -> None:
        """`deliver` gets a container's id and an exception, on a thread of ours."""
        self._api = api
        self._deliver = deliver
        self._followed: set[tuple[str, str]] = set()

    def follow(self, container: str, service: str, started_at: str) -> None:
        """Docker ends the stream when the container stops, so each start needs a new one."""
        if (run := (container, started_at)) not in self._followed:
            self._followed.add(run)
            threading.Thread(target=self._read, args=(run, service), daemon=True).start()

    def _read(self, run: tuple[str, str], service: str) -> None:
        traces, second, reports = StackTraces(), 0, 0
        try:
            stream = self._api.logs(run[0], stream=True, follow=True, timestamps=True, tail=0)
            with closing_stream(stream):
                for at_s, text in timed_lines(stream):
                    if report := traces.feed(text, at_s):
                        report.service = service
                        now = int(time.monotonic())
                        second, reports = now, reports + 1 if now == second else 1
                        if reports <= MAX_REPORTS_PER_S:
                            self._deliver(run[0], report)
        except DockerException as error:
            # Its logging driver keeps nothing to read, which will not change during this run.
            logger.info("%s: cannot read its log: %s", service, error)
            return
        except OSError as error:
            logger.info("%s: lost its log, for a moment: %s", service, error)
        self._followed.discard(run)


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
