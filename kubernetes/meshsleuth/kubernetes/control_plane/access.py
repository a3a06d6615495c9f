"""Ask the cluster whether the user may do all that `attach` and `detach` will."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes.api.cluster import Cluster, Object, group_of, path_of
from meshsleuth.kubernetes.api.kinds import KINDS

_REVIEW = "SelfSubjectAccessReview"


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str | None


def require_rights(cluster: Cluster, own: str, objects: Iterable[Object]) -> None:
    def is_allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        asked = right._asdict() | {"resource": resource, "subresource": subresource}
        review = {"apiVersion": KINDS[_REVIEW][0], "kind": _REVIEW}
        review_spec = {"spec": {"resourceAttributes": asked}}
        answer = cluster.call("POST", path_of(_REVIEW, None), review | review_spec)
        return bool(answer["status"]["allowed"])

    needed = list(dict.fromkeys(_rights_for(own, objects)))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(is_allowed, needed))
    lacking: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for right in (right for right, allowed in zip(needed, answers, strict=True) if not allowed):
        lacking[right.namespace or "the cluster"][right.resource].append(right.verb)
    if lacking:
        listed = " ".join(f"In {place}: {_in_words(verbs)}." for place, verbs in lacking.items())
        raise UserError(
            f"You lack rights in the context {cluster.context}. {listed} Ask for them, "
            "or have an administrator install `meshsleuth chart`."
        )


def _rights_for(own: str, objects: Iterable[Object]) -> Iterator[Right]:
    for one in objects:
        kind, namespace = one["kind"], one["metadata"].get("namespace")
        for verb in ("get", "create", "patch", "delete"):
            yield Right(verb, group_of(kind), KINDS[kind][1], namespace)
        # Nobody may grant a right that they lack.
        for rule in one.get("rules", ()):
            for verb in rule["verbs"]:
                yield Right(verb, rule["apiGroups"][0], rule["resources"][0], namespace)
    yield from (Right("list", "", resource, own) for resource in ("pods", "events"))
    yield from (Right("get", "", resource, own) for resource in ("pods/log", "pods/portforward"))
    yield Right("create", "", "pods/portforward", own)


def _in_words(verbs_by_resource: dict[str, list[str]]) -> str:
    alike = defaultdict(list)
    for resource, verbs in verbs_by_resource.items():
        alike["/".join(verbs)].append(resource)
    return "; ".join(f"{verbs} {', '.join(resources)}" for verbs, resources in alike.items())
