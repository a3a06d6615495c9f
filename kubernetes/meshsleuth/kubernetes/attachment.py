"""`attach` and `detach`, as the user's machine carries them out."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import Client, UnreachableError
from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.contracts.redis.errors import public_url
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import (
    Cluster,
    Object,
    RefusedError,
    decoded,
    identity_of,
    new_object,
)
from meshsleuth.kubernetes.api.workloads import Workloads
from meshsleuth.kubernetes.control_plane import preflight
from meshsleuth.kubernetes.control_plane.access import require_rights
from meshsleuth.kubernetes.control_plane.own_objects import OwnObjects
from meshsleuth.kubernetes.control_plane.settings import Credentials, Settings
from meshsleuth.kubernetes.coverage import NamespaceCoverage
from meshsleuth.platforms.assignment import Confirmation, assignment_for
from meshsleuth.platforms.base import Report
from meshsleuth.platforms.config_copy import ConfigCopy
from meshsleuth.platforms.flags import Flags, GivenFlags
from meshsleuth.platforms.interrupts import guarded_interrupts
from meshsleuth.platforms.location import Location

_NEED_REDIS = ("diagnoser", "intake")
_RESTORED = {"Secret": "data", "ConfigMap": "data", "DaemonSet": "spec", "Deployment": "spec"}
"""The kinds that differ between two attachments, each with the field that does."""


class Attachment:
    def __init__(self, cluster: Cluster, namespace: str, report: Report) -> None:
        self._cluster = cluster
        self._watched = namespace
        self._report = report
        self._workloads = Workloads(cluster, namespace)
        self._own = OwnObjects(cluster, names.own_namespace(namespace), report)
        self._possible = Settings(namespace, self._own.namespace).possible_objects()

    def attach(self, given: GivenFlags, connect: Callable[[], Client]) -> NamespaceCoverage:
        preflight.require_version(self._cluster)
        with suppress(RefusedError):  # The list of all missing rights says more.
            preflight.require_namespace(self._cluster, self._watched)
        require_rights(self._cluster, self._own.namespace, self._possible)
        own_namespace = preflight.own_namespace_of(self._cluster, self._watched)
        if own_namespace and pods.is_leaving(own_namespace):
            self._own.wait_for_namespace_to_go()
        settings = self._settings(given)
        wanted, earlier = settings.objects(), self._existing()
        with self._undone_on_failure(earlier):
            self._roll_out(wanted, settings)
            coverage = NamespaceCoverage(self._workloads, self._own, connect(), self._report)
            coverage.wait()
            self._own.wait(lambda _: _sharing_partitions(coverage.client))
        kept = set(map(identity_of, wanted))
        self._own.remove([one for one in _removable(earlier) if identity_of(one) not in kept])
        return coverage

    def detach(self, *, purge: bool) -> None:
        preflight.own_namespace_of(self._cluster, self._watched)
        if not (existing := self._existing()):
            preflight.require_namespace(self._cluster, self._watched)
            return
        require_rights(self._cluster, self._own.namespace, self._possible)
        if purge and (url := self._credentials(None).outside_redis):
            self._report(f"What was recorded in {public_url(url)} stays there.")
        with guarded_interrupts() as interrupts, self._reporting_leftovers():
            interrupts.begin_cleanup()
            self._remove(existing, keep_claim=not purge)

    def _settings(self, given: GivenFlags) -> Settings:
        services = self._workloads.names()
        given.check_services(self._watched, services)
        flags = given.in_force(stored_flags(self._own), self._report)
        config = ConfigCopy.of(flags.config_file(Path.cwd()), services, self._report)
        credentials = self._credentials(given.redis or os.environ.get(names.REDIS_KEY))
        has_claim = self._own.get("PersistentVolumeClaim", names.CLAIM) is not None
        if url := credentials.outside_redis:
            self._report(f"Using the Redis at {public_url(url)}.")
        elif not has_claim:
            has_claim = self._may_claim()
        return Settings(
            self._watched,
            self._own.namespace,
            credentials,
            flags,
            assignment_for(flags, config),
            config,
            has_claim,
            self._pull_secret(given.pull_secret),
        )

    def _credentials(self, redis: str | None) -> Credentials:
        stored = decoded(self._own.get("Secret", names.SECRET))
        return Credentials.over(stored, self._own.namespace, redis)

    def _may_claim(self) -> bool:
        cause = preflight.why_no_claim(self._cluster)
        if not cause and self._own.get("Deployment", "redis"):
            cause = "The earlier attachment has no volume"
        if cause:
            self._report(preflight.without_claim(cause))
        return not cause

    def _pull_secret(self, name: str | None) -> Object | None:
        if not name:
            return self._own.get("Secret", names.PULL_SECRET)
        found = self._cluster.get("Secret", self._watched, name)
        if not (found and found["type"].startswith("kubernetes.io/docker")):
            raise UserError(
                f"--pull-secret: {self._watched} has no registry Secret {name!r}. "
                "Make one with `kubectl create secret docker-registry`."
            )
        return found

    def _existing(self) -> list[Object]:
        found = (self._cluster.get(*identity_of(one)) for one in self._possible)
        return [one for one in found if one]

    def _roll_out(self, wanted: Sequence[Object], settings: Settings) -> None:
        self._report(f"Starting our pods in the namespace {self._own.namespace}.")
        # A diagnoser gives up on a Redis that does not answer.
        later = [one for one in wanted if pods.name_of(one) in _NEED_REDIS]
        self._own.apply(one for one in wanted if one not in later)
        deployments = [one for one in wanted if one["kind"] == "Deployment"]
        self._own.wait(lambda ours: _unready([d for d in deployments if d not in later], ours))
        self._own.apply(later)
        self._own.wait(lambda ours: _unready(deployments, ours))
        assert settings.assignment
        confirmation, confirmed = Confirmation(settings.assignment.revision), set[str]()

        def unconfirmed(ours: Sequence[Object]) -> Iterator[str]:
            running = self._workloads.running_pods()
            nodes = {pod["spec"]["nodeName"] for pod in running if not pods.is_on_windows(pod)}
            ready = {(pods.role_of(p), p["spec"]["nodeName"]): p for p in ours if pods.is_ready(p)}
            for node in sorted((nodes or {node for _, node in ready}) - confirmed):
                attacher = ready.get(("attacher", node)) if ("launcher", node) in ready else None
                lines = self._own.lines_of(attacher) if attacher else []
                if confirmation in readable(lines, Confirmation):
                    confirmed.add(node)
                else:
                    yield f"launcher and attacher on {node}"

        self._own.wait(unconfirmed)

    @contextmanager
    def _undone_on_failure(self, earlier: Sequence[Object]) -> Iterator[None]:
        """If it goes wrong, Ctrl-C included, leave the cluster as it was."""
        with guarded_interrupts() as interrupts:
            try:
                yield
            except BaseException:
                interrupts.begin_cleanup()
                with suppress(UserError), self._reporting_leftovers():
                    self._go_back_to(earlier)
                raise

    def _go_back_to(self, earlier: Sequence[Object]) -> None:
        if not any(one["kind"] == "DaemonSet" for one in earlier):
            self._report("Taking meshsleuth out again.")
            self._remove(self._existing(), keep_claim=_has_claim(earlier))
            return
        self._report("Going back to the earlier attachment.")
        known = set(map(identity_of, earlier))
        self._own.apply(_as_wanted(one) for one in earlier if one["kind"] in _RESTORED)
        self._own.remove([one for one in self._existing() if identity_of(one) not in known])

    def _remove(self, existing: Sequence[Object], *, keep_claim: bool) -> None:
        self._own.remove(_removable(existing))
        if not (keep_claim and _has_claim(existing)):
            self._own.remove_namespace()

    @contextmanager
    def _reporting_leftovers(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            flags = Location(namespace=self._watched, context=self._cluster.context).flags
            self._report(
                f"Some of our objects may be left. To remove them, run `meshsleuth detach{flags}`."
            )
            raise


def stored_flags(own: OwnObjects) -> Flags:
    """Return those that an earlier `attach` has left in force."""
    data = (own.get("ConfigMap", names.CONFIG_MAP) or {}).get("data", {})
    return next(iter(readable([data.get(names.FLAGS_KEY, "").encode()], Flags)), Flags())


def _removable(objects: Sequence[Object]) -> list[Object]:
    """Leave out what holds the recorded data."""
    return [one for one in objects if one["kind"] not in ("Namespace", "PersistentVolumeClaim")]


def _has_claim(objects: Sequence[Object]) -> bool:
    return any(one["kind"] == "PersistentVolumeClaim" for one in objects)


def _as_wanted(found: Object) -> Object:
    fields = {key: found[key] for key in (_RESTORED[found["kind"]], "type") if key in found}
    wanted = new_object(*identity_of(found), **fields)
    wanted["metadata"]["labels"] = found["metadata"].get("labels", {})
    return wanted


def _sharing_partitions(client: Client) -> Iterator[str]:
    try:
        client.get("/readyz")
    except UnreachableError:
        yield "diagnosers to read all records"


def _unready(deployments: Sequence[Object], ours: Sequence[Object]) -> Iterator[str]:
    ready = [pods.role_of(pod) for pod in ours if pods.is_ready(pod)]
    for deployment in deployments:
        if ready.count(pods.name_of(deployment)) < deployment["spec"]["replicas"]:
            yield pods.name_of(deployment)
