"""A first campaign plan, from the injectors that campaigns can run."""

import io
import os
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.naming.spelling import SERVICE_PATTERN
from meshsleuth.injectors.advisor.advice import Advice
from meshsleuth.injectors.advisor.catalogue import Campaign, Catalogue
from meshsleuth.injectors.advisor.findings import Service

MAX_SUBJECTS = 10
"""Of one injector, to keep the campaign short."""

_DEFAULT_PORT = 8080
_OPT_IN_TAGS = {"meshsleuth": "target"}
_KUBERNETES_NAME = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_REGION = re.compile(r"[a-z]{2}(-[a-z]+)+-\d")
_OTHER_MESHES = frozenset({"istio", "linkerd"})
"""Their pods get no sidecar of ours."""
_NEEDS_A_NAMESPACE = "Name the workloads' namespace when you run it, with --namespace."
_HEADER = (
    "A draft by 'meshsleuth advise'. Before you run it, check that the workload reaches your "
    "entry point, and that you are willing to break everything that the faults name."
)

type Fields = dict[str, Any]


def draft_plan(advice: Advice, catalogue: Catalogue, kind: str | None, folder: Path) -> str:
    """Paths in the plan start at `folder`."""
    runnable = {name: entry.campaign for name, entry in advice.injectors.items() if entry.campaign}
    if not runnable:
        names = ", ".join(name for name, entry in catalogue.injectors.items() if entry.campaign)
        raise UserError(
            f"--plan: campaigns can run none of the injectors that suit these files. They run "
            f"{names}. Name a path with compose files, manifests or EC2 instances"
            f"{', or another --kind' if kind else ''}."
        )
    draft = _Draft(advice, catalogue)
    for campaign in runnable.values():
        if fault := campaign.faults.get(kind or next(iter(campaign.faults))):
            draft.add_experiments(campaign, fault)
    if not draft.experiments:
        raise UserError(
            f"--plan: the files name nothing for {', '.join(runnable)} to act on"
            f"{f' with a {kind} fault' if kind else ''}. "
            "Name a path with compose services, Kubernetes workloads or EC2 instances."
        )
    plan = {
        "version": 1,
        "name": _literal(f"faults for {advice.findings.root.name}"),
        "workload": draft.workload(folder),
        "expect": {"error_share": {"max": 0.01}},
        **({"injectors": draft.settings} if draft.settings else {}),
        "experiments": [
            {"name": name, **draft.matrices.get(name, {}), "faults": [_on_one_line(fault)]}
            for name, fault in draft.experiments.items()
        ],
    }
    comments = (line for note in draft.notes for line in textwrap.wrap(note, 96))
    return "".join(f"# {line}\n" for line in comments) + _as_yaml(plan)


def write_new(path: Path, content: str) -> None:
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(content)
    except FileExistsError:
        raise UserError(f"--plan: {path} exists. Remove it, or choose another name.") from None
    except OSError as error:
        raise UserError(f"--plan: cannot write {path}: {error.strerror}. Check the path.") from None


