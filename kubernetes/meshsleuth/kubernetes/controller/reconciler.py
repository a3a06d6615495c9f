"""Publish the namespace's Services and events, and mend the directory where no attacher does."""

import asyncio
import os
import time
from collections import Counter
from contextlib import suppress

from meshsleuth.contracts.fleet.directory import Directory
from meshsleuth.contracts.fleet.events import Event
from meshsleuth.contracts.fleet.roster_changes import WHOLE, part_names, publish_parts
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, Object
from meshsleuth.kubernetes.api.kinds import WORKLOAD_KINDS
from meshsleuth.kubernetes.api.watch import Watch
from meshsleuth.kubernetes.controller.history import NamespaceHistory
from meshsleuth.kubernetes.controller.services import service_networks, virtual_services
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher.publisher import Publisher, best_effort

_PUBLISH_GAP_S, _TICK_S = 0.03, 0.5
_POD_DELAY_S = 0.5
"""Each kind has a watch of its own, so a workload's change may come after that of its pods."""
_SWEEP_S, _SWEEPS_TO_MEND = 3.0, 3
"""An attacher's watch may be ahead of ours or behind, so only a lasting difference is mended."""


class Controller:
    def __init__(self, cluster: Cluster, redis_url: str, namespace: str) -> None:
        self._publisher = Publisher(redis_url)
        self._history = NamespaceHistory()
        self._events: list[Event] = []
        self._changed = asyncio.Event()
        self._pods = Watch(cluster, "Pod", namespace, self._on_pod)
        self._services = Watch(cluster, "Service", namespace, self._wake)
        self._slices = Watch(cluster, "EndpointSlice", namespace, self._wake)
        self._workloads = [
            Watch(cluster, kind, namespace, self._on_workload) for kind in WORKLOAD_KINDS
        ]
        self._parts: dict[str, Directory] = {}

    async def serve(self) -> None:
        for watch in (self._pods, self._services, self._slices, *self._workloads):
            await watch.is_filled.wait()
        self._changed.set()
        try:
            async with asyncio.TaskGroup() as tasks:
                for job in (self._keep_publishing, self._publisher.keep_alive, self._keep_sweeping):
                    tasks.create_task(job())
        finally:
            await self._publisher.close()

    def _wake(self, *_: object) -> None:
        self._changed.set()

    def _on_workload(self, old: Object | None, new: Object | None) -> None:
        self._events += self._history.workload_changed(old, new, time.time())
        self._changed.set()

    def _on_pod(self, old: Object | None, new: Object | None) -> None:
        def note(at_s: float) -> None:
            self._events += self._history.pod_changed(old, new, at_s)

        asyncio.get_running_loop().call_later(_POD_DELAY_S, note, time.time())
        self._changed.set()

    async def _keep_publishing(self) -> None:
        while True:
            if self._changed.is_set():
                self._changed.clear()
                self._parts = self._service_parts()
            await self._publisher.publish(self._parts)
            events, self._events = self._events, []
            await self._publisher.record(events)
            await asyncio.sleep(_PUBLISH_GAP_S)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _TICK_S)

    def _service_parts(self) -> dict[str, Directory]:
        workloads = [one for watch in self._workloads for one in watch.items.values()]
        services, slices = self._services.items.values(), self._slices.items.values()
        found = virtual_services(services, slices, self._pods.items, workloads)
        parts = {names.SERVICE_PART + one.name: Directory(virtual_services=[one]) for one in found}
        addresses = [address for one in found for address in one.addresses]
        networks = service_networks([os.environ["KUBERNETES_SERVICE_HOST"], *addresses])
        return parts | {WHOLE: Directory(service_networks=networks)}

    async def _keep_sweeping(self) -> None:
        differences: Counter[str] = Counter()
        while True:
            await asyncio.sleep(_SWEEP_S)
            async with best_effort():
                stored = await part_names(self._publisher.redis)
                known = {names.POD_PART + uid: pod for uid, pod in self._pods.items.items()}
                running = {name for name, pod in known.items() if pods.state_of(pod) == "running"}
                found = (stored - set(known) - set(self._parts)) | (running - stored)
                differences = Counter({name: differences[name] + 1 for name in found})
                mended = {
                    name: _unattended(known[name]) if name in known else None
                    for name, sweeps in differences.items()
                    if sweeps >= _SWEEPS_TO_MEND
                }
                await publish_parts(self._publisher.redis, mended)


def _unattended(pod: Object) -> Directory:
    entry = pods.describe(pod, pods.reason_to_skip(pod, Assignment("")))
    if not entry.skipped:
        entry.problem = (
            f"our launcher and attacher do not run on its node, {pod['spec']['nodeName']}"
        )
    return Directory([entry])
