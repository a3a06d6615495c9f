"""The checks of one compose project, and of its `meshsleuth.yaml`. They change nothing."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from docker import APIClient
from docker.errors import NotFound

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.attacher.inventory import reason_to_skip
from meshsleuth.compose.compose_command import Compose, folder_of, has_compose_file
from meshsleuth.compose.control_plane.containers import ControlPlane
from meshsleuth.compose.coverage import containers_of
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.findings import Verdict, judge_coverage
from meshsleuth.platforms.flags import Flags


@dataclass(frozen=True)
class Stack:
    name: str = ""
    """Empty if no project was named, and this folder has none."""
    folder: Path = Path()
    services: Collection[str] = ()
    flags: Flags = field(default_factory=Flags)
    """Those that an earlier `attach` has left in force."""
    running: Mapping[str, str | None] = field(default_factory=dict)
    """By each container's name, why it could have no sidecar."""

    @classmethod
    def find(cls, api: APIClient, project: str | None) -> Self:
        containers = containers_of(api, project) if project else []
        if containers:
            name, labels = str(project), [container["Labels"] for container in containers]
            services = {one[names.COMPOSE_SERVICE] for one in labels}
            folder = folder_of(labels[0])
        elif has_compose_file(Path.cwd()):
            compose = Compose((), project)
            model = compose.model()
            name, services, folder = model["name"], set(model.get("services") or ()), compose.folder
        elif project:
            raise UserError(
                f"--project: there is no compose project {project!r}. `docker compose ls` lists "
                "them. For one that has not started, run this in its folder."
            )
        else:
            return cls()
        plane = ControlPlane(api, names.Project(name), lambda _: None)
        return cls(name, folder, services, plane.stored_flags(), _obstacles(api, name))


def _obstacles(api: APIClient, project: str) -> dict[str, str | None]:
    found = {}
    for container in containers_of(api, project):
        try:
            info = api.inspect_container(container["Id"])
        except NotFound:
            continue
        if info["State"]["Running"]:
            found[info["Name"].lstrip("/")] = reason_to_skip(info, Assignment(""))
    return found


def judge_project(api: APIClient, stack: Stack) -> Verdict:
    for part in ControlPlane(api, names.Project(stack.name), lambda _: None).containers():
        if part["State"] != "running":
            return "failed", (
                f"Our {part['Labels'][names.ROLE]} in {stack.name} has stopped: {part['Status']}. "
                f"Run `meshsleuth attach --project {stack.name}`."
            )
    if not stack.running:
        return "ok", f"{stack.name} does not run yet."
    return judge_coverage(stack.name, "containers", stack.running)
