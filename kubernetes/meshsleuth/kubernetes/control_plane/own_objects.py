"""Our objects in one namespace of our own: make them, wait for their pods, and remove them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, Object, RefusedError, identity_of
from meshsleuth.kubernetes.api.logs import log_of
from meshsleuth.kubernetes.control_plane import failures
from meshsleuth.platforms.base import Report
from meshsleuth.platforms.interrupts import deferred_interrupts

_START_TIMEOUT_S = 600
"""A node may have to pull the image first."""
_SCHEDULING_TIMEOUT_S = 90
_STOP_TIMEOUT_S = 120
_NOTICE_S = 10
_POLL_S = 0.25
_STOP_ORDER = (("attacher",), ("launcher",), ("controller", "intake", "diagnoser", "redis"))
"""The attacher first, or it would ask for new sidecars. Redis last, to take their last records."""


class OwnObjects:
    def __init__(self, cluster: Cluster, own: str, report: Report) -> None:
        self._cluster = cluster
        self.namespace = own
        self._report = report
        self._templates: dict[str, Object] = {}
        """By role, the pods that we have asked for."""
        self._old_events: set[str] | None = None

    def get(self, kind: str, name: str) -> Object | None:
        return self._cluster.get(kind, self.namespace, name)

    def apply(self, objects: Iterable[Object]) -> None:
        if self._old_events is None:
            self._old_events = {event["metadata"]["resourceVersion"] for event in self._events()}
        for one in objects:
            kind, _, name = identity_of(one)
            try:
                with deferred_interrupts():
                    self._cluster.apply(one)
            except RefusedError as error:
                if kind == "DaemonSet":
                    raise failures.refusal(f"DaemonSet {name}", error.cause) from None
                raise UserError(f"The cluster refuses our {kind} {name}: {error.cause}.") from None
            if template := one.get("spec", {}).get("template"):
                self._templates[name] = template

    def pods(self) -> list[Object]:
        """Leave out those that are leaving, or are about to be replaced."""
        found = self._cluster.list("Pod", self.namespace, labelSelector=names.ROLE)
        return [pod for pod in found if not pods.is_leaving(pod) and self._is_current(pod)]

    def _is_current(self, pod: Object) -> bool:
        template = self._templates.get(pods.role_of(pod))
        return not pods.has_ended(pod) and (not template or _version(template) == _version(pod))

    def raise_if_failed(self) -> list[Object]:
        """Return our pods."""
        if self._old_events is not None:
            old = self._old_events
            new = (one for one in self._events() if one["metadata"]["resourceVersion"] not in old)
            failures.raise_if_refused(new)
        for pod in (found := self.pods()):
            failures.raise_if_failed(pod)
        return found

    def wait(self, awaited: Callable[[Sequence[Object]], Iterator[str]]) -> None:
        """`awaited` takes our pods, and names what is still missing."""
        started, has_noticed = time.monotonic(), False
        while missing := ", ".join(awaited(found := self.raise_if_failed())):
            waited_s = time.monotonic() - started
            stuck = [pod for pod in found if failures.why_pending(pod)]
            if waited_s > (_SCHEDULING_TIMEOUT_S if stuck else _START_TIMEOUT_S):
                causes = (f" {pods.name_of(pod)}: {failures.why_pending(pod)}" for pod in stuck[:3])
                cause = "".join(causes) or f" See `kubectl describe pods -n {self.namespace}`."
                raise UserError(f"Gave up on our {missing}.{cause}")
            if waited_s > _NOTICE_S and not has_noticed:
                has_noticed = True
                self._report(f"Waiting for our {missing}.")
            time.sleep(_POLL_S)

    def lines_of(self, pod: Object) -> list[bytes]:
        """Return the end of its log, without the stamps."""
        with (
            suppress(RefusedError),
            log_of(self._cluster, pod, pods.role_of(pod), tail=500) as lines,
        ):
            return [line.partition(b" ")[2] for line in b"".join(lines).splitlines()]
        return []

    def remove(self, objects: Sequence[Object]) -> None:
        """Stop the pods in their order, and then delete the rest."""
        for roles in _STOP_ORDER:
            group = [one for one in objects if _is_workload(one) and pods.name_of(one) in roles]
            for one in group:
                self._cluster.delete(*identity_of(one))
            self._wait_until_gone(list(map(pods.name_of, group)))
        for one in reversed(objects):
            if not _is_workload(one):
                self._cluster.delete(*identity_of(one))

    def remove_namespace(self) -> None:
        self._cluster.delete("Namespace", None, self.namespace)
        self.wait_for_namespace_to_go()

    def wait_for_namespace_to_go(self) -> None:
        self._poll(
            lambda: bool(self._cluster.get("Namespace", None, self.namespace)),
            f"the cluster to remove {self.namespace}",
        )

    def _wait_until_gone(self, roles: Sequence[str]) -> None:
        def is_there() -> bool:
            selector = f"{names.ROLE} in ({','.join(roles)})"
            found = self._cluster.list("Pod", self.namespace, labelSelector=selector)
            return not all(map(pods.has_ended, found))

        if roles == ["launcher"]:
            self._poll(is_there, "requests that are under way to finish")
        elif roles:
            self._poll(is_there, f"our {' and '.join(roles)} to stop")

    def _poll(self, goes_on: Callable[[], bool], what: str) -> None:
        """A node that is down never confirms a deletion, so this gives up without an error."""
        started, has_noticed = time.monotonic(), False
        while goes_on():
            if (waited_s := time.monotonic() - started) > _STOP_TIMEOUT_S:
                self._report(f"No longer waiting for {what}. A node may be down.")
                return
            if waited_s > _NOTICE_S and not has_noticed:
                has_noticed = True
                self._report(f"Waiting up to {_STOP_TIMEOUT_S} s for {what}.")
            time.sleep(_POLL_S)

    def _events(self) -> list[Object]:
        return self._cluster.list("Event", self.namespace, fieldSelector="reason=FailedCreate")


def _is_workload(one: Object) -> bool:
    return one["kind"] in ("Deployment", "DaemonSet")


def _version(pod: Object) -> str | None:
    """Its image is no guide, since admission may rewrite that to a mirror's name."""
    return (pod["metadata"].get("annotations") or {}).get(names.FINGERPRINT)
