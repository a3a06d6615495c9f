"""Wait until an attached project's containers have their sidecars."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from docker import APIClient

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.containers import ControlPlane
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.fleet.heartbeats import INTERVAL_S, UNSEEN_SCAN_S

if TYPE_CHECKING:
    from meshsleuth.contracts.api.services import ContainerStatus

TIMEOUT_S = 90
"""Without progress."""
_POLL_S = 0.15
_EXIT_NOTICE_S = 2.0


def containers_of(api: APIClient, project: str) -> list[dict[str, Any]]:
    wanted = [f"{names.COMPOSE_PROJECT}={project}", names.COMPOSE_CONFIG_HASH]
    return list(api.containers(all=True, filters={"label": wanted}))


class Coverage:
    def __init__(
        self, api: APIClient, project: str, client: Client, report: Callable[[str], None]
    ) -> None:
        self._api = api
        self._project = project
        self.client = client
        self._report = report
        self.plane = ControlPlane(api, names.Project(project), report)

    def containers(self) -> list[dict[str, Any]]:
        return containers_of(self._api, self._project)

    def in_need_of_restart(self) -> list[ContainerStatus]:
        """A new sidecar also lists requests that were only under way, so let it look again."""
        settled = time.monotonic() + 2 * UNSEEN_SCAN_S + INTERVAL_S
        while (found := list(filter(_needs_restart, self.wait()))) and time.monotonic() < settled:
            time.sleep(INTERVAL_S / 2)
        return found

    def restart(self, ids: Sequence[str]) -> None:
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(self._api.restart, ids))
        self.wait()

    def wait(self) -> list[ContainerStatus]:
        """Wait until each running container has a sidecar, or a reason for none."""
        # Imported late, so that `up` does not load pydantic before it has started Compose.
        from meshsleuth.contracts.api.services import Services

        last, progressed = None, time.monotonic()
        failing_since: dict[str, float] = {}
        while True:
            listing = Services(attacher=None, items=[])
            with suppress(UserError):
                listing = self.client.get("/api/v1/services", Services, window="1s")
            statuses = {c.id: c for service in listing.items for c in service.containers}
            live = [c for c in self.containers() if c["State"] in ("running", "paused")]
            for status in (statuses.get(container["Id"]) for container in live):
                # A sidecar also fails if its container ends just then, which Docker says later.
                if status and status.problem:
                    since = failing_since.setdefault(status.id, time.monotonic())
                    if time.monotonic() > since + _EXIT_NOTICE_S:
                        name, problem = status.name, status.problem
                        raise UserError(f"The sidecar of {name} failed: {problem}")
            waiting = [c["Names"][0][1:] for c in live if not _is_ready(statuses.get(c["Id"]))]
            if listing.attacher == "live" and not waiting:
                return list(statuses.values())
            if len(waiting) != last:
                last, progressed = len(waiting), time.monotonic()
                if waiting:
                    self._report(f"Sidecars: {len(live) - len(waiting)} of {len(live)} ready.")
            if listing.attacher != "live" or waiting:
                self.plane.raise_if_crashed()
            if time.monotonic() > progressed + TIMEOUT_S:
                raise UserError(
                    f"Gave up on {', '.join(waiting) or 'the attacher'} at {self.client.url}. "
                    "The engine must publish ports on this machine. Try `meshsleuth doctor`."
                )
            time.sleep(_POLL_S)


def _needs_restart(status: ContainerStatus) -> bool:
    """Restart an unseen connection's client where we can, since servers are often databases."""
    return any(c.direction == "outbound" or not c.in_stack for c in status.unseen_connections)


def _is_ready(status: ContainerStatus | None) -> bool:
    if status is None or status.state != "running" or status.problem:
        return False
    return bool(status.skipped) or (status.sidecar == "live" and not status.held)
