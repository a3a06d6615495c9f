"""Follow Docker's events, give each container of a project a sidecar, and publish the directory.

An event only says which container to look at. What happens to it follows from its state, so a
lost or late event does no harm, and a sweep mends whatever is left. The attacher holds nothing
that traffic needs, and a new one finds the sidecars of the last.
"""

import asyncio
import logging
import signal
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from docker import APIClient
from docker.errors import APIError, NotFound

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.docker_logs import log_source
from meshsleuth.compose.attacher.event_watch import EventWatch
from meshsleuth.compose.attacher.first_processes import FirstProcesses
from meshsleuth.compose.attacher.watched_container import WatchedContainer
from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.roster_changes import WHOLE
from meshsleuth.contracts.launching.messages import Configure
from meshsleuth.platforms.assignment import ASSIGNMENT_FILE, Assignment, Confirmation
from meshsleuth.platforms.attacher.launcher_client import LauncherAwayError, LauncherClient
from meshsleuth.platforms.attacher.logs.log_watch import LogWatch
from meshsleuth.platforms.attacher.publisher import Publisher
from meshsleuth.platforms.attacher.watched_instance import AttacherContext
from meshsleuth.platforms.engine.client import ENGINE_ERRORS
from meshsleuth.platforms.paths import LAUNCHER_SOCKET

logger = logging.getLogger(__name__)

_TICK_S = 0.1
_PUBLISH_GAP_S = 0.03
_SWEEP_S, _SWEEP_GAP_S = 10.0, 0.5
_FIRST_PROCESS_POLL_S, _FIRST_PROCESS_TIMEOUT_S = 0.01, 60.0
_THREADS = 128
"""An inspection waits for as long as its container starts, and measurements must not queue."""
_ACTIONS = ["create", "start", "die", "destroy", "rename", "connect", "disconnect"]
_HISTORY_ACTIONS = ["kill", "oom"]
"""These change no container's state."""


