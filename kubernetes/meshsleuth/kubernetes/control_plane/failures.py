"""Say why one of our pods will not run, from what the cluster reports of it. No I/O."""

from collections.abc import Iterable
from typing import Literal

from meshsleuth.common.errors import UserError
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.cluster import Object
from meshsleuth.platforms.engine.image import IMAGE_VARIABLE

_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_NOT_STARTED = ("CreateContainerError", "RunContainerError")

type Check = Literal["admission", "image", "kernel"]


class PodFailureError(UserError):
    def __init__(self, check: Check, message: str) -> None:
        super().__init__(message)
        self.check = check
        """The check of `doctor` that it belongs to."""


def refusal(what: str, cause: str) -> PodFailureError:
    return PodFailureError(
        "admission",
        f"The cluster refuses our {what}: {cause.rstrip('.')}. Our two DaemonSets need "
        "SYS_ADMIN, NET_ADMIN and the node's processes. Exempt our namespace from that policy.",
    )


def raise_if_refused(events: Iterable[Object]) -> None:
    for event in events:
        # A new namespace's default account comes a moment after the namespace.
        if event["reason"] == "FailedCreate" and "error looking up service" not in event["message"]:
            cause = event["message"].removeprefix("Error creating: ")
            raise refusal(f"pods of the {event['involvedObject']['name']}", cause)


def raise_if_failed(pod: Object) -> None:
    role, node = pods.role_of(pod), pod["spec"].get("nodeName")
    if ":" in pod["status"].get("podIP", ""):
        raise PodFailureError(
            "kernel",
            f"Our {role} on {node} has IPv6 as its first address, and our diagnoser listens only "
            "on IPv4. Use a cluster whose first address family is IPv4.",
        )
    for status in pods.statuses_of(pod).values():
        waiting, end = status["state"].get("waiting") or {}, pods.last_exit_of(status)
        if waiting.get("reason") in _NO_IMAGE:
            raise PodFailureError("image", _about_image(pod, waiting))
        # Once may be bad luck, as when Redis's address is a moment late.
        has_crashed = status["restartCount"] and "running" not in status["state"]
        if has_crashed or waiting.get("reason") in _NOT_STARTED:
            lines = (end.get("message") or waiting.get("message") or "").strip().splitlines()
            said = lines[-1] if lines else f"It ended with status {end.get('exitCode')}."
            raise PodFailureError("kernel", f"Our {role} does not run on {node}. {said}")


def why_pending(pod: Object) -> str | None:
    scheduled = pods.condition_of(pod, "PodScheduled")
    return str(scheduled.get("message")) if scheduled.get("status") == "False" else None


def _about_image(pod: Object, waiting: Object) -> str:
    image, node = pod["spec"]["containers"][0]["image"], pod["spec"]["nodeName"]
    if waiting["reason"] == "ErrImageNeverPull":
        return (
            f"The node {node} does not have our image, {image}. `meshsleuth image` builds it. "
            f"Load it into the cluster, or push it and set {IMAGE_VARIABLE} to its name."
        )
    cause = str(waiting.get("message") or waiting["reason"]).rpartition("ErrImagePull: ")[2]
    return (
        f"The node {node} cannot pull our image, {image}: {cause.rstrip('.')}. "
        f"Check {IMAGE_VARIABLE}. If the registry needs a login, pass --pull-secret."
    )
