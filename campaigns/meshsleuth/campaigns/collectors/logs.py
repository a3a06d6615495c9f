"""The containers' logs."""

from collections.abc import Iterator

from pydantic import Field

from meshsleuth.campaigns.collectors.base import Collected, Collection, Collector
from meshsleuth.common.errors import UserError
from meshsleuth.common.yaml_models import Section


class LogSettings(Section):
    services: list[str] = Field([], description="By default, all of the stack's.")


class ContainerLogs(Collector):
    """What each container logged during the run."""

    Settings = LogSettings
    settings: LogSettings

    def collect(self, collection: Collection) -> Iterator[Collected]:
        platform = collection.stack.platform()
        for service in self.settings.services or [""]:
            is_running = False
            for name, log in platform.logs(service or None, collection.start, collection.end):
                is_running = True
                yield Collected(f"{name}.log", log, log.count("\n"))
            if not is_running:
                raise UserError(f"No container of {service or 'the stack'} is running.")
