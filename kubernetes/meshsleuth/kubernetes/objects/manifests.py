"""Every object of an attachment, in the order in which they are made."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Object, group_of, new_object
from meshsleuth.kubernetes.api.kinds import KINDS, WORKLOAD_KINDS
from meshsleuth.kubernetes.objects import pod_templates
from meshsleuth.kubernetes.objects.values import REDIS_PORT, Condition, Values

_CLAIMED_SIZE = "8Gi"


class Manifest(NamedTuple):
    content: Object
    condition: Condition = "always"


def manifests(values: Values) -> list[Manifest]:
    own = values.own
    storage = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": _CLAIMED_SIZE}},
    }
    found = [
        Manifest(namespace(values)),
        Manifest(new_object("Secret", own, names.SECRET, data=values.secret_data), "secret"),
        Manifest(new_object("ConfigMap", own, names.CONFIG_MAP, data=values.config_data)),
        *map(Manifest, _rights(values)),
        Manifest(new_object("PersistentVolumeClaim", own, names.CLAIM, spec=storage), "claim"),
        Manifest(_redis_policy(values), "own_redis"),
        Manifest(_service(values, "redis", redis=REDIS_PORT), "own_redis"),
        Manifest(_deployment(values, pod_templates.redis, **_ALONE), "own_redis"),
        Manifest(daemon_set(values, pod_templates.launcher)),
        Manifest(daemon_set(values, pod_templates.attacher)),
        Manifest(_deployment(values, pod_templates.controller, **_ALONE)),
        Manifest(_service(values, "diagnoser", http=DEFAULT_PORT)),
        Manifest(_deployment(values, pod_templates.diagnoser, replicas=values.workers)),
        Manifest(_service(values, "intake", grpc=4317, http=4318), "expose"),
        Manifest(_deployment(values, pod_templates.intake, replicas=1), "expose"),
    ]
    for manifest in found:
        metadata = manifest.content["metadata"]
        metadata["labels"] = metadata.get("labels", {}) | {names.WATCHES: values.watched}
    return found


_ALONE: Object = {"replicas": 1, "strategy": {"type": "Recreate"}}


def namespace(values: Values) -> Object:
    own = new_object("Namespace", None, values.own)
    # Only ours. The stack's namespace may go on enforcing any level.
    levels = {f"pod-security.kubernetes.io/{mode}": "privileged" for mode in ("enforce", "warn")}
    own["metadata"]["labels"] = levels | {"istio-injection": "disabled"}
    return own


def daemon_set(values: Values, template: Callable[[Values], Object]) -> Object:
    # Traffic does without us, so a node that is stuck need not hold up the others.
    at_once = {"rollingUpdate": {"maxUnavailable": "100%"}}
    return _workload("DaemonSet", values, template(values), updateStrategy=at_once)


def _deployment(values: Values, template: Callable[[Values], Object], **spec: Any) -> Object:
    return _workload("Deployment", values, template(values), **spec)


def _workload(kind: str, values: Values, template: Object, **spec: Any) -> Object:
    role = template["metadata"]["labels"][names.ROLE]
    spec |= {"selector": {"matchLabels": {names.ROLE: role}}, "template": template}
    return new_object(kind, values.own, role, spec=spec)


def _service(values: Values, role: str, **ports: int) -> Object:
    listed = [{"name": name, "port": port} for name, port in ports.items()]
    spec = {"selector": {names.ROLE: role}, "ports": listed}
    return new_object("Service", values.own, role, spec=spec)


def _redis_policy(values: Values) -> Object:
    spec = {
        "podSelector": {"matchLabels": {names.ROLE: "redis"}},
        "ingress": [{"from": [{"podSelector": {}}]}],
    }
    return new_object("NetworkPolicy", values.own, "redis", spec=spec)


def _rights(values: Values) -> Iterator[Object]:
    """They only read, in two namespaces, and no Secret."""
    logs = {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]}
    assignment = _watching("ConfigMap") | {"resourceNames": [names.CONFIG_MAP]}
    followed = map(_watching, ("Pod", "Service", "EndpointSlice", *WORKLOAD_KINDS))
    for account in ("attacher", "controller"):
        yield new_object("ServiceAccount", values.own, account)
    for account, place, rules in (
        ("attacher", values.own, [_watching("Pod"), assignment]),
        ("attacher", values.watched, [_watching("Pod"), logs]),
        ("controller", values.watched, list(followed)),
    ):
        name = f"{names.OWN_PREFIX}{account}"
        yield new_object("Role", place, name, rules=rules)
        yield new_object(
            "RoleBinding",
            place,
            name,
            roleRef={"apiGroup": group_of("Role"), "kind": "Role", "name": name},
            subjects=[{"kind": "ServiceAccount", "name": account, "namespace": values.own}],
        )


def _watching(kind: str) -> Object:
    return {
        "apiGroups": [group_of(kind)],
        "resources": [KINDS[kind][1]],
        "verbs": ["list", "watch"],
    }
