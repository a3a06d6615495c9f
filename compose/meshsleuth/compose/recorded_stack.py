"""What `record` needs of a compose stack: a restart before each run, and what ran."""

import time
from collections import defaultdict
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from docker import APIClient

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.sidecar_readiness import TIMEOUT_S, Coverage
from meshsleuth.contracts.api.client import Client

_SETTLED_S = 5


class RecordedStack:
    def __init__(self, api: APIClient, client: Client) -> None:
        self._api = api
        self._coverage = Coverage(api, _project_behind(api, client), client, lambda _: None)

    def restart(self) -> None:
        """Return once it listens again."""
        running = [c for c in self._coverage.containers() if c["State"] == "running"]
        before = self._settled_ports
        self._coverage.restart([container["Id"] for container in running])
        give_up = time.monotonic() + TIMEOUT_S
        while True:
            statuses = self._coverage.wait()
            late = [s.name for s in statuses if s.listening_ports < before.get(s.name, 0)]
            if not late:
                return
            if time.monotonic() > give_up:
                raise UserError(f"{', '.join(late)} does not listen again. Check its log.")
            time.sleep(0.25)

    @cached_property
    def _settled_ports(self) -> dict[str, int]:
        """Right after `up`, services are still opening the ports that a restart must bring back."""
        counts: dict[str, int] = {}
        changed = started = time.monotonic()
        while time.monotonic() < min(changed + _SETTLED_S, started + TIMEOUT_S):
            latest = {s.name: s.listening_ports for s in self._coverage.wait()}
            if latest != counts:
                counts, changed = latest, time.monotonic()
            time.sleep(0.25)
        return counts

    def details(self) -> dict[str, dict[str, Any]]:
        """Return each service's image, and the memory that its replicas may use together."""
        found: dict[str, dict[str, Any]] = defaultdict(dict)
        machine = self._api.info()["MemTotal"]
        for container in self._coverage.containers():
            service = found[container["Labels"][names.COMPOSE_SERVICE]]
            limit = self._api.inspect_container(container["Id"])["HostConfig"]["Memory"] or machine
            service["memory_limit_bytes"] = min(
                machine, service.get("memory_limit_bytes", 0) + limit
            )
            service["image"] = container["ImageID"]
        return found


def _project_behind(api: APIClient, client: Client) -> str:
    for container in api.containers(filters={"label": names.URL}):
        if urlsplit(container["Labels"][names.URL]).port == urlsplit(client.url).port:
            return str(container["Labels"][names.PROJECT])
    raise UserError(f"The stack behind {client.url} is on another engine. Check DOCKER_HOST.")
