"""`meshsleuth doctor`: check that `attach` would work in a cluster, and say why if it would not.

The image and the kernel are tried with the real launcher, on each node, in a scratch namespace.
"""

import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from meshsleuth.common.errors import UserError
from meshsleuth.common.wording import counted
from meshsleuth.kubernetes import names
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Cluster, Object, RefusedError, new_object, path_of
from meshsleuth.kubernetes.api.workloads import Workloads
from meshsleuth.kubernetes.attachment import stored_flags
from meshsleuth.kubernetes.control_plane import failures, preflight
from meshsleuth.kubernetes.control_plane.access import require_rights
from meshsleuth.kubernetes.control_plane.own_objects import OwnObjects
from meshsleuth.kubernetes.control_plane.settings import Settings
from meshsleuth.kubernetes.objects import pod_templates
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.base import Report
from meshsleuth.platforms.config_copy import judge_config
from meshsleuth.platforms.findings import Finding, Verdict, finding, judge_coverage
from meshsleuth.platforms.interrupts import guarded_interrupts

_WARNING = b" WARNING "


def examine(
    connect: Callable[[], Cluster], namespace: str, config: Path | None, report: Report
) -> Iterator[Finding]:
    try:
        cluster = connect()
        found = f"Kubernetes {preflight.require_version(cluster)}, in the context {cluster.context}"
    except UserError as error:
        yield Finding("cluster", "failed", str(error))
        return
    yield Finding("cluster", "ok", found)
    own = OwnObjects(cluster, names.own_namespace(namespace), report)
    workloads = Workloads(cluster, namespace)
    for check, judge in (
        ("rights", lambda: _judge_rights(cluster, namespace, own)),
        ("namespace", lambda: _judge_namespace(cluster, namespace, workloads, own)),
    ):
        yield (result := finding(check, judge))
        if result.status == "failed":
            return
    if cause := preflight.why_no_claim(cluster):
        yield Finding("storage", "warning", preflight.without_claim(cause))
    else:
        yield Finding("storage", "ok", "Redis gets a volume of the default StorageClass.")
    yield from _trial(cluster, namespace, own.get("Secret", names.PULL_SECRET), report)
    if file := config or stored_flags(own).config_file(Path.cwd()):
        yield finding("config", lambda: judge_config(file, workloads.names()))


def _judge_rights(cluster: Cluster, namespace: str, own: OwnObjects) -> Verdict:
    require_rights(cluster, own.namespace, Settings(namespace, own.namespace).possible_objects())
    return "ok", "You may attach and detach."


def _judge_namespace(
    cluster: Cluster, namespace: str, workloads: Workloads, own: OwnObjects
) -> Verdict:
    preflight.require_namespace(cluster, namespace)
    own.raise_if_failed()
    reasons = {
        pods.name_of(pod): pods.reason_to_skip(pod, Assignment(""))
        for pod in workloads.running_pods()
    }
    return judge_coverage(namespace, "pods", reasons)


def _trial(
    cluster: Cluster, namespace: str, pull_secret: Object | None, report: Report
) -> list[Finding]:
    scratch = OwnObjects(cluster, f"{names.OWN_PREFIX}doctor-{secrets.token_hex(4)}", report)
    settings = Settings(namespace, scratch.namespace, pull_secret=pull_secret)
    needed = (scratch.namespace, names.PULL_SECRET, "launcher")
    report(f"Trying our launcher in {scratch.namespace}, in the context {cluster.context}.")
    with guarded_interrupts() as interrupts:
        try:
            scratch.apply(one for one in settings.objects() if pods.name_of(one) in needed)
            scratch.wait(lambda ours: _starting(scratch, ours))
            _try_attacher(cluster, settings)
            return _passed(scratch, settings.values().image)
        except failures.PodFailureError as error:
            return [Finding(error.check, "failed", str(error))]
        except UserError as error:
            return [Finding("admission", "failed", str(error))]
        finally:
            interrupts.begin_cleanup()
            with suppress(RefusedError):
                scratch.remove_namespace()


def _starting(scratch: OwnObjects, ours: Sequence[Object]) -> Iterator[str]:
    """A pod on a node that is down never gets a status, and is not waited for."""
    status = (scratch.get("DaemonSet", "launcher") or {}).get("status", {})
    starting = [pod for pod in ours if pods.statuses_of(pod) and not pods.is_ready(pod)]
    if (
        starting
        or not any(map(pods.is_ready, ours))
        or len(ours) < status["desiredNumberScheduled"]
    ):
        yield "launcher"


def _try_attacher(cluster: Cluster, settings: Settings) -> None:
    spec = pod_templates.attacher(settings.values())["spec"] | {"serviceAccountName": "default"}
    pod = new_object("Pod", settings.own, "attacher", spec=spec)
    try:
        cluster.call("POST", path_of("Pod", settings.own), pod, dryRun="All")
    except RefusedError as error:
        raise failures.refusal("pods of the attacher", error.cause) from None


def _passed(scratch: OwnObjects, image: str) -> list[Finding]:
    launchers = list(filter(pods.is_ready, scratch.pods()))
    nodes = counted(len(launchers), "node")
    warnings = [
        f"On {pod['spec']['nodeName']}: {line.partition(_WARNING)[2].decode(errors='replace')}"
        for pod in launchers
        for line in scratch.lines_of(pod)
        if _WARNING in line
    ]
    kernel = " ".join(warnings) or f"Traffic can be redirected on {nodes}."
    return [
        Finding("admission", "ok", "The cluster takes our launcher and attacher."),
        Finding("image", "ok", f"{image} runs on {nodes}."),
        Finding("kernel", "warning" if warnings else "ok", kernel),
    ]
