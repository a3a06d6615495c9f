"""Follow the containers' logs. Their errors go to the diagnoser, and their exceptions and lines to
each container's sidecar, which knows the requests.
"""

import asyncio
import logging
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from docker import APIClient

from meshsleuth.common.errors import UserError
from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.inventory import Inspection
from meshsleuth.compose.attacher.logs.container_log import ContainerLog, Findings
from meshsleuth.compose.attacher.logs.log_stream import LogStream
from meshsleuth.compose.attacher.publisher import Publisher
from meshsleuth.compose.control_plane.assignment import Assignment

logger = logging.getLogger(__name__)

_GATHER_S = 0.1


class LogWatch:
    def __init__(self, api: APIClient, publisher: Publisher) -> None:
        self._api = api
        self._publisher = publisher
        self._loop = asyncio.get_running_loop()
        self._began_s = time.time()
        """Older lines are left out, since an attacher before us may have counted them."""
        self._streams: dict[str, LogStream] = {}
        self._closing: dict[LogStream, str] = {}
        self._states: dict[str, tuple[str, str]] = {}
        self._off_until_s: dict[str, float] = {}
        self._paused: set[LogStream] = set()
        self._has_news = asyncio.Event()

    def reconcile(self, info: Inspection, assignment: Assignment) -> None:
        container, service = info["Id"], inventory.service_of(info)
        if not inventory.is_watched(info, assignment) or _is_turned_off(assignment.config, service):
            if stream := self._streams.pop(container, None):
                stream.close()
            self._states.pop(container, None)
            self._off_until_s[container] = time.time()
            return
        state = info["State"]["StartedAt"], info["State"]["FinishedAt"]
        if info["State"]["Status"] == "created" or self._states.get(container) == state:
            return
        self._states[container] = state
        if container not in self._streams:
            since_s = self._off_until_s.pop(container, self._began_s)
            log = ContainerLog(service, inventory.name_of(info["Name"]), time.time())
            self._streams[container] = LogStream(
                self._api, container, log, since_s, self._paused, self._wake
            )
        self._streams[container].read_on()

    def forget(self, container: str) -> None:
        """It was removed. What it logged last is still to be sent."""
        self._states.pop(container, None)
        self._off_until_s.pop(container, None)
        if stream := self._streams.pop(container, None):
            stream.finish()
            self._closing[stream] = container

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
            streams = {stream: key for key, stream in self._streams.items()} | self._closing
            if is_new_second:
                self._closing = {s: key for s, key in self._closing.items() if not s.has_ended}
            # A log's lock may be held for a while, by a thread that reads a flood.
            found = await asyncio.to_thread(_take, list(streams), is_new_second)
            await self._publisher.pass_on(
                (container, message)
                for container, findings in zip(streams.values(), found, strict=True)
                for message in findings.for_sidecar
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
