"""Follow the containers' logs. Their errors go to the diagnoser, and their exceptions and lines to
each container's sidecar, which knows the requests.
"""

import asyncio
import logging
import time
from collections.abc import Hashable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.logs.excerpts import Excerpt
from meshsleuth.platforms.attacher.logs.container_log import ContainerLog, Findings
from meshsleuth.platforms.attacher.logs.log_stream import Follow, LogStream
from meshsleuth.platforms.attacher.publisher import Publisher

logger = logging.getLogger(__name__)

_GATHER_S = 0.1


class LogSource(NamedTuple):
    """One container's log."""

    key: str
    service: str
    instance: str
    sidecar: str
    """The id of the container or pod whose sidecar knows its requests."""
    run: Hashable
    """It changes whenever the stream may have ended. None before the first start."""
    follow: Follow
    gives_excerpts: bool = True
    """A sidecar learns the usual order of lines, and so takes those of one log only."""


class LogWatch:
    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._loop = asyncio.get_running_loop()
        self._began_s = time.time()
        """Older lines are left out, since an attacher before us may have counted them."""
        self._streams: dict[str, LogStream] = {}
        self._sources: dict[LogStream, LogSource] = {}
        """Also those of removed containers, until their last lines are sent."""
        self._runs: dict[str, Hashable] = {}
        self._off_until_s: dict[str, float] = {}
        self._paused: set[LogStream] = set()
        self._has_news = asyncio.Event()

    def reconcile(self, source: LogSource, config: str | None, *, is_watched: bool) -> None:
        key = source.key
        if not is_watched or _is_turned_off(config, source.service):
            if stream := self._streams.pop(key, None):
                stream.close()
                self._sources.pop(stream, None)
            self._runs.pop(key, None)
            self._off_until_s[key] = time.time()
            return
        if source.run is None or self._runs.get(key) == source.run:
            return
        self._runs[key] = source.run
        if key not in self._streams:
            since_s = self._off_until_s.pop(key, self._began_s)
            log = ContainerLog(source.service, source.instance, time.time())
            self._streams[key] = LogStream(source.follow, log, since_s, self._paused, self._wake)
            self._sources[self._streams[key]] = source
        self._streams[key].read_on()

    def forget(self, key: str) -> None:
        """It was removed. What it logged last is still to be sent."""
        self._runs.pop(key, None)
        self._off_until_s.pop(key, None)
        if stream := self._streams.pop(key, None):
            stream.finish()

    def _wake(self) -> None:
        if not self._has_news.is_set():
            with suppress(RuntimeError):  # We are ending, and other threads still call.
                self._loop.call_soon_threadsafe(self._has_news.set)

    async def keep_sending(self) -> None:
        second = 0
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_news.wait(), 1 - time.time() % 1)
                await asyncio.sleep(_GATHER_S)
            self._has_news.clear()
            is_new_second, second = second != int(time.time()), int(time.time())
            streams = dict(self._sources)
            if is_new_second:
                self._sources = {s: source for s, source in streams.items() if not s.has_ended}
            # A log's lock may be held for a while, by a thread that reads a flood.
            found = await asyncio.to_thread(_take, list(streams), is_new_second)
            await self._publisher.pass_on(
                (source.sidecar, message)
                for source, findings in zip(streams.values(), found, strict=True)
                for message in findings.for_sidecar
                if source.gives_excerpts or not isinstance(message, Excerpt)
            )
            await self._publisher.count(sample for one in found for sample in one.samples)
            if any(stream.log.has_news for stream in streams):
                self._has_news.set()


def _take(streams: list[LogStream], is_new_second: bool) -> list[Findings]:
    return [stream.log.take(time.time(), is_new_second=is_new_second) for stream in streams]


@lru_cache(maxsize=1024)
def _is_turned_off(config: str | None, service: str) -> bool:
    """`attach` gives each content of the configuration a path of its own."""
    try:
        if not config or b"logs" not in Path(config).read_bytes():
            return False
        # Imported only now, because pydantic costs several megabytes.
        from meshsleuth.contracts.config import load_config

        return not load_config(Path(config)).service(service).logs
    except (UserError, OSError) as error:
        logger.warning("%s: its log is not read, since that may be turned off: %s", service, error)
        return True
