"""Faults in whole pods and workloads, by the API server."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Section
from meshsleuth.injectors.base import Effect, Injection, Injector, Stack
from meshsleuth.kubernetes.api import pods
from meshsleuth.kubernetes.api.kubeconfig import cluster_of
from meshsleuth.kubernetes.api.workloads import Workloads

_NAME = r"^[a-z0-9][a-z0-9.-]*$"
_SETTLE_TIMEOUT_S = 120


class KubernetesFault(Section):
    kind: Literal["delete_pod", "scale"]
    service: str | None = Field(None, pattern=_NAME, description="A workload of the namespace.")
    pod: str | None = Field(None, pattern=_NAME, description="For delete_pod: an exact name.")
    replicas: int | None = Field(None, ge=1, description="For delete_pod: how many. By default, 1.")
    to: int | None = Field(None, ge=0, description="For scale: the replicas that it is to have.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if (self.service is None) == (self.pod is None):
            raise ValueError("name either a 'service' or a 'pod'")
        if (self.to is None) == (self.kind == "scale"):
            raise ValueError("'to' is needed for the kind 'scale', and only for that")
        if self.kind == "scale" and (self.pod or self.replicas):
            raise ValueError("the kind 'scale' takes a 'service' and 'to'")
        return self


class Kubernetes(Injector):
    """Delete pods, or scale a workload."""

    Fault = KubernetesFault
    target_types = ("pod",)

    def __init__(self, settings: Any, stack: Stack) -> None:
        super().__init__(settings, stack)
        if not stack.namespace:
            raise UserError("Which namespace? Pass --namespace, or give the stack a 'namespace'.")
        self._namespace = stack.namespace

    @property
    def _workloads(self) -> Workloads:
        return Workloads(cluster_of(self.stack.context), self._namespace)

    def find_targets(self, fault: KubernetesFault) -> list[str]:
        if fault.to is not None:
            self._require_scalable(str(fault.service), fault.to)
            return [str(fault.service)]
        found = [
            pod
            for pod in self._workloads.running_pods()
            if fault.pod == pods.name_of(pod) or fault.service == pods.service_of(pod)
        ]
        if not found:
            what = fault.pod or f"of the workload {fault.service}"
            raise UserError(f"No pod {what} is running in {self._namespace}. Check the name.")
        # A Job or a lone pod may have the name of a Deployment.
        if not (replaced := list(filter(pods.is_replaced_if_deleted, found))):
            raise UserError(
                f"Nothing would replace {pods.name_of(found[0])}, so it is not deleted."
            )
        return sorted(map(pods.name_of, replaced))[: fault.replicas or 1]

    def _require_scalable(self, name: str, replicas: int) -> None:
        if not (workload := self._workloads.scalable(name)):
            raise UserError(f"{self._namespace} has no Deployment or StatefulSet {name}.")
        spec = workload["spec"]
        policy = spec.get("persistentVolumeClaimRetentionPolicy", {}).get("whenScaled")
        if policy == "Delete" and spec.get("volumeClaimTemplates") and replicas < spec["replicas"]:
            raise UserError(
                f"Scaling {name} down would delete its volumes, which no undo brings back: its "
                "persistentVolumeClaimRetentionPolicy has 'whenScaled: Delete'. "
                "Set that to Retain, or use the kind 'delete_pod'."
            )

    def apply(self, fault: KubernetesFault, injection: Injection) -> None:
        workloads, targets = self._workloads, injection.targets
        ready = workloads.ready_pods()
        if fault.to is None:
            found = [pod for pod in workloads.pods() if pods.name_of(pod) in targets]
            injection.remember(ready={name: ready[name] for name in map(pods.service_of, found)})
            for pod in found:
                workloads.delete_pod(pods.name_of(pod))
            injection.remember(changed=list(map(pods.name_of, found)))
        elif workload := workloads.scalable(name := targets[0]):
            before = workload["spec"]["replicas"]
            injection.remember(kind=workload["kind"], before=before, ready={name: ready[name]})
            workloads.scale(workload["kind"], name, fault.to)
            workloads.wait_for_size(name, fault.to, _SETTLE_TIMEOUT_S)
            injection.remember(changed=[name] if before != fault.to else [])

    def undo(self, fault: KubernetesFault, injection: Injection) -> Effect:
        workloads, notes, vanished = self._workloads, injection.notes, tuple[str, ...]()
        if "before" in notes and workloads.scalable(name := injection.targets[0]):
            workloads.scale(notes["kind"], name, notes["before"])
            workloads.wait_for_size(name, notes["before"], _SETTLE_TIMEOUT_S)
        elif "before" in notes:
            vanished = tuple(injection.targets)
        if not vanished:
            # If they are still missing then, the runner's health check says so.
            workloads.wait_for(notes.get("ready", {}), _SETTLE_TIMEOUT_S)
        changed = notes.get("changed", [])
        proof = f"Kubernetes confirmed it for {', '.join(changed) or 'nothing'}"
        return Effect(bool(changed), proof, vanished=vanished)
