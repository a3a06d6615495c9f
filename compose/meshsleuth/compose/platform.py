"""A compose project, as a platform.

Docker's SDK is imported late, since most commands want only the diagnoser's address.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from meshsleuth.compose.docker_command import DockerCommand
from meshsleuth.compose.project import Project
from meshsleuth.contracts.api.client import Client
from meshsleuth.platforms.base import Attached, Platform
from meshsleuth.platforms.location import Location

if TYPE_CHECKING:
    from meshsleuth.platforms.coverage import Coverage
    from meshsleuth.platforms.findings import Finding
    from meshsleuth.platforms.flags import GivenFlags


class ComposePlatform(Platform):
    outage_fault = {"injector": "docker", "kind": "stop"}

    def attach(self, given: GivenFlags, *, restart: bool) -> Attached:
        from meshsleuth.compose.attachment import open_attachment

        given.refuse(
            "redis", "pull_secret", reason="is for Kubernetes. Add --namespace, or drop it"
        )
        with open_attachment(self._report) as attachment:
            return attachment.attach(self.location.project, given, restart=restart)

    def detach(self, *, purge: bool) -> Location:
        from meshsleuth.compose.attachment import open_attachment

        with open_attachment(self._report) as attachment:
            return Location(project=attachment.detach(self.location.project, purge=purge))

    def examine(self, config: Path | None) -> Iterator[Finding]:
        from meshsleuth.compose.doctor.checks import examine

        return examine(self.location.project, config, self._report)

    def diagnoser(self) -> Client:
        assert self.location.project
        return Client(Project(self.location.project).diagnoser_url())

    @contextmanager
    def coverage(self, client: Client) -> Iterator[Coverage]:
        from meshsleuth.compose.coverage import ProjectCoverage, project_behind
        from meshsleuth.platforms.engine.client import docker_engine

        with docker_engine() as api:
            yield ProjectCoverage(api, project_behind(api, client), client, self._report)

    def logs(
        self, service: str | None, since: datetime, until: datetime
    ) -> Iterator[tuple[str, str]]:
        return self._command().logs(service, since, until)

    def published_url(self, service: str | None) -> str | None:
        return self._command().published_url(service)

    def _command(self) -> DockerCommand:
        assert self._run
        return DockerCommand(self._run, self.location.project, self.location.url)
