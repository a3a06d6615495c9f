"""Wait until a stack's instances, its containers or pods, have their sidecars."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.fleet.heartbeats import INTERVAL_S, UNSEEN_SCAN_S
from meshsleuth.platforms.base import Report

if TYPE_CHECKING:
    from meshsleuth.contracts.api.services import ContainerStatus, Service

TIMEOUT_S = 90
"""Without progress."""
_POLL_S = 0.15
_EXIT_NOTICE_S = 2.0


class Coverage(ABC):
    advice: ClassVar[str]
    """For when sidecars do not come, and nothing says why."""

    def __init__(self, client: Client, report: Report) -> None:
        self.client = client
        self._report = report
        self.services: list[Service] = []
        """As of the latest `wait`."""

    @abstractmethod
    def running(self) -> dict[str, str]:
        """Return the names of the instances that run, by their ids."""

    @abstractmethod
    def raise_if_crashed(self) -> None:
        """Raise UserError if a part of ours has stopped."""

    @abstractmethod
    def restart(self, ids: Sequence[str]) -> None:
        """Return once they, or those in their place, have their sidecars."""

    @abstractmethod
    def details(self) -> dict[str, dict[str, Any]]:
        """Return each service's image, and the memory that its replicas may use together."""

    def restart_for_unseen_connections(self) -> None:
        if found := self._still(_needs_restart):
            self._report(f"Restarting {', '.join(status.name for status in found)}.")
            self.restart([status.id for status in found])
            self._still(lambda status: bool(status.unseen_connections))

    def _still(self, holds: Callable[[ContainerStatus], bool]) -> list[ContainerStatus]:
        """A sidecar lists a connection for a moment after its end, so let it look again."""
        settled = time.monotonic() + 2 * UNSEEN_SCAN_S + INTERVAL_S
        while (found := list(filter(holds, self.wait()))) and time.monotonic() < settled:
            time.sleep(INTERVAL_S / 2)
        return found

    def wait(self) -> list[ContainerStatus]:
        """Wait until each running instance has a sidecar, or a reason for none."""
        # Imported late, so that `up` does not load pydantic before it has started Compose.
        from meshsleuth.contracts.api.services import Services

        last, progressed = None, time.monotonic()
        failing_since: dict[str, float] = {}
        while True:
            listing = Services(attacher=None, items=[])
            with suppress(UserError):
                listing = self.client.get("/api/v1/services", Services, window="1s")
            statuses = {c.id: c for service in listing.items for c in service.containers}
            self.services, live = listing.items, self.running()
            for status in map(statuses.get, live):
                # A sidecar also fails if its container ends just then, which we hear later.
                if status and status.problem:
                    since = failing_since.setdefault(status.id, time.monotonic())
                    if time.monotonic() > since + _EXIT_NOTICE_S:
                        name, problem = status.name, status.problem
                        raise UserError(f"The sidecar of {name} failed: {problem}")
            waiting = [name for key, name in live.items() if not _is_ready(statuses.get(key))]
            if listing.attacher == "live" and not waiting:
                return list(statuses.values())
            if len(waiting) != last:
                last, progressed = len(waiting), time.monotonic()
                if waiting:
                    self._report(f"Sidecars: {len(live) - len(waiting)} of {len(live)} ready.")
            if listing.attacher != "live" or waiting:
                self.raise_if_crashed()
            if time.monotonic() > progressed + TIMEOUT_S:
                raise UserError(
                    f"Gave up on {', '.join(waiting) or 'the attacher'} at {self.client.place}. "
                    f"{self.advice}"
                )
            time.sleep(_POLL_S)


def _needs_restart(status: ContainerStatus) -> bool:
    """Restart an unseen connection's client where we can, since servers are often databases."""
    return any(c.direction == "outbound" or not c.in_stack for c in status.unseen_connections)


def _is_ready(status: ContainerStatus | None) -> bool:
    if status is None or status.state != "running" or status.problem:
        return False
    return bool(status.skipped) or (status.sidecar == "live" and not status.held)
