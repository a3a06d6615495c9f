"""What `attach` and `doctor` look at before anything changes."""

import difflib
from contextlib import suppress

from meshsleuth.common.errors import UserError
from meshsleuth.common.version import version_numbers
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api.cluster import Cluster, Object, RefusedError
from meshsleuth.kubernetes.api.pods import name_of

_OLDEST = (1, 30)
"""The first in which a pod names its AppArmor profile in a field."""
_DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"


def require_version(cluster: Cluster) -> str:
    version = str(cluster.call("GET", "/version")["gitVersion"])
    if version_numbers(version) < _OLDEST:
        raise UserError(f"Kubernetes {version} is too old. Upgrade to 1.30 or later.")
    return version


def require_namespace(cluster: Cluster, name: str) -> None:
    if not (found := cluster.get("Namespace", None, name)):
        others = []
        with suppress(RefusedError):
            others = [name_of(one) for one in cluster.list("Namespace", None)]
        nearest = difflib.get_close_matches(name, others, n=1)
        hint = (
            f"Did you mean {nearest[0]!r}?" if nearest else "`kubectl get namespaces` lists them."
        )
        raise UserError(f"The context {cluster.context} has no namespace {name!r}. {hint}")
    if watched := _labels_of(found).get(names.WATCHES):
        raise UserError(f"{name} holds meshsleuth's own pods. Pass --namespace {watched}.")


def own_namespace_of(cluster: Cluster, watched: str) -> Object | None:
    """Return our namespace, if it is there. Refuse one that we must not change."""
    own = names.own_namespace(watched)
    if not (found := cluster.get("Namespace", None, own)):
        return None
    if _labels_of(found).get(names.WATCHES) != watched:
        raise UserError(f"We need the namespace {own}, and someone else has made it. Remove it.")
    if _labels_of(found).get("app.kubernetes.io/managed-by") == "Helm":
        raise UserError(
            f"Helm has attached meshsleuth to {watched}. Use `helm upgrade` or `helm uninstall`."
        )
    return found


def why_no_claim(cluster: Cluster) -> str | None:
    try:
        classes = cluster.list("StorageClass", None)
    except RefusedError:
        return "You may not list the cluster's StorageClasses"
    annotations = (one["metadata"].get("annotations") or {} for one in classes)
    if any(marks.get(_DEFAULT_CLASS) == "true" for marks in annotations):
        return None
    return "The cluster has no default StorageClass"


def without_claim(cause: str) -> str:
    return f"{cause}, so Redis gets an emptyDir. What it records ends with its pod."


def _labels_of(one: Object) -> Object:
    return one["metadata"].get("labels") or {}
