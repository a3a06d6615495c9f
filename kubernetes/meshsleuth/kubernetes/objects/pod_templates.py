"""Our pods. Each starts with no right, and adds only what it needs.

The launcher and the attacher are two pods, since the host's processes can only be shown to a whole
pod, and a process that parses traffic must see neither them nor the API server's token.
"""

from typing import Any

from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.kubernetes.objects.values import REDIS_PORT, Values
from meshsleuth.platforms import roles
from meshsleuth.platforms.paths import DATA_FOLDER, LAUNCHER_SOCKET, RUN_FOLDER

_STOP_S = 10


def launcher(values: Values) -> Object:
    container = {
        "command": roles.LAUNCHER_COMMAND,
        "volumeMounts": [{"name": "run", "mountPath": RUN_FOLDER}],
        "startupProbe": _probe(exec={"command": ["test", "-S", LAUNCHER_SOCKET]}),
        # All traffic waits for the sidecars, so they have a share of the CPU, and no limit.
        "resources": _requests("100m", "192Mi"),
        "securityContext": _as_root(roles.LAUNCHER_CAPABILITIES),
    }
    return _on_each_node(
        values,
        "launcher",
        container,
        terminationGracePeriodSeconds=roles.LAUNCHER_STOP_TIMEOUT_S,
        # A state probe in meshsleuth.yaml names a Service as the stack's own pods do.
        dnsConfig={"searches": [f"{values.watched}.svc.cluster.local"]},
    )


def attacher(values: Values) -> Object:
    node = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    command = ["python3", "-m", "meshsleuth.kubernetes.attacher", values.watched, "$(NODE_NAME)"]
    # The usual AppArmor profile opens /proc only for its like: not for a privileged container.
    unconfined = {"appArmorProfile": {"type": "Unconfined"}}
    container = {
        "command": command,
        "env": [node, _from_secret(names.REDIS_KEY)],
        "volumeMounts": [{"name": "run", "mountPath": "/run"}],
        "resources": _requests("20m", "96Mi"),
        "securityContext": _as_root(roles.ATTACHER_CAPABILITIES) | unconfined,
    }
    return _on_each_node(values, "attacher", container, hostPID=True, **_account("attacher"))


def controller(values: Values) -> Object:
    container = {
        "command": ["python3", "-m", "meshsleuth.kubernetes.controller", values.watched],
        "env": [_from_secret(names.REDIS_KEY)],
        "resources": _requests("10m", "96Mi"),
    }
    return _template(values, "controller", container, **_account("controller"))


def redis(values: Values) -> Object:
    # On its standard input, the password stays out of the node's list of processes.
    script = f'{roles.REDIS_SCRIPT} - <<END\nrequirepass "${names.PASSWORD_KEY}"\nEND\n'
    container = {
        "command": ["sh", "-c", script],
        "env": [_from_secret(names.PASSWORD_KEY)],
        "volumeMounts": [{"name": "data", "mountPath": DATA_FOLDER}],
        "startupProbe": _probe(tcpSocket={"port": REDIS_PORT}),
        "resources": _requests("20m", "128Mi"),
    }
    return _template(values, "redis", container, volumes=[values.redis_volume])


def diagnoser(values: Values) -> Object:
    service = f"diagnoser.{values.own}"
    hosts = (f"--allow-host={service}{domain}" for domain in ("", ".svc", ".svc.cluster.local"))
    flags = f"--listen=0.0.0.0:{DEFAULT_PORT}", f"--name={values.watched}", *hosts
    container = {
        "command": ["meshsleuth", "diagnoser", *flags],
        "envFrom": [{"secretRef": {"name": names.SECRET}}],
        "startupProbe": _probe(httpGet={"port": DEFAULT_PORT, "path": "/healthz"}),
        "resources": _requests("50m", "192Mi"),
    }
    template = _template(values, "diagnoser", container)
    template["metadata"]["annotations"][names.FINGERPRINT] = values.secret_fingerprint
    return template


def intake(values: Values) -> Object:
    container = {
        "command": roles.INTAKE_COMMAND,
        "env": [_from_secret(names.REDIS_KEY)],
        "startupProbe": _probe(tcpSocket={"port": 4318}),
        "resources": _requests("10m", "128Mi"),
    }
    return _template(values, "intake", container)


def _on_each_node(values: Values, role: str, container: Object, **pod: Any) -> Object:
    volumes = [{"name": "run", "emptyDir": {"medium": "Memory"}}]
    everywhere = [{"operator": "Exists"}]
    return _template(values, role, container, volumes=volumes, tolerations=everywhere, **pod)


def _template(values: Values, role: str, container: Object, **pod: Any) -> Object:
    confined = {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    container = {
        "name": role,
        "image": values.image,
        "imagePullPolicy": values.pull_policy,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        **container,
        "securityContext": confined | container.get("securityContext", {}),
    }
    user = {"runAsUser": OWN_GROUP, "runAsGroup": OWN_GROUP, "fsGroup": OWN_GROUP}
    spec = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": values.pull_secrets,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        "securityContext": user | {"seccompProfile": {"type": "RuntimeDefault"}},
        "terminationGracePeriodSeconds": _STOP_S,
    }
    metadata = {
        "labels": {names.WATCHES: values.watched, names.ROLE: role},
        "annotations": {names.FINGERPRINT: values.redis_fingerprint},
    }
    return {"metadata": metadata, "spec": spec | pod}


def _as_root(capabilities: list[str]) -> Object:
    return {
        "runAsUser": 0,
        "capabilities": {"drop": ["ALL"], "add": capabilities},
        # SELinux lets no ordinary container reach into another.
        "seLinuxOptions": {"type": "spc_t"},
    }


def _account(name: str) -> Object:
    return {"serviceAccountName": name, "automountServiceAccountToken": True}


def _from_secret(key: str) -> Object:
    return {"name": key, "valueFrom": {"secretKeyRef": {"name": names.SECRET, "key": key}}}


def _requests(cpu: str, memory: str) -> Object:
    return {"requests": {"cpu": cpu, "memory": memory}}


def _probe(**how: Object) -> Object:
    return {**how, "periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 300}
