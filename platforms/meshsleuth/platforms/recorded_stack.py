"""What `record` needs of a stack: a restart before each run, and what ran."""

import time
from functools import cached_property
from typing import Any

from meshsleuth.common.errors import UserError
from meshsleuth.platforms.coverage import TIMEOUT_S, Coverage

_SETTLED_S = 5
_POLL_S = 0.25


class RecordedStack:
    def __init__(self, coverage: Coverage) -> None:
        self._coverage = coverage

    def restart(self) -> None:
        """Return once it listens again."""
        before = self._settled_ports
        self._coverage.restart(list(self._coverage.running()))
        give_up = time.monotonic() + TIMEOUT_S
        while True:
            late = [name for name, count in self._ports().items() if count < before.get(name, 0)]
            if not late:
                return
            if time.monotonic() > give_up:
                raise UserError(f"{', '.join(late)} does not listen again. Check its log.")
            time.sleep(_POLL_S)

    @cached_property
    def _settled_ports(self) -> dict[str, int]:
        """Right after `up`, services are still opening the ports that a restart must bring back."""
        counts: dict[str, int] = {}
        changed = started = time.monotonic()
        while time.monotonic() < min(changed + _SETTLED_S, started + TIMEOUT_S):
            if (latest := self._ports()) != counts:
                counts, changed = latest, time.monotonic()
            time.sleep(_POLL_S)
        return counts

    def _ports(self) -> dict[str, int]:
        """By service, since a pod comes back under another name."""
        self._coverage.wait()
        return {
            service.name: sum(container.listening_ports for container in service.containers)
            for service in self._coverage.services
        }

    def details(self) -> dict[str, dict[str, Any]]:
        return self._coverage.details()
