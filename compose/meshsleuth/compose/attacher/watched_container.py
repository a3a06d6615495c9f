"""One container of the project, as Docker describes it."""

from meshsleuth.compose.attacher import inventory
from meshsleuth.compose.attacher.inventory import Inspection
from meshsleuth.contracts.fleet.directory import Container
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher.watched_instance import AttacherContext, WatchedInstance
from meshsleuth.sidecar.metrics.container_reader import ContainerReader


class WatchedContainer(WatchedInstance):
    def __init__(self, info: Inspection, context: AttacherContext) -> None:
        super().__init__(info["Id"], inventory.service_of(info), context)
        self.last_exit_code: int | None = None
        self.update(info)

    def update(self, info: Inspection) -> None:
        self.info = info
        if info["State"]["Restarting"]:
            self.last_exit_code = info["State"]["ExitCode"]
        self._is_ahead = False
        self._begin_run(info["State"]["Pid"])

    def found_starting(self, pid: int) -> None:
        if pid != self._pid:
            self._is_ahead = True
            self._begin_run(pid)

    def _reason_to_skip(self, assignment: Assignment) -> str | None:
        return inventory.reason_to_skip(self.info, assignment)

    def _reader(self) -> ContainerReader:
        return ContainerReader(self.id, self._pid, *inventory.disk_places(self.info))

    def _entry(self) -> Container:
        container = inventory.describe(self.info, self.skipped)
        container.last_exit_code = self.last_exit_code
        return container
