"""Measure a pod, as the sum of its running containers."""

import time
from collections.abc import Callable, Sequence

from meshsleuth.contracts.metrics.measurements import MAX_JVMS, Measurements
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.kubernetes.attacher.pod_processes import first_in_container
from meshsleuth.sidecar.metrics.container_reader import ContainerReader

_WRITTEN_VOLUMES = ("emptyDir", "persistentVolumeClaim", "ephemeral")


class PodReader:
    def __init__(self, latest: Callable[[], Object]) -> None:
        self._latest = latest
        self._readers: dict[str, ContainerReader] = {}
        """By the container's id, with the main one first."""

    def read(self) -> tuple[Measurements, list[int]]:
        self._follow_containers()
        whole, descriptors = Measurements(time.monotonic()), list[int]()
        parts = []
        for reader in self._readers.values():
            part, own = reader.read()
            for jvm in part.jvms:
                jvm.channel = None if jvm.channel is None else jvm.channel + len(descriptors)
            whole.jvms = [*whole.jvms, *part.jvms][:MAX_JVMS]
            descriptors += own
            parts.append(part)
        whole.levels = _sums([part.levels for part in parts])
        # A rate across two sets of containers would be wrong, so each set has its own names.
        cpu_s = _sums([part.cpu_s for part in parts])
        whole.cpu_s = {" ".join([source, *self._readers]): cpu_s[source] for source in cpu_s}
        whole.cpu_limit = parts[0].cpu_limit if parts else None
        return whole, descriptors

    def pids(self) -> list[int]:
        return [pid for reader in self._readers.values() for pid in reader.pids()]

    def _follow_containers(self) -> None:
        pod, readers = self._latest(), {}
        statuses = pods.statuses_of(pod)
        volumes = pod["spec"].get("volumes") or ()
        uncounted = {one["name"] for one in volumes if any(map(one.__contains__, _WRITTEN_VOLUMES))}
        for container in pods.containers_of(pod):
            status = statuses.get(container["name"])
            if not (status and "running" in status["state"]):
                continue
            mounts = [m for m in container.get("volumeMounts", ()) if m["name"] in uncounted]
            uncounted -= {mount["name"] for mount in mounts}
            key = status["containerID"].rpartition("/")[2]
            if key in self._readers:
                readers[key] = self._readers[key]
            elif pid := first_in_container(key):
                readers[key] = ContainerReader(key, pid, [m["mountPath"] for m in mounts], None)
        self._readers = readers


def _sums(parts: Sequence[dict[str, float]]) -> dict[str, float]:
    """Leave out a figure that one of them lacks, since the sum would seem to have dropped."""
    shared = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {name: sum(part[name] for part in parts) for name in shared}
