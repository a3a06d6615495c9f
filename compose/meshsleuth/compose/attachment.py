"""`up`, `attach`, `detach` and `down`, as the user's machine carries them out."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec
from docker import APIClient

from meshsleuth.common.api_token import ensure_token
from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.compose_command import Compose, folder_of, has_compose_file, split_arguments
from meshsleuth.compose.control_plane import upgrade
from meshsleuth.compose.control_plane.api_port import ApiPorts
from meshsleuth.compose.control_plane.container_specs import Parts
from meshsleuth.compose.control_plane.containers import ControlPlane
from meshsleuth.compose.control_plane.otel_variables import telemetry_variables
from meshsleuth.compose.control_plane.rollout import Rollout
from meshsleuth.compose.coverage import ProjectCoverage, containers_of
from meshsleuth.compose.host import Host
from meshsleuth.compose.project import Project
from meshsleuth.compose.server_readiness import in_words, wait_for_ports
from meshsleuth.contracts.api.client import Client
from meshsleuth.platforms.assignment import assignment_for
from meshsleuth.platforms.base import Attached
from meshsleuth.platforms.config_copy import ConfigCopy
from meshsleuth.platforms.engine.client import ENGINE_ERRORS, docker_engine
from meshsleuth.platforms.engine.image import ensure_image
from meshsleuth.platforms.flags import FLAGS_FILE, Flags, GivenFlags
from meshsleuth.platforms.interrupts import deferred_interrupts, guarded_interrupts
from meshsleuth.platforms.location import Location


class Attachment:
    def __init__(self, api: APIClient, report: Callable[[str], None]) -> None:
        self._api = api
        self._report = report

    def up(
        self, files: Sequence[Path], project: str | None, given: GivenFlags, extra: Sequence[str]
    ) -> Attached:
        flags, arguments = split_arguments(extra)
        compose = Compose(files, project, flags)
        model = compose.model()
        name, services = model["name"], model.get("services") or {}
        start_stack = partial(compose.up, name, arguments)
        coverage = self._attach(name, services, compose.folder, given, start_stack)
        return self._once_listening(coverage)

    def attach(self, project: str | None, given: GivenFlags, *, restart: bool) -> Attached:
        name = project or self._only_project(self._running_projects, "runs")
        containers = containers_of(self._api, name)
        if all(container["State"] == "exited" for container in containers):
            ended = "".join(f"{c['Names'][0][1:]}: {c['Status']}. " for c in containers)
            running = ", ".join(self._running_projects()) or "none"
            raise UserError(
                f"No compose project {name!r} is running. {ended}Running projects: {running}. "
                "Name one with --project, or start yours with `meshsleuth up`."
            )
        services = {container["Labels"][names.COMPOSE_SERVICE] for container in containers}
        folder = folder_of(containers[0]["Labels"])
        coverage = self._attach(name, services, folder, given, lambda: None)
        if restart:
            coverage.restart_for_unseen_connections()
        return self._once_listening(coverage)

    def detach(self, project: str | None, *, purge: bool) -> str:
        plane = self._plane_to_remove(project, purge)
        self._remove_despite_interrupt(plane, purge)
        return plane.project.name

    def down(self, project: str | None, extra: Sequence[str], *, purge: bool) -> str:
        """The stack goes first, so that its sidecars carry and record its last calls."""
        flags, arguments = split_arguments(extra)
        plane = self._plane_to_remove(project, purge)
        name = plane.project.name
        if containers := containers_of(self._api, name):
            compose = Compose.of_running(name, containers[0]["Labels"], flags)
            if upgrade.has_sidecar_containers(plane):
                self._remove_despite_interrupt(plane, purge=False)
            # Compose cannot remove a network that the intake is on.
            plane.expose_to([])
            try:
                compose.down(arguments)
            except BaseException:
                with suppress(*ENGINE_ERRORS):
                    plane.expose_to(containers_of(self._api, name))
                self._report_leftovers(plane)
                raise
        self._remove_despite_interrupt(plane, purge)
        return name

    def _attach(
        self,
        name: str,
        services: Collection[str],
        folder: Path,
        given: GivenFlags,
        start_stack: Callable[[], None],
    ) -> ProjectCoverage:
        given.check_services(name, services)
        plane = ControlPlane(self._api, Project(name), self._report)
        flags = self._flags(plane, folder, given)
        config = ConfigCopy.of(flags.config_file(folder), services, self._report)
        ports = ApiPorts(self._api, name, flags.port)
        parts = self._parts(plane.project)
        rollout = Rollout(self._api, plane, parts, flags, ports)
        versions = {container["Labels"].get(names.IMAGE) for container in plane.containers()}
        is_first = versions != {parts.image_id}
        with self._undone_on_failure(plane, is_first=is_first), rollout.keeping_port():
            if versions - {parts.image_id}:
                self._report("Replacing another version of meshsleuth. What it recorded stays.")
                self._remove(plane)
            rollout.start_core(self._report)
            # Sidecars may be reading a copy that is already there.
            is_copied = versions and config.path and plane.read_files(config.path)
            files = {FLAGS_FILE: msgspec.json.encode(flags), **({} if is_copied else config.files)}
            plane.assign(assignment_for(flags, config), files)
            pool = ThreadPoolExecutor()
            try:
                with deferred_interrupts():
                    url = pool.submit(rollout.start_diagnosers)
                start_stack()
            finally:
                with deferred_interrupts():
                    pool.shutdown()
            coverage = ProjectCoverage(self._api, name, Client(url.result()), self._report)
            plane.expose_to(coverage.containers())
            coverage.wait()
        return coverage

    @contextmanager
    def _undone_on_failure(self, plane: ControlPlane, *, is_first: bool) -> Iterator[None]:
        """If a first attachment goes wrong, Ctrl-C included, leave the stack as it was."""
        with guarded_interrupts() as interrupts:
            try:
                yield
            except BaseException:
                interrupts.begin_cleanup()
                try:
                    if is_first:
                        self._report("Taking meshsleuth out again.")
                        with suppress(*ENGINE_ERRORS):
                            self._remove(plane)
                finally:
                    self._report_leftovers(plane)
                raise

    def _once_listening(self, coverage: ProjectCoverage) -> Attached:
        """The attachment is complete by now, so a Ctrl-C only ends the wait."""
        if closed := wait_for_ports(self._api, coverage, self._report):
            self._report(f"Not listening yet: {in_words(closed)}.")
        return Attached(Location(project=coverage.plane.project.name), coverage.client, not closed)

    def _flags(self, plane: ControlPlane, folder: Path, given: GivenFlags) -> Flags:
        if upgrade.has_sidecar_containers(plane):
            earlier = upgrade.flags_of_containers(self._api, plane, folder)
        else:
            earlier = plane.stored_flags()
        return given.in_force(earlier, self._report)

    def _parts(self, project: Project) -> Parts:
        host = Host.of(self._api)
        image = ensure_image(self._api, self._report)
        environment = {"MESHSLEUTH_TOKEN": ensure_token(), **telemetry_variables(os.environ)}
        return Parts(project, host, image, self._api.inspect_image(image)["Id"], environment)

    def _plane_to_remove(self, project: str | None, purge: bool) -> ControlPlane:
        name = project or self._only_project(self._attached_projects, "is attached")
        plane = ControlPlane(self._api, Project(name), self._report)
        if not (purge or plane.exists() or containers_of(self._api, name)):
            attached = ", ".join(self._attached_projects()) or "none"
            raise UserError(f"There is no project {name!r}. meshsleuth is attached to: {attached}.")
        return plane

    def _remove_despite_interrupt(self, plane: ControlPlane, purge: bool) -> None:
        with guarded_interrupts() as interrupts:
            interrupts.begin_cleanup()
            try:
                self._remove(plane, purge=purge)
            except BaseException:
                self._report_leftovers(plane)
                raise

    def _remove(self, plane: ControlPlane, *, purge: bool = False) -> None:
        if upgrade.has_sidecar_containers(plane):
            upgrade.remove_sidecar_containers(self._api, plane)
        plane.remove(purge=purge)

    def _report_leftovers(self, plane: ControlPlane) -> None:
        with suppress(*ENGINE_ERRORS):
            if plane.exists():
                roles = sorted({c["Labels"][names.ROLE] for c in plane.containers()})
                name = plane.project.name
                self._report(
                    f"Still attached to {name}: our {', '.join(roles) or 'shared volume'}. "
                    f"To remove that, run `meshsleuth detach --project {name}`."
                )

    def _running_projects(self) -> list[str]:
        wanted = [names.COMPOSE_PROJECT, names.COMPOSE_CONFIG_HASH]
        containers = self._api.containers(filters={"label": wanted})
        return sorted({container["Labels"][names.COMPOSE_PROJECT] for container in containers})

    def _attached_projects(self) -> list[str]:
        containers = self._api.containers(all=True, filters={"label": names.PROJECT})
        return sorted({container["Labels"][names.PROJECT] for container in containers})

    def _only_project(self, candidates: Callable[[], list[str]], verb: str) -> str:
        """Return the project of this folder's compose file, or else the only one there is."""
        if has_compose_file(Path.cwd()):
            return str(Compose((), None).model()["name"])
        projects = candidates()
        if len(projects) == 1:
            return projects[0]
        if projects:
            raise UserError(f"Name the project with --project: {', '.join(projects)}.")
        raise UserError(f"No compose project {verb}. Start yours with `meshsleuth up`.")


@contextmanager
def open_attachment(report: Callable[[str], None]) -> Iterator[Attachment]:
    with docker_engine() as api:
        yield Attachment(api, report)