class Attacher:
    def __init__(self, api: APIClient, project: str) -> None:
        self._api = api
        self._project = project
        self._launcher = LauncherClient(Path(LAUNCHER_SOCKET), names.REDIS_URL)
        self._publisher = Publisher(names.REDIS_URL)
        self._tasks = asyncio.TaskGroup()
        self._assignment = Assignment("")
        self._watched: dict[str, WatchedContainer] = {}
        self._removed: dict[str, Container] = {}
        """By service. The last container of each stays listed, as the cause of failed calls."""
        self._outsiders: list[str] = []
        self._starting_until: dict[str, float] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._changed, self._networks_changed, self._has_starts = (
            asyncio.Event() for _ in range(3)
        )
        self._context = AttacherContext(
            self._launcher, self._tasks, self._publisher.sign_off, self._changed.set
        )
        self._events = EventWatch(api, self._publisher, self._has_listened)
        self._logs: LogWatch

    async def serve(self) -> None:
        loop, serving = asyncio.get_running_loop(), asyncio.current_task()
        assert serving
        loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, serving.cancel)
        self._logs = LogWatch(self._publisher)
        try:
            async with self._tasks:
                await self._start(loop)
        except* (UserError, *ENGINE_ERRORS) as errors:
            # Left in a group, it would be reported as a bug of ours.
            raise errors.exceptions[0] from None
        except* asyncio.CancelledError:
            await self._publisher.close()

    async def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        while not self._read_assignment():  # noqa: ASYNC110
            await asyncio.sleep(_TICK_S)
        events = self._api.events(decode=True, filters={"event": _ACTIONS + _HISTORY_ACTIONS})

        def follow() -> None:
            for event in events:
                loop.call_soon_threadsafe(self._on_event, event)

        listener = threading.Thread(target=follow, daemon=True)
        listener.start()
        self._tasks.create_task(self._catch_starts())
        # A directory with only some of the containers would take their names from the sidecars.
        await self._sweep()
        for job in (self._keep_sweeping(), self._keep_reconciling(), self._keep_alive(listener)):
            self._tasks.create_task(job)
        self._tasks.create_task(self._logs.keep_sending())
        found = [watched.info for watched in self._watched.values()]
        self._tasks.create_task(self._events.keep_recording(found))

    def _read_assignment(self) -> bool:
        # While `attach` writes it, it may be missing or cut short.
        with suppress(OSError, msgspec.DecodeError):
            text = Path(ASSIGNMENT_FILE).read_bytes()
            self._assignment = msgspec.json.decode(text, type=Assignment)
            return True
        return False

    def _spawn(self, work: Any) -> None:
        with suppress(RuntimeError):  # We are ending, and other threads still call.
            self._tasks.create_task(work)

    def _on_event(self, event: dict[str, Any]) -> None:
        details = event["Actor"].get("Attributes") or {}
        if event["Type"] == "network":
            self._networks_changed.set()
            if not (watched := self._watched.get(details.get("container", ""))):
                return
            if watched.info["State"]["Pid"]:
                self._spawn(self._look_at(watched.id))
            if event["Action"] == "connect":
                self._starting_until[watched.id] = time.monotonic() + _FIRST_PROCESS_TIMEOUT_S
                self._has_starts.set()
        elif event["Type"] == "container" and self._is_ours(details):
            self._events.add(event)
            if event["Action"] in _HISTORY_ACTIONS:
                return
            # By the time of an inspection, it may run again.
            if "exitCode" in details and (watched := self._watched.get(event["Actor"]["ID"])):
                watched.last_exit_code = int(details["exitCode"])
            self._starting_until.pop(event["Actor"]["ID"], None)
            self._spawn(self._look_at(event["Actor"]["ID"]))

    def _is_ours(self, labels: dict[str, str]) -> bool:
        marks = (names.COMPOSE_SERVICE, names.COMPOSE_CONFIG_HASH)
        return labels.get(names.COMPOSE_PROJECT) == self._project and all(
            m in labels for m in marks
        )

    def _has_listened(self, container: str) -> bool:
        return container in self._watched and self._watched[container].has_listened

    async def _catch_starts(self) -> None:
        processes = FirstProcesses()
        processes.scan()
        while await self._has_starts.wait():
            await asyncio.sleep(_FIRST_PROCESS_POLL_S)
            found = processes.scan()
            for container, deadline in list(self._starting_until.items()):
                if container in found or time.monotonic() > deadline:
                    del self._starting_until[container]
                if container in found and (watched := self._watched.get(container)):
                    watched.found_starting(found[container])
                    watched.reconcile(self._assignment)
            if not self._starting_until:
                self._has_starts.clear()

    async def _look_at(self, container: str) -> None:
        async with self._locks[container]:
            try:
                info = await asyncio.to_thread(self._api.inspect_container, container)
            except NotFound:
                self._forget(container)
                return
            except APIError as error:
                logger.info("Docker would not describe %s: %s", container[:12], error.explanation)
                return
            if watched := self._watched.get(container):
                watched.update(info)
            else:
                watched = self._watched[container] = WatchedContainer(info, self._context)
                self._removed.pop(inventory.service_of(info), None)
            self._reconcile(watched)
            self._changed.set()

    def _reconcile(self, watched: WatchedContainer) -> None:
        info, assignment = watched.info, self._assignment
        watched.reconcile(assignment)
        is_watched = inventory.is_watched(info, assignment)
        self._logs.reconcile(log_source(self._api, info), assignment.config, is_watched=is_watched)

    def _forget(self, container: str) -> None:
        self._locks.pop(container, None)
        self._launcher.forget(container)
        self._logs.forget(container)
        if watched := self._watched.pop(container, None):
            watched.close()
            gone = msgspec.structs.replace(watched.describe(), state="removed", ports=[])
            if all(w.service != gone.service for w in self._watched.values()):
                self._removed[gone.service] = gone
            self._changed.set()

    async def _keep_sweeping(self) -> None:
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._networks_changed.wait(), _SWEEP_S)
                await asyncio.sleep(_SWEEP_GAP_S)
            self._networks_changed.clear()
            self._spawn(self._sweep())

    async def _sweep(self) -> None:
        known, states, outsiders = set(self._watched), {}, set()
        for entry in await asyncio.to_thread(self._api.containers, all=True):
            outsiders.update(inventory.addresses_of(entry, "Gateway"))
            if self._is_ours(entry["Labels"] or {}):
                states[entry["Id"]] = entry["State"]
            else:
                outsiders.update(inventory.addresses_of(entry, "IPAddress"))
        self._outsiders = sorted(outsiders)
        seen = {key: watched.info["State"]["Status"] for key, watched in self._watched.items()}
        stale = (key for key in known | set(states) if states.get(key) != seen.get(key))
        await asyncio.gather(*map(self._look_at, stale))

    async def _keep_reconciling(self) -> None:
        prepared = confirmed = ""
        while True:
            self._changed.clear()
            self._read_assignment()
            assignment = self._assignment
            if prepared != assignment.revision:
                with suppress(LauncherAwayError):
                    self._launcher.send(Configure(assignment.config))
                    prepared = assignment.revision
            for watched in self._watched.values():
                self._reconcile(watched)
            is_settled = all(watched.is_settled() for watched in self._watched.values())
            is_published = await self._publisher.publish({WHOLE: self._directory()})
            if is_settled and is_published and confirmed != prepared == assignment.revision:
                confirmed = prepared
                print(msgspec.json.encode(Confirmation(confirmed)).decode(), flush=True)
            await asyncio.sleep(_PUBLISH_GAP_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _TICK_S)

    def _directory(self) -> Directory:
        containers = [watched.describe() for watched in self._watched.values()]
        containers += self._removed.values()
        return Directory(sorted(containers, key=lambda container: container.name), self._outsiders)

    async def _keep_alive(self, listener: threading.Thread) -> None:
        await self._publisher.keep_alive(listener.is_alive)
        raise UserError("Docker's stream of events has ended.")
