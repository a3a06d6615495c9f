"""Find a project's containers with the `docker` command, which a campaign may run over SSH."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as labels
from meshsleuth.platforms.base import MAX_LOG_BYTES, RunCommand

_PUBLISHED = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1):(\d+)->\d+/tcp")
_LOG_SCRIPT = f'docker logs --timestamps "$@" 2>&1 | tail -c {MAX_LOG_BYTES}'


class DockerCommand:
    def __init__(self, run: RunCommand, project: str | None, diagnoser_url: str | None) -> None:
        self._run = run
        self._project = project
        self._diagnoser_url = diagnoser_url

    def docker(self, *arguments: str) -> str:
        return self._run(["docker", *arguments])

    def names(self, *filters: str, stopped_too: bool = False) -> list[str]:
        flags = [*(f"--filter={one}" for one in filters), *(["--all"] if stopped_too else [])]
        return sorted(self.docker("ps", "--format={{.Names}}", *flags).split())

    def of_project(self, *filters: str) -> list[str]:
        return self.names(f"label={labels.COMPOSE_PROJECT}={self.project()}", *filters)

    def project(self) -> str:
        """Never all projects: with none named, it is the one that the diagnoser watches."""
        if self._project:
            return self._project
        if url := self._diagnoser_url:
            serves = f"--filter=label={labels.URL}={url.replace('localhost', '127.0.0.1')}"
            if found := self.docker("ps", serves, f'--format={{{{.Label "{labels.PROJECT}"}}}}'):
                return found.split()[0]
        raise UserError("Which compose project? Pass --project, or give the stack a 'project'.")

    def logs(
        self, service: str | None, since: datetime, until: datetime
    ) -> Iterator[tuple[str, str]]:
        period = [f"--since={since.timestamp():.6f}", f"--until={until.timestamp():.6f}"]
        for name in self.of_project(_of_service(service)):
            yield name, self._run(["sh", "-c", _LOG_SCRIPT, "sh", *period, name])

    def published_url(self, service: str | None) -> str | None:
        with suppress(UserError):
            filters = (f"label={labels.COMPOSE_PROJECT}={self.project()}", _of_service(service))
            listed = self.docker("ps", "--format={{.Ports}}", *(f"--filter={f}" for f in filters))
            if len(ports := set(_PUBLISHED.findall(listed))) == 1:
                return f"http://127.0.0.1:{ports.pop()}"
        return None


def _of_service(service: str | None) -> str:
    return f"label={labels.COMPOSE_SERVICE}" + (f"={service}" if service else "")
