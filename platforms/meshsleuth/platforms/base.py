"""What commands and campaigns may ask of the place where a stack runs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Final

from meshsleuth.contracts.api.client import Client

if TYPE_CHECKING:
    from meshsleuth.platforms.coverage import Coverage
    from meshsleuth.platforms.findings import Finding
    from meshsleuth.platforms.flags import GivenFlags
    from meshsleuth.platforms.location import Location

MAX_LOG_BYTES: Final = 64 * 2**20
"""Of each container: the newest."""

type Report = Callable[[str], None]
type RunCommand = Callable[[Sequence[str]], str]


@dataclass(frozen=True)
class Attached:
    location: Location
    """It names the stack, even if the command did not."""
    client: Client
    is_listening: bool = True


class Platform(ABC):
    forwards_port: ClassVar[bool] = False
    """Then the address of `diagnoser()` is this process's own, and ends with it."""
    outage_fault: ClassVar[Mapping[str, str | int]]
    """The keys of a plan's fault that takes a whole service down."""

    def __init__(self, location: Location, report: Report, run: RunCommand | None) -> None:
        """Touch nothing yet. A campaign's `run` runs a command on the stack's machine."""
        self.location = location
        self._report = report
        self._run = run

    def pinned(self) -> Location:
        """Return a location that holds whatever the user's settings say later."""
        return self.location

    def announce(self) -> None:  # noqa: B027
        """Before a change, report which stack is meant, if the user's settings have chosen it."""

    @abstractmethod
    def attach(self, given: GivenFlags, *, restart: bool) -> Attached: ...

    @abstractmethod
    def detach(self, *, purge: bool) -> Location:
        """Return the stack that was meant."""

    @abstractmethod
    def examine(self, config: Path | None) -> Iterator[Finding]:
        """Check that `attach` would work, with each cause before its effects."""

    @abstractmethod
    def diagnoser(self) -> Client:
        """Raise `NotAttachedError` if the stack has none."""

    @abstractmethod
    def coverage(self, client: Client) -> AbstractContextManager[Coverage]:
        """Give the stack's instances, to list, wait for and restart."""

    @abstractmethod
    def logs(
        self, service: str | None, since: datetime, until: datetime
    ) -> Iterator[tuple[str, str]]:
        """Yield the name and the log of each running container of a service, or of all."""

    def published_url(self, service: str | None) -> str | None:
        """Say where this machine reaches the service, if that is plain."""
        return None
