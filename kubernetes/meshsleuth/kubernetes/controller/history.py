"""Turn changes to workloads and pods into events: rollouts, scaling, exits, evictions. No I/O.

A rollout and scaling down delete pods too. Those deletions are no events of their own, so a
workload's change must be taken before those of its pods.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from meshsleuth.common.wording import counted
from meshsleuth.contracts.fleet.events import Event, EventKind, memory_kill_text
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Object

_STEP_S = 0.001
"""Between events that one change shows together, so that they keep their order."""
_LONGEST_CAUSE = 120


class NamespaceHistory:
    def __init__(self) -> None:
        self._pods: dict[str, set[str]] = defaultdict(set)
        """By service, their uids."""
        self._outdated: set[str] = set()
        self._rolling_out: set[str] = set()
        self._surplus: Counter[str] = Counter()
        """By service, the pods that scaling down has yet to delete."""
        self._lost: dict[str, list[str]] = defaultdict(list)
        """By service, the names of the pods that have yet to be replaced."""

    def workload_changed(self, old: Object | None, new: Object | None, at_s: float) -> list[Event]:
        if not new:
            return []
        name, status, events = pods.name_of(new), new.get("status") or {}, []
        is_rolling = status.get("updatedReplicas", 0) < status.get("replicas", 0)
        (self._rolling_out.add if is_rolling else self._rolling_out.discard)(name)
        if old and old["spec"]["template"] != new["spec"]["template"]:
            self._outdated |= self._pods[name]
            images = [image for image in _images_of(new) if image not in _images_of(old)]
            text = f"was rolled out with the new image {images[0]}" if images else "was rolled out"
            events.append(Event(at_s, "deployed", name, name, text, _images_of(new)[0]))
        before, after = (one["spec"].get("replicas", 1) for one in (old or new, new))
        if before != after:
            self._surplus[name] = max(0, self._surplus[name] + before - after)
            text = f"was scaled from {before} to {counted(after, 'replica')}"
            events.append(Event(at_s, "scaled", name, name, text))
        return events

    def pod_changed(self, old: Object | None, new: Object | None, at_s: float) -> list[Event]:
        pod = new or old
        assert pod
        service, uid = pods.service_of(pod), pods.uid_of(pod)
        found = list(self._pod_events(old, new, service)) if old else []
        if new:
            self._pods[service].add(uid)
        else:
            self._pods[service].discard(uid)
            self._outdated.discard(uid)
        return [
            Event(at_s + step * _STEP_S, kind, service, pods.name_of(pod), text)
            for step, (kind, text) in enumerate(found)
        ]

    def _pod_events(
        self, old: Object, new: Object | None, service: str
    ) -> Iterator[tuple[EventKind, str]]:
        if _is_going(old):
            return
        name = pods.name_of(old)
        if new and not _is_going(new):
            yield from _container_events(old, new)
            is_first_ready = pods.is_ready(new) and not (pods.is_ready(old) or _has_restarted(new))
            if is_first_ready and self._lost[service]:
                lost = self._lost[service].pop(0)
                yield "restarted", "was re-created" if lost == name else f"took the place of {lost}"
        elif cause := new and _eviction_of(new):
            self._lost[service].append(name)
            yield "exited", f"was evicted ({cause})"
        elif self._surplus[service]:
            self._surplus[service] -= 1
        elif not (
            pods.has_ended(old)
            or pods.uid_of(old) in self._outdated
            or service in self._rolling_out
        ):
            self._lost[service].append(name)
            yield "exited", "was deleted"


def _images_of(workload: Object) -> list[str]:
    return [one.get("image", "") for one in workload["spec"]["template"]["spec"]["containers"]]


def _is_going(pod: Object) -> bool:
    return pods.is_leaving(pod) or bool(_eviction_of(pod))


def _has_restarted(pod: Object) -> bool:
    return any(status["restartCount"] for status in pods.statuses_of(pod).values())


def _eviction_of(pod: Object) -> str | None:
    disruption = pods.condition_of(pod, "DisruptionTarget")
    if pod["status"].get("reason") == "Evicted":
        cause = pod["status"].get("message") or "by its node"
    elif disruption.get("status") == "True":
        cause = disruption.get("message") or disruption.get("reason") or "by the cluster"
    else:
        return None
    return str(cause).partition(". ")[0].strip(" .")[:_LONGEST_CAUSE]


def _container_events(old: Object, new: Object) -> Iterator[tuple[EventKind, str]]:
    """One change may show an exit, the restart after it, and the next exit."""
    before, after = pods.statuses_of(old), pods.statuses_of(new)
    for container in pods.containers_of(new):
        if not (status := after.get(container["name"])):
            continue
        earlier = before.get(container["name"]) or {"state": {}, "lastState": {}, "restartCount": 0}
        known = {_exit_in(earlier, key).get("containerID") for key in ("lastState", "state")}
        last, latest = (_exit_in(status, key) for key in ("lastState", "state"))
        which = f" (its container {container['name']})" if len(after) > 1 else ""
        if last and last.get("containerID") not in known:
            yield from _exit(new, container, last, which)
        if status["restartCount"] > earlier["restartCount"]:
            yield "restarted", f"was restarted{which}"
        if latest and latest.get("containerID") not in known | {last.get("containerID")}:
            yield from _exit(new, container, latest, which)


def _exit_in(status: Object, key: str) -> Object:
    return dict(status[key].get("terminated") or {})


def _exit(
    pod: Object, container: Object, end: Object, which: str
) -> Iterator[tuple[EventKind, str]]:
    if end.get("reason") == "OOMKilled":
        yield "memory_kill", memory_kill_text(pods.memory_limit_of(container)) + which
    is_main = container in pod["spec"]["containers"]
    if not is_main and pods.is_native_sidecar(container) and _has_finished_its_work(pod):
        return  # The kubelet has stopped it.
    policy = pod["spec"].get("restartPolicy") if is_main else container.get("restartPolicy")
    # A Job's container, or an init container, is meant to end.
    if end["exitCode"] or policy == "Always":
        yield "exited", f"exited with status {end['exitCode']}{which}"


def _has_finished_its_work(pod: Object) -> bool:
    statuses = pod["status"].get("containerStatuses") or ()
    is_job = pod["spec"].get("restartPolicy") != "Always"
    return is_job and all("terminated" in status["state"] for status in statuses)
