"""Kubernetes manifests: kinds, labels, and the containers of any workload."""

from meshsleuth.injectors.advisor.findings import Findings, KubernetesService, Service, image_name
from meshsleuth.injectors.advisor.located_yaml import (
    Value,
    at,
    listed,
    mapping,
    mappings_in,
    text_at,
    texts,
)
from meshsleuth.injectors.advisor.shell import read_command
from meshsleuth.kubernetes.api.kinds import WORKLOAD_KINDS


def is_manifest(document: Value) -> bool:
    return bool(text_at(document, "apiVersion") and text_at(document, "kind"))


def read_manifest(document: Value, findings: Findings) -> None:
    version, kind = text_at(document, "apiVersion"), text_at(document, "kind")
    if not (version and kind):
        return
    if kind.endswith("List"):
        for item in listed(at(document, "items")):
            read_manifest(item, findings)
        return
    findings.add("kinds", f"{version.rpartition('/')[0] or 'core'}/{kind}", kind.place)
    name = text_at(document, "metadata", "name")
    if name and kind in WORKLOAD_KINDS:
        containers = listed(at(document, "spec", "template", "spec", "containers"))
        image = text_at(containers[0], "image") if containers else None
        findings.workloads.append(Service(str(name), image_name(image or "")))
    if name and (version, kind) == ("v1", "Service"):
        namespace = text_at(document, "metadata", "namespace") or "default"
        findings.kubernetes_services.append(KubernetesService(str(name), str(namespace)))
    # Custom resources keep their pod templates at any depth.
    for part in mappings_in(document):
        for section in "labels", "annotations":
            for key, value in mapping(at(part, "metadata", section)).items():
                findings.add("labels", f"{key}={text_at(value) or ''}", key.place)
        for container in listed(at(part, "containers")) + listed(at(part, "initContainers")):
            if image := text_at(container, "image"):
                findings.add_image(image, image.place)
            read_command(list(texts([at(container, "command"), at(container, "args")])), findings)
