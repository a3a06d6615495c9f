"""Read a pod: whose it is, what the directory says of it, and whether it gets a sidecar."""

import re
from collections.abc import Sequence

from kubernetes.utils.quantity import parse_quantity

from meshsleuth.contracts.fleet.directory import Container, State
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher import skipping

_SCHEDULED_MINUTE = re.compile(r"-\d{8,}$")
"""A CronJob ends the name of each of its Jobs with this."""
_MESH_PROXIES = {
    "istio-proxy": "Istio",
    "linkerd-proxy": "Linkerd",
    "consul-dataplane": "Consul",
    "kuma-sidecar": "Kuma",
}
_AMBIENT_MARK = "ambient.istio.io/redirection"
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


def uid_of(pod: Object) -> str:
    return str(pod["metadata"]["uid"])


def name_of(one: Object) -> str:
    return str(one["metadata"]["name"])


def role_of(pod: Object) -> str:
    """Only our own pods have one."""
    return str(pod["metadata"]["labels"][names.ROLE])


def owner_of(pod: Object) -> Object | None:
    owners = pod["metadata"].get("ownerReferences") or ()
    return next((owner for owner in owners if owner.get("controller")), None)


def service_of(pod: Object) -> str:
    """Name its workload. The names follow from Kubernetes' own, so no owner needs to be read."""
    owner, labels = owner_of(pod), pod["metadata"].get("labels") or {}
    if not owner or owner["kind"] == "Node":
        return name_of(pod)
    name = str(owner["name"])
    if owner["kind"] == "Job":
        return _SCHEDULED_MINUTE.sub("", name)
    suffix = labels.get("pod-template-hash") or labels.get("rollouts-pod-template-hash")
    return name.removesuffix(f"-{suffix}") if owner["kind"] == "ReplicaSet" else name


def is_replaced_if_deleted(pod: Object) -> bool:
    """One that runs to an end, as a Job's or a workflow's does, would lose its work."""
    owner = owner_of(pod)
    return owner is not None and owner["kind"] != "Node" and _restarts_always(pod)


def _restarts_always(pod: Object) -> bool:
    return bool(pod["spec"].get("restartPolicy", "Always") == "Always")


def is_on_windows(pod: Object) -> bool:
    selected = pod["spec"].get("nodeSelector", {}).get("kubernetes.io/os")
    return "windows" in (selected, pod["spec"].get("os", {}).get("name"))


def is_leaving(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def condition_of(pod: Object, kind: str) -> Object:
    return next((one for one in pod["status"].get("conditions") or () if one["type"] == kind), {})


def is_ready(pod: Object) -> bool:
    return condition_of(pod, "Ready").get("status") == "True" and not is_leaving(pod)


def _is_on_silent_node(pod: Object) -> bool:
    """The cluster then takes away its readiness with no reason. A kubelet always gives one."""
    ready = condition_of(pod, "Ready")
    return ready.get("status") == "False" and not ready.get("reason")


def running(found: Sequence[Object]) -> list[Object]:
    """Leave out the pods of a node that is down, which are still listed as running."""
    silent = {pod["spec"]["nodeName"] for pod in found if _is_on_silent_node(pod)}
    silent -= {pod["spec"]["nodeName"] for pod in found if is_ready(pod)}
    return [
        pod
        for pod in found
        if state_of(pod) == "running"
        and not is_leaving(pod)
        and pod["spec"]["nodeName"] not in silent
    ]


def containers_of(pod: Object) -> list[Object]:
    """Return the specifications of all its containers, with the main one first."""
    main = (pod["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER)
    found = [*pod["spec"]["containers"], *pod["spec"].get("initContainers", ())]
    return sorted(found, key=lambda container: container["name"] != main)


def lasting_containers_of(pod: Object) -> list[Object]:
    """Leave out the init containers, but for the native sidecars, which run beside the others."""
    first = pod["spec"].get("initContainers", ())
    return [*pod["spec"]["containers"], *filter(is_native_sidecar, first)]


def is_native_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"


def statuses_of(pod: Object) -> dict[str, Object]:
    """By the containers' names."""
    lists = (pod["status"].get(key, ()) for key in ("containerStatuses", "initContainerStatuses"))
    return {status["name"]: status for statuses in lists for status in statuses}


def last_exit_of(status: Object) -> Object:
    return dict(status["state"].get("terminated") or status["lastState"].get("terminated") or {})


def memory_limit_of(container: Object) -> int | None:
    limit = container.get("resources", {}).get("limits", {}).get("memory")
    return int(parse_quantity(limit)) if limit else None


def total_memory_limit_of(pod: Object) -> int | None:
    limits = list(map(memory_limit_of, lasting_containers_of(pod)))
    return sum(filter(None, limits)) if all(limits) else memory_limit_of(pod["spec"])


def state_of(pod: Object) -> State:
    """It runs while any of its containers does, since that one may still serve."""
    statuses = pod["status"].get("containerStatuses") or ()
    if any("running" in status["state"] for status in statuses) and not has_ended(pod):
        return "running"
    return "exited" if has_ended(pod) or any(map(last_exit_of, statuses)) else "created"


def describe(pod: Object, skipped: str | None) -> Container:
    statuses, state = pod["status"].get("containerStatuses") or (), state_of(pod)
    last = max(map(last_exit_of, statuses), key=lambda one: one.get("finishedAt") or "", default={})
    # On the host's network, the address is also that of the kubelet and of NodePort clients.
    addresses = () if pod["spec"].get("hostNetwork") else pod["status"].get("podIPs") or ()
    lasting = {container["name"] for container in lasting_containers_of(pod)}
    return Container(
        id=uid_of(pod),
        name=name_of(pod),
        service=service_of(pod),
        state="removed" if state == "exited" and not last else state,
        addresses=[one["ip"] for one in addresses],
        ports=[],
        exit_code=last.get("exitCode") if state == "exited" else None,
        oom_killed=state == "exited" and last.get("reason") == "OOMKilled",
        skipped=skipped,
        restarts=sum(
            one["restartCount"] for name, one in statuses_of(pod).items() if name in lasting
        ),
        last_exit_code=last.get("exitCode"),
    )


def reason_to_skip(pod: Object, assignment: Assignment) -> str | None:
    return assignment.exclusion(service_of(pod)) or _obstacle(pod) or _outside_role(pod)


def is_watched(pod: Object, assignment: Assignment) -> bool:
    """Say whether it is a part of the stack under watch, even if it can have no sidecar."""
    return not (assignment.exclusion(service_of(pod)) or _outside_role(pod))


def _obstacle(pod: Object) -> str | None:
    if pod["spec"].get("hostNetwork"):
        return skipping.HOST_NETWORK
    if is_on_windows(pod):
        return "it runs on Windows"
    meshes = [_MESH_PROXIES.get(container["name"]) for container in containers_of(pod)]
    if (pod["metadata"].get("annotations") or {}).get(_AMBIENT_MARK) == "enabled":
        meshes.append("Istio")
    if mesh := next(filter(None, meshes), None):
        return f"{mesh} already intercepts its traffic"
    return skipping.for_runtime(pod["spec"].get("runtimeClassName"))


def _outside_role(pod: Object) -> str | None:
    main = containers_of(pod)[0]
    if reason := skipping.for_programs([main.get("image", ""), *main.get("command", ())[:1]]):
        return reason
    if not owner_of(pod) and not _restarts_always(pod):
        return "it is a one-off pod, whose requests count as coming from outside"
    return None
