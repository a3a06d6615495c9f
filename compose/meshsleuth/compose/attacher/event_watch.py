"""Feed Docker's events to the containers' history, in their order, and store what comes of them."""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from docker import APIClient
from docker.errors import APIError

from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.container_history import ContainerHistory
from meshsleuth.compose.attacher.inventory import Inspection
from meshsleuth.contracts.fleet.events import MAX_EVENTS
from meshsleuth.platforms.attacher.publisher import Publisher

_TICK_S = 0.5


class EventWatch:
    def __init__(
        self, api: APIClient, publisher: Publisher, has_listened: Callable[[str], bool]
    ) -> None:
        self._api = api
        self._publisher = publisher
        self._has_listened = has_listened
        self._history = ContainerHistory()
        self._waiting: asyncio.Queue[dict[str, Any]] = asyncio.Queue(MAX_EVENTS)

    def add(self, event: dict[str, Any]) -> None:
        if not inventory.is_one_off(event["Actor"]["Attributes"]):
            with suppress(asyncio.QueueFull):
                self._waiting.put_nowait(event)

    async def keep_recording(self, found: Iterable[Inspection]) -> None:
        lasting = (info for info in found if not inventory.is_one_off(info["Config"]["Labels"]))
        self._history.found(lasting, time.time())
        while True:
            while not self._waiting.empty():
                await self._note(self._waiting.get_nowait())
            await self._publisher.record(self._history.take(time.time()))
            with suppress(TimeoutError):
                await self._note(await asyncio.wait_for(self._waiting.get(), _TICK_S))

    async def _note(self, event: dict[str, Any]) -> None:
        container, details = event["Actor"]["ID"], event["Actor"]["Attributes"]
        history, at_s = self._history, event["timeNano"] / 1e9
        match event["Action"]:
            case "create":
                history.created(container, inventory.name_of(details["name"]))
            case "start" if info := await self._inspect(container):
                history.started(info, at_s)
            case "kill":
                history.signalled(container, details.get("signal", "9"), at_s)
            case "die":
                status = int(details.get("exitCode", 0))
                history.died(container, status, at_s, has_listened=self._has_listened(container))
            case "oom":
                # The limit may have changed since the start.
                info = await self._inspect(container)
                history.ran_out_of_memory(
                    container, info["HostConfig"]["Memory"] if info else 0, at_s
                )
            case "destroy":
                history.removed(container, at_s)

    async def _inspect(self, container: str) -> Inspection | None:
        with suppress(APIError):  # It may be gone already.
            return dict(await asyncio.to_thread(self._api.inspect_container, container))
        return None
