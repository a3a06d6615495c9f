"""A Kubernetes namespace, as a platform.

What only `attach` and `doctor` need is imported late, since most commands want only the diagnoser.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from meshsleuth.contracts.api.client import Client
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, decoded
from meshsleuth.kubernetes.api.kubeconfig import cluster_of
from meshsleuth.kubernetes.api.logs import text_between
from meshsleuth.kubernetes.api.workloads import Workloads
from meshsleuth.kubernetes.control_plane.own_objects import OwnObjects
from meshsleuth.kubernetes.control_plane.port_forward import PortForward
from meshsleuth.kubernetes.coverage import NamespaceCoverage
from meshsleuth.platforms.base import Attached, Platform
from meshsleuth.platforms.location import Location, NotAttachedError

if TYPE_CHECKING:
    from meshsleuth.platforms.coverage import Coverage
    from meshsleuth.platforms.findings import Finding
    from meshsleuth.platforms.flags import GivenFlags

_port_forward = cache(PortForward)


class KubernetesPlatform(Platform):
    forwards_port = True
    outage_fault = {"injector": "kubernetes", "kind": "scale", "to": 0}

    @property
    def _namespace(self) -> str:
        return str(self.location.namespace)

    @property
    def _own(self) -> str:
        return names.own_namespace(self._namespace)

    @property
    def _cluster(self) -> Cluster:
        names.check_namespace(self._namespace)
        return cluster_of(self.location.context)

    def pinned(self) -> Location:
        return replace(self.location, context=self._cluster.context)

    def announce(self) -> None:
        cluster = self._cluster
        self._report(
            f"Context: {cluster.context} ({cluster.server}). Namespace: {self._namespace}."
        )

    def _announced(self) -> Cluster:
        self.announce()
        return self._cluster

    def attach(self, given: GivenFlags, *, restart: bool) -> Attached:
        from meshsleuth.kubernetes.attachment import Attachment

        given.refuse("port", reason="is for compose. In a cluster, each command forwards its own")
        attachment = Attachment(self._announced(), self._namespace, self._report)
        coverage = attachment.attach(given, self.diagnoser)
        if restart:
            coverage.restart_for_unseen_connections()
        return Attached(self.location, coverage.client)

    def detach(self, *, purge: bool) -> Location:
        from meshsleuth.kubernetes.attachment import Attachment

        Attachment(self._announced(), self._namespace, self._report).detach(purge=purge)
        return self.location

    def examine(self, config: Path | None) -> Iterator[Finding]:
        from meshsleuth.kubernetes.doctor import examine

        return examine(self._announced, self._namespace, config, self._report)

    def diagnoser(self) -> Client:
        cluster = self._cluster
        if not (secret := cluster.get("Secret", self._own, names.SECRET)):
            raise NotAttachedError(
                f"--namespace: meshsleuth is not attached to {self._namespace!r} in the context "
                f"{cluster.context}. Run `meshsleuth attach{self.location.flags}`."
            )
        client = Client(
            _port_forward(cluster, self._own).url, f"{cluster.context}/{self._namespace}"
        )
        client.token = decoded(secret).get(names.TOKEN_KEY)
        return client

    def coverage(self, client: Client) -> AbstractContextManager[Coverage]:
        own = OwnObjects(self._cluster, self._own, self._report)
        workloads = Workloads(self._cluster, self._namespace)
        return nullcontext(NamespaceCoverage(workloads, own, client, self._report))

    def logs(
        self, service: str | None, since: datetime, until: datetime
    ) -> Iterator[tuple[str, str]]:
        for pod in Workloads(self._cluster, self._namespace).running_pods():
            containers = [one["name"] for one in pods.lasting_containers_of(pod)]
            for container in containers if service in (None, pods.service_of(pod)) else ():
                # The API refuses to give the log of a container that has never started.
                if pods.statuses_of(pod).get(container, {}).get("containerID"):
                    name = pods.name_of(pod) + (f".{container}" if containers[1:] else "")
                    yield name, text_between(self._cluster, pod, container, since, until)
