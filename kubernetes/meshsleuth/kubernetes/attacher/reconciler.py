"""Give each pod of the namespace on this node a sidecar, and publish its part of the directory.

The attacher holds nothing that traffic needs, and a new one finds the sidecars of the last.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import msgspec

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.config import load_config
from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.launching.messages import Configure
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, Object
from meshsleuth.kubernetes.api.watch import Watch
from meshsleuth.kubernetes.attacher.launcher_folder import LauncherFolder
from meshsleuth.kubernetes.attacher.pod_processes import SEARCH_INTERVAL_S
from meshsleuth.kubernetes.attacher.watched_pod import WatchedPod
from meshsleuth.platforms.assignment import Assignment, Confirmation
from meshsleuth.platforms.attacher.launcher_client import LauncherAwayError, LauncherClient
from meshsleuth.platforms.attacher.logs.log_watch import LogWatch
from meshsleuth.platforms.attacher.publisher import Publisher
from meshsleuth.platforms.attacher.watched_instance import AttacherContext
from meshsleuth.platforms.paths import LAUNCHER_SOCKET

_TICK_S = 0.2
_THREADS = 128
"""All sidecars ask for their measurements at once."""


class Attacher:
    def __init__(self, cluster: Cluster, redis_url: str, namespace: str, node: str) -> None:
        self._cluster = cluster
        self._launcher = LauncherClient(Path(LAUNCHER_SOCKET), redis_url, for_pods=True)
        self._folder = LauncherFolder()
        self._publisher = Publisher(redis_url, speaks_for_stack=False)
        self._logs = LogWatch(self._publisher)
        self._tasks = asyncio.TaskGroup()
        self._changed, self._has_news = asyncio.Event(), asyncio.Event()
        self._context = AttacherContext(
            self._launcher, self._tasks, self._publisher.sign_off, self._changed.set
        )
        self._watched: dict[str, WatchedPod] = {}
        self._assignment: Assignment | None = None
        """The latest one whose files a launcher has."""
        self._prepared: tuple[int, Object] | None = None
        own, here = names.own_namespace(namespace), f"spec.nodeName={node}"
        self._pods = Watch(cluster, "Pod", namespace, self._on_pod, fieldSelector=here)
        self._launchers = Watch(
            cluster,
            "Pod",
            own,
            self._wake,
            fieldSelector=here,
            labelSelector=f"{names.ROLE}=launcher",
        )
        self._config_maps = Watch(
            cluster, "ConfigMap", own, self._wake, fieldSelector=f"metadata.name={names.CONFIG_MAP}"
        )

    async def serve(self) -> None:
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        await self._pods.is_filled.wait()
        async with self._tasks as tasks:
            # Apart, so that a new pod's sidecar never waits for Redis.
            tasks.create_task(self._keep_reconciling())
            tasks.create_task(self._keep_publishing())
            tasks.create_task(self._publisher.keep_alive())
            tasks.create_task(self._logs.keep_sending())

    def _wake(self, *_: object) -> None:
        self._changed.set()

    def _on_pod(self, old: Object | None, new: Object | None) -> None:
        if old and new:
            self._watched[pods.uid_of(new)].update(new)
        elif new:
            self._watched[pods.uid_of(new)] = WatchedPod(new, self._context)
        elif old:
            watched = self._watched.pop(pods.uid_of(old))
            watched.close()
            self._launcher.forget(watched.id)
            for source in watched.log_sources(self._cluster):
                self._logs.forget(source.key)
        self._changed.set()

    async def _keep_reconciling(self) -> None:
        while True:
            self._changed.clear()
            self._prepare_launcher()
            awaited = [watched.find_process() for watched in self._watched.values()]
            if assignment := self._assignment:
                for watched in self._watched.values():
                    self._reconcile(watched, assignment)
            self._has_news.set()
            await asyncio.sleep(SEARCH_INTERVAL_S)
            if not any(awaited):
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), _TICK_S)

    def _reconcile(self, watched: WatchedPod, assignment: Assignment) -> None:
        watched.reconcile(assignment)
        is_watched = pods.is_watched(watched.pod, assignment)
        for source in watched.log_sources(self._cluster):
            self._logs.reconcile(source, assignment.config, is_watched=is_watched)

    def _prepare_launcher(self) -> None:
        """Give a new launcher the configuration, or the launcher a new one."""
        self._folder.follow(self._launchers.items.values())
        for config_map in self._config_maps.items.values():
            data = config_map["data"]
            if self._folder.pid and self._prepared != (self._folder.pid, data):
                assignment = msgspec.json.decode(data[names.ASSIGNMENT_KEY], type=Assignment)
                files = msgspec.json.decode(data[names.FILES_KEY], type=dict[str, bytes])
                with suppress(LauncherAwayError, OSError):
                    self._folder.write(files)
                    self._launcher.send(Configure(assignment.config))
                    self._assignment = _with_configured_skips(assignment)
                    self._prepared = self._folder.pid, data

    async def _keep_publishing(self) -> None:
        confirmed = None
        while await self._has_news.wait():
            self._has_news.clear()
            if not (assignment := self._assignment):
                continue
            watched = self._watched.values()
            is_settled = self._folder.pid and all(one.is_settled() for one in watched)
            parts = {names.POD_PART + one.id: Directory([one.describe()]) for one in watched}
            if await self._publisher.publish(parts) and is_settled and confirmed != assignment:
                confirmed = assignment
                print(msgspec.json.encode(Confirmation(assignment.revision)).decode(), flush=True)


def _with_configured_skips(assignment: Assignment) -> Assignment:
    """`attach` has done this, but Helm cannot. A sidecar reports a mistake in the file."""
    with suppress(UserError):
        services = load_config(Path(assignment.config)).services if assignment.config else {}
        assignment.skip += (name for name, entry in services.items() if entry.skip)
    assignment.skip = [name.lower() for name in assignment.skip]
    return assignment
