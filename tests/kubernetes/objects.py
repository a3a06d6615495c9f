"""Pods, as an API server gives them."""

import copy

NATIVE_SIDECAR = {
    "name": "proxy",
    "restartPolicy": "Always",
    "resources": {"limits": {"memory": "16Mi"}},
}


def pod(name="web-5d-x", owner=("ReplicaSet", "web-5d"), labels=None, **spec):
    owners = [{"kind": owner[0], "name": owner[1], "controller": True}] if owner else []
    metadata = {"name": name, "namespace": "shop", "uid": name, "ownerReferences": owners}
    metadata["labels"] = {"pod-template-hash": "5d"} if labels is None else labels
    status = {"name": "app", "restartCount": 0, "state": {"running": {}}, "lastState": {}}
    status["containerID"] = "containerd://a"
    container = {"name": "app", "image": "web:1", "resources": {"limits": {"memory": "64Mi"}}}
    return {
        "metadata": metadata,
        "spec": {"containers": [container], "restartPolicy": "Always", "nodeName": "one", **spec},
        "status": {
            "phase": "Running",
            "podIPs": [{"ip": "10.0.0.2"}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [status],
        },
    }


def changed(one, metadata=(), status=(), **container):
    new = copy.deepcopy(one)
    new["metadata"].update(metadata)
    new["status"].update(status)
    new["status"]["containerStatuses"][0].update(container)
    return new


def with_sidecar(one, **status):
    """Give it an init container that has ended, and one that runs beside the main one."""
    new = copy.deepcopy(one)
    new["spec"]["initContainers"] = [{"name": "migrate"}, NATIVE_SIDECAR]
    started = {"restartCount": 0, "lastState": {}, "containerID": "containerd://b"}
    new["status"]["initContainerStatuses"] = [
        started | {"name": "migrate", "state": {"terminated": {"exitCode": 0}}},
        started | {"name": "proxy", "state": {"running": {}}} | status,
    ]
    return new
