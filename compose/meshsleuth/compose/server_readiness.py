"""Wait for a stack's servers to listen, so that the first traffic does not fail.

Only a published port is waited for. One that is merely exposed may never open: a worker often
runs the image of a server.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from docker import APIClient
from docker.errors import NotFound

from meshsleuth.compose.control_plane.containers import Listed
from meshsleuth.compose.coverage import ProjectCoverage

BOOT_S = 30
"""How long after its start a container is still taken to be starting."""
_POLL_S = 0.25
_NOTICE_S = 1.0


@dataclass(frozen=True)
class ClosedPorts:
    container: str
    ports: list[int]
    published: bool

    @classmethod
    def of(cls, container: Listed, listening: Collection[int]) -> Self | None:
        """One open port is enough, since a second is often a debugger's, or TLS that is off."""
        declared = [port for port in container["Ports"] or () if port["Type"] == "tcp"]
        published = [port for port in declared if port.get("PublicPort")]
        expected = {port["PrivatePort"] for port in published or declared}
        if not expected or expected.intersection(listening):
            return None
        return cls(container["Names"][0][1:], sorted(expected), bool(published))


def wait_for_ports(
    api: APIClient, coverage: ProjectCoverage, report: Callable[[str], None]
) -> list[ClosedPorts]:
    """Return those that are still closed."""
    started, announced = time.monotonic(), False
    worth_naming: set[str] = set()
    while True:
        closed = list(_closed_ports(api, coverage))
        awaited = [ports for ports, is_starting in closed if is_starting and ports.published]
        worth_naming |= {p.container for p, is_starting in closed if is_starting or p.published}
        waited_s = time.monotonic() - started
        if not awaited or waited_s > BOOT_S:
            return [ports for ports, _ in closed if ports.container in worth_naming]
        if waited_s > _NOTICE_S and not announced:
            announced = True
            report(f"Waiting up to {BOOT_S} s for {in_words(awaited)} to listen.")
        time.sleep(_POLL_S)


def in_words(closed: Iterable[ClosedPorts]) -> str:
    return ", ".join(
        f"{one.container} (port {' or '.join(map(str, one.ports[:3]))})" for one in closed
    )


def _closed_ports(api: APIClient, coverage: ProjectCoverage) -> Iterator[tuple[ClosedPorts, bool]]:
    """Yield each with whether its container is still starting. One that crashed is not."""
    listening = {status.id: status.ports for status in coverage.wait()}
    for container in coverage.containers():
        if container["State"] != "running":
            continue
        if closed := ClosedPorts.of(container, listening.get(container["Id"], ())):
            with suppress(NotFound):
                info = api.inspect_container(container["Id"])
                age_s = time.time() - datetime.fromisoformat(info["State"]["StartedAt"]).timestamp()
                yield closed, age_s < BOOT_S and not info["RestartCount"]