class _Draft:
    def __init__(self, advice: Advice, catalogue: Catalogue) -> None:
        findings = advice.findings
        self.experiments: dict[str, Fields] = {}
        self.settings: dict[str, Fields] = {}
        self.notes = [_HEADER]
        self._findings = findings
        self._services = _well_named(findings.services)
        # A plan's stack is on one platform. Of the two, compose is the safer one to break.
        self._workloads = [] if self._services else _well_named(findings.workloads)
        self._has_other_mesh = not _OTHER_MESHES.isdisjoint(advice.targets)
        is_datastore = catalogue.targets["datastore"].is_shown_by
        everything = self._services + self._workloads
        self._datastores = {s.name for s in everything if is_datastore("images", s.image)}
        is_java = catalogue.targets["java"].is_shown_by
        java = [s.name for s in self._services if is_java("images", s.image)]
        # The files do not say which Dockerfile belongs to which service.
        self._java = java or [s.name for s in self._services if not s.image]
        self.matrices: dict[str, Fields] = {}
        published = (s for s in self._services if s.published_port)
        self._entry = next(
            (s for s in published if s.name not in self._datastores), Service("", "", _DEFAULT_PORT)
        )

    def add_experiments(self, campaign: Campaign, fault: Fields) -> None:
        subjects = list(dict(self._subjects(campaign)).items())
        # Whichever injector acts on a workload, it finds the stack by its namespace.
        is_in_cluster = self._workloads and campaign.acts_on in ("workload", "http-service")
        if subjects and is_in_cluster and _NEEDS_A_NAMESPACE not in self.notes:
            self.notes.append(_NEEDS_A_NAMESPACE)
        if subjects and campaign.note:
            self.notes.append(campaign.note)
        if len(subjects) > MAX_SUBJECTS:
            self.notes.append(
                f"{campaign.injector} acts on the first {MAX_SUBJECTS} of {len(subjects):,} only."
            )
        for label, subject in subjects[:MAX_SUBJECTS]:
            injector = campaign.injector
            if "region" in subject:
                region = subject.pop("region")
                injector = f"aws-{region}" if region else "aws"
                # Left empty, because a ${NAME} that is not set would make the plan invalid.
                settings = {"type": campaign.injector, "region": region, "role_arn": None}
                self.settings[injector] = settings
            name = _literal(f"{campaign.injector} {fault.get('action', fault.get('kind'))} {label}")
            if campaign.acts_on == "java-service":
                self.matrices[name] = {"matrix": {"point": "covered"}}
            self.experiments[name] = {"injector": injector, **fault, **subject}

    def workload(self, folder: Path) -> Fields:
        host = f"http://127.0.0.1:{self._entry.published_port}"
        if script := self._findings.locustfile:
            path = _literal(os.path.relpath(script.resolve(), folder.resolve()))
            return {"locustfile": path, "host": host, "users": 10, "duration": "30s"}
        command = f"while :; do curl -s -o /dev/null --max-time 5 {host}/; sleep 0.1; done"
        return {"command": command, "duration": "30s"}

    def _subjects(self, campaign: Campaign) -> Iterator[tuple[str, Fields]]:
        if campaign.acts_on == "ec2-instances":
            yield from self._instances()
        elif campaign.acts_on == "java-service":
            yield from ((name, {"service": name}) for name in self._java)
        elif campaign.acts_on == "kubernetes-service":
            for name, namespace in self._findings.kubernetes_services:
                if _KUBERNETES_NAME.fullmatch(name) and _KUBERNETES_NAME.fullmatch(namespace):
                    yield f"{name}.{namespace}", {"service": name, "namespace": namespace}
        else:
            names = [service.name for service in self._parts_of_the_stack(campaign)]
            # No stack survives the loss of its entry point, so that would teach nothing.
            for name in [name for name in names if name != self._entry.name] or names:
                yield name, {"service": name}

    def _parts_of_the_stack(self, campaign: Campaign) -> list[Service]:
        if campaign.acts_on == "http-service":
            meshed = self._services + ([] if self._has_other_mesh else self._workloads)
            return [service for service in meshed if service.name not in self._datastores]
        return self._workloads if campaign.acts_on == "workload" else self._services

    def _instances(self) -> Iterator[tuple[str, Fields]]:
        for tags, written_region in self._findings.instances:
            region = str(written_region or self._findings.provider_region)
            known = region if _REGION.fullmatch(region) else None
            # Without a name, tags such as env=prod could pick instances from anywhere.
            chosen = tags if "Name" in tags else tags | _OPT_IN_TAGS
            literal = {key: _literal(value) for key, value in chosen.items()}
            label = chosen.get("Name") or ",".join(f"{k}={v}" for k, v in chosen.items())
            yield f"{label[:60]} in {known or 'AWS'}", {"tags": literal, "region": known}


def _well_named(services: list[Service]) -> list[Service]:
    return [service for service in services if re.fullmatch(SERVICE_PATTERN, service.name)]


def _literal(text: str) -> str:
    return text.replace("$", "$$")


def _on_one_line(fault: Fields) -> CommentedMap:
    flowing = CommentedMap(fault)
    flowing.fa.set_flow_style()
    return flowing


def _as_yaml(plan: Fields) -> str:
    yaml, stream = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(plan, stream)
    return stream.getvalue()
