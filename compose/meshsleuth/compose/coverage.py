"""A compose project's containers: which of them run, and how they are restarted."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.containers import ControlPlane, Listed
from meshsleuth.contracts.api.client import Client
from meshsleuth.platforms.base import Report
from meshsleuth.platforms.coverage import Coverage


def containers_of(api: APIClient, project: str) -> list[Listed]:
    wanted = [f"{names.COMPOSE_PROJECT}={project}", names.COMPOSE_CONFIG_HASH]
    return list(api.containers(all=True, filters={"label": wanted}))


def project_behind(api: APIClient, client: Client) -> str:
    for container in api.containers(filters={"label": names.URL}):
        if urlsplit(container["Labels"][names.URL]).port == urlsplit(client.url).port:
            return str(container["Labels"][names.PROJECT])
    raise UserError(
        f"The stack behind {client.url} is on another engine. "
        "Check DOCKER_HOST, or pass --namespace if it is in a cluster."
    )


class ProjectCoverage(Coverage):
    advice = "The engine must publish ports on this machine. Try `meshsleuth doctor`."

    def __init__(self, api: APIClient, project: str, client: Client, report: Report) -> None:
        super().__init__(client, report)
        self._api = api
        self.plane = ControlPlane(api, names.Project(project), report)

    def containers(self) -> list[Listed]:
        return containers_of(self._api, self.plane.project.name)

    def running(self) -> dict[str, str]:
        live = (c for c in self.containers() if c["State"] in ("running", "paused"))
        return {container["Id"]: container["Names"][0][1:] for container in live}

    def raise_if_crashed(self) -> None:
        self.plane.raise_if_crashed()

    def restart(self, ids: Sequence[str]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self._api.restart, ids))
        self.wait()

    def details(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        machine = self._api.info()["MemTotal"]
        for container in self.containers():
            service = found[container["Labels"][names.COMPOSE_SERVICE]]
            limit = self._api.inspect_container(container["Id"])["HostConfig"]["Memory"] or machine
            service["memory_limit_bytes"] = min(
                machine, service.get("memory_limit_bytes", 0) + limit
            )
            service["image"] = container["ImageID"]
        return found
