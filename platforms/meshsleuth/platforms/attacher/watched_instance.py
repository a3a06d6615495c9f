"""One container or pod: bring its sidecar in line with its state and the assignment."""

import asyncio
import logging
import socket
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from meshsleuth.common.errors import UserError
from meshsleuth.contracts.fleet.directory import Container
from meshsleuth.contracts.launching.messages import Configure, Leave, Status
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher.launcher_client import LauncherAwayError, LauncherClient
from meshsleuth.platforms.attacher.port_watch import PortWatch
from meshsleuth.platforms.attacher.sidecar_link import Reader, SidecarLink

logger = logging.getLogger(__name__)

_RETRY_S = 0.2
_RETRY_AFTER_PROBLEM_S = 10.0
_LAUNCHER_TIMEOUT_S = 10.0
"""A launcher that has crashed is restarted well within this."""
_MAX_SILENT_ENDS = 3


class AttacherContext(NamedTuple):
    launcher: LauncherClient
    tasks: asyncio.TaskGroup
    sign_off: Callable[[str], Awaitable[None]]
    on_change: Callable[[], None]


class WatchedInstance(ABC):
    def __init__(self, instance_id: str, service: str, context: AttacherContext) -> None:
        self.id = instance_id
        self.service = service
        self._context = context
        self._link: SidecarLink | None = None
        self._serving: asyncio.Task[None] | None = None
        self._last_addresses: list[str] = []
        self._pid = 0
        """A process in its network, with which its sidecar ends. Zero while it has none."""
        self._is_ahead = False
        """We have found that process before the platform has reported the start."""
        self._assignment: Assignment | None = None
        self.skipped: str | None = None
        self.has_listened = False
        self._begin_run(0)

    @abstractmethod
    def _reason_to_skip(self, assignment: Assignment) -> str | None: ...

    @abstractmethod
    def _reader(self) -> Reader: ...

    @abstractmethod
    def _entry(self) -> Container:
        """Describe it as the platform does."""

    def _begin_run(self, pid: int) -> None:
        if pid != self._pid or not pid:
            self._pid = pid
            self._ports = PortWatch(pid)
            self._try_anew()

    def _try_anew(self) -> None:
        self._problem: str | None = None
        self._retry_at, self._silent_ends = 0.0, 0
        self._launcher_missed_at: float | None = None

    def reconcile(self, assignment: Assignment) -> None:
        if assignment != self._assignment:
            self._assignment = assignment
            self.skipped = self._reason_to_skip(assignment)
            self._try_anew()
        if not self._pid:
            return
        if not (self._link and self._link.pid == self._pid):
            if time.monotonic() >= self._retry_at:
                self._find_sidecar(assignment)
        elif self.skipped:
            self._link.ask(Leave())
        elif self._status and self._status.config != assignment.config:
            self._link.ask(Configure(assignment.config))

    def _find_sidecar(self, assignment: Assignment) -> None:
        now, launcher = time.monotonic(), self._context.launcher
        self._retry_at = now + _RETRY_S
        if sock := launcher.adopt(self.id, self._pid):
            self._serve(sock)
        elif self.skipped:
            self._retry_at = float("inf")
        else:
            try:
                self._serve(launcher.launch(self.id, self._pid, self.service, assignment.config))
            except ProcessLookupError:
                pass  # We will hear of its end.
            except LauncherAwayError:
                self._launcher_missed_at = self._launcher_missed_at or now
            except (UserError, OSError) as error:
                self._fail(str(error))

    def _serve(self, sock: socket.socket) -> None:
        self.close()  # The sidecar of an earlier run ends by itself.
        self._link = SidecarLink(sock, self._pid, self._reader())
        self._launcher_missed_at = None
        self._serving = self._context.tasks.create_task(self._follow(self._link))

    async def _follow(self, link: SidecarLink) -> None:
        await link.serve(self._on_status)
        last, link.status = link.status, None
        # One that was killed could not, and its callers must stop sending our header.
        await self._context.sign_off(self.id)
        self._link = None
        if link.pid == self._pid:
            self._silent_ends = 0 if last else self._silent_ends + 1
            if last and last.failed:
                self._fail(last.problem)
            elif self._silent_ends >= _MAX_SILENT_ENDS:
                self._fail("it ends as it starts. The launcher's log may say why")
        self._context.on_change()

    def _on_status(self) -> None:
        self._problem = None
        self._context.on_change()

    def _fail(self, problem: str | None) -> None:
        if problem != self._problem:
            logger.warning("%s has no sidecar: %s", self._entry().name, problem)
        self._problem, self._retry_at = problem, time.monotonic() + _RETRY_AFTER_PROBLEM_S

    @property
    def _status(self) -> Status | None:
        """That of a sidecar which carries this run's traffic."""
        status = self._link.status if self._link and self._link.pid == self._pid else None
        return status if status and not (status.leaving or status.failed) else None

    def is_settled(self) -> bool:
        """Whether it has a sidecar with the assigned configuration, or a reason for none."""
        if not self._pid or self._problem:
            return True
        if self.skipped:
            return self._link is None
        return bool(
            self._assignment and self._status and self._status.config == self._assignment.config
        )

    def describe(self) -> Container:
        container, status = self._entry(), self._status
        if status and self._is_ahead:
            # Its first calls are under way, and their callees must know whose they are.
            container.state, container.addresses = "running", status.addresses
            container.exit_code, container.oom_killed = None, False
        # A stopped container keeps its addresses, so that a call to them still names it.
        self._last_addresses = container.addresses = container.addresses or self._last_addresses
        if container.state != "running":
            return container
        if status:
            endpoints = status.endpoints
            container.ports = sorted({endpoint.port for endpoint in endpoints})
        else:
            container.ports, endpoints = self._ports.read(container.addresses)
        self.has_listened |= bool(container.ports)
        container.endpoints = [str(endpoint) for endpoint in endpoints]
        if not self.skipped:
            container.problem = (
                status.problem if status else self._problem or self._launcher_problem()
            )
            container.held = not (status or container.problem)
        return container

    def _launcher_problem(self) -> str | None:
        missed_at = self._launcher_missed_at
        if missed_at and time.monotonic() - missed_at > _LAUNCHER_TIMEOUT_S:
            return "the launcher, which starts sidecars, has stopped. Attach again"
        return None

    def close(self) -> None:
        """The sidecar runs on, or ends with its container."""
        if self._serving:
            self._serving.cancel()
