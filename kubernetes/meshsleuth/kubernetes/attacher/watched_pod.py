"""One pod on our node, as the API server and /proc describe it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from meshsleuth.contracts.fleet.directory import Container
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, Object, RefusedError
from meshsleuth.kubernetes.api.logs import log_of
from meshsleuth.kubernetes.attacher import pod_processes
from meshsleuth.kubernetes.attacher.pod_reader import PodReader
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher.logs.log_stream import UnreadableLogError
from meshsleuth.platforms.attacher.logs.log_watch import LogSource
from meshsleuth.platforms.attacher.watched_instance import AttacherContext, WatchedInstance

_REOPEN_LOG_S = 5
"""The kubelet also ends the stream of a container that runs on, as when it rotates the log."""


class WatchedPod(WatchedInstance):
    def __init__(self, pod: Object, context: AttacherContext) -> None:
        super().__init__(pods.uid_of(pod), pods.service_of(pod), context)
        self.update(pod)

    def update(self, pod: Object) -> None:
        self.pod = pod
        self._is_ahead = pods.state_of(pod) == "created"
        # Istio's ambient mode takes over a pod that already runs.
        if self._assignment and self._reason_to_skip(self._assignment) != self.skipped:
            self._assignment = None

    def find_process(self) -> bool:
        """Say whether its sandbox is still awaited."""
        if pods.has_ended(self.pod) or self.pod["spec"].get("hostNetwork"):
            self._begin_run(0)
            return False
        if not pod_processes.is_alive(self._pid):
            self._begin_run(pod_processes.first_in_pod(self.pod))
        return not self._pid and pods.state_of(self.pod) == "created"

    def log_sources(self, cluster: Cluster) -> Iterator[LogSource]:
        statuses = pods.statuses_of(self.pod)
        for number, container in enumerate(pods.containers_of(self.pod)):
            name, run = container["name"], None
            if (status := statuses.get(name)) and status.get("containerID"):
                is_running = "running" in status["state"]
                run = status["containerID"], is_running and time.monotonic() // _REOPEN_LOG_S
            follow = partial(_follow, cluster, self.pod, name)
            instance = pods.name_of(self.pod)
            yield LogSource(
                f"{self.id}/{name}", self.service, instance, self.id, run, follow, number == 0
            )

    def _reason_to_skip(self, assignment: Assignment) -> str | None:
        return pods.reason_to_skip(self.pod, assignment)

    def _reader(self) -> PodReader:
        return PodReader(lambda: self.pod)

    def _entry(self) -> Container:
        return pods.describe(self.pod, self.skipped)


@contextmanager
def _follow(
    cluster: Cluster, pod: Object, container: str, since_s: float, tail: int
) -> Iterator[Iterator[bytes]]:
    try:
        with log_of(cluster, pod, container, since_s=since_s, tail=tail, follow=True) as lines:
            yield lines
    except RefusedError as error:
        raise UnreadableLogError(error) from None
