"""The containers' logs."""

from collections.abc import Iterator

from pydantic import Field

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector
from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Section
from meshsleuth.compose.project import COMPOSE_SERVICE
from meshsleuth.injectors.containers import Containers

MAX_BYTES = 64 * 2**20
"""Of each container: the newest."""
_SCRIPT = f'docker logs --timestamps "$@" 2>&1 | tail -c {MAX_BYTES}'


class LogSettings(Section):
    services: list[str] = Field([], description="By default, all of the project's.")


class ContainerLogs(Collector):
    """What each container logged during the run."""

    Settings = LogSettings
    settings: LogSettings

    def collect(self, collection: Collection) -> Iterator[Collected]:
        containers = Containers(collection.stack)
        since, until = collection.start.timestamp(), collection.end.timestamp()
        for service in self.settings.services or [""]:
            label = f"label={COMPOSE_SERVICE}" + (f"={service}" if service else "")
            if not (names := containers.of_project(label)):
                raise UserError(f"No container of {service or 'the project'} is running.")
            for name in names:
                arguments = [f"--since={since:.6f}", f"--until={until:.6f}", name]
                log = collection.stack.connector.run(["sh", "-c", _SCRIPT, "sh", *arguments])
                yield Collected(f"{name}.log", log, log.count("\n"))
