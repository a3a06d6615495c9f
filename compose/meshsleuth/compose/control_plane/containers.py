"""Our containers of one project: find them, talk to the attacher, and remove them."""

import tarfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import PurePosixPath
from typing import Any

import msgspec
from docker import APIClient
from docker.errors import NotFound

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.project import Project
from meshsleuth.contracts.fleet.decoding import readable
from meshsleuth.platforms.assignment import ASSIGNMENT_FILE, Assignment, Confirmation
from meshsleuth.platforms.engine.client import ENGINE_ERRORS
from meshsleuth.platforms.engine.image import archive
from meshsleuth.platforms.flags import FLAGS_FILE, Flags
from meshsleuth.platforms.paths import RUN_FOLDER
from meshsleuth.platforms.roles import LAUNCHER_STOP_TIMEOUT_S

type Listed = dict[str, Any]
"""A container, as the engine lists it."""

INTAKE_NAME = "meshsleuth"
_STOP_TIMEOUT_S = 15
_DRAIN_NOTICE_S = 3
_SIGNAL_AGAIN_S = 0.5
_CONFIRMATION_TIMEOUT_S = 180
_POLL_S = 0.1
# The attacher first, or it would ask for new sidecars. Redis last, to take their last records.
_STOP_ORDER = (
    ("attacher",),
    ("launcher",),
    ("intake", "worker", "diagnoser", "reservation"),
    ("redis",),
)


class ControlPlane:
    def __init__(self, api: APIClient, project: Project, report: Callable[[str], None]) -> None:
        self._api = api
        self.project = project
        self._report = report
        self._reservation: str | None = None

    def containers(self, role: str | None = None) -> list[Listed]:
        labels = self.project.labels(role) if role else {names.PROJECT: self.project.name}
        wanted = [f"{name}={value}" for name, value in labels.items()]
        found = self._api.containers(all=True, filters={"label": wanted})
        return [container for container in found if container["Id"] != self._reservation]

    @contextmanager
    def reserving(self, url: str, image_id: str) -> Iterator[None]:
        """Keep other projects off the API's port, with a container that never runs.

        Every version leaves a port alone while any container's label names it. If we are killed,
        the next `attach` or `detach` removes this container like any that has stopped.
        """
        labels = self.project.labels("reservation") | {names.URL: url, names.IMAGE: image_id}
        created = self._api.create_container(image_id, labels=labels, command=["true"])
        self._reservation = created["Id"]
        try:
            yield
        finally:
            with suppress(NotFound):
                self._api.remove_container(created["Id"], force=True)

    def exists(self) -> bool:
        """The shared volume is the first thing that we make, and the last that we remove."""
        try:
            self._api.inspect_volume(self.project.own_name("run"))
        except NotFound:
            return bool(self.containers())
        return True

    def assign(self, assignment: Assignment, files: Mapping[str, bytes]) -> None:
        """Put `files` into the shared volume, and return once the attacher has confirmed."""
        # The assignment last, since the attacher acts on it at once.
        self._write_files({**files, ASSIGNMENT_FILE: msgspec.json.encode(assignment)})
        attacher = self.project.own_name("attacher")
        give_up = time.monotonic() + _CONFIRMATION_TIMEOUT_S
        while time.monotonic() < give_up:
            self.raise_if_crashed()
            lines = self._api.logs(attacher, stderr=False, tail=100).splitlines()
            if Confirmation(assignment.revision) in readable(lines, Confirmation):
                return
            time.sleep(_POLL_S)
        raise UserError(
            f"The attacher did not confirm in {_CONFIRMATION_TIMEOUT_S} s. "
            f"It says:\n{self._end_of_log(attacher)}"
        )

    def read_files(self, path: str) -> dict[str, bytes]:
        """Read a file of the shared volume, or a folder's files. Our containers need not run."""
        for container in self.containers("redis") or self.containers()[:1]:
            with suppress(NotFound):
                chunks, _ = self._api.get_archive(container["Id"], path)
                with tarfile.open(fileobj=BytesIO(b"".join(chunks))) as tar:
                    files = {entry.name: tar.extractfile(entry) for entry in tar if entry.isfile()}
                    return {PurePosixPath(name).name: f.read() for name, f in files.items() if f}
        return {}

    def stored_flags(self) -> Flags:
        """Return those that an earlier `attach` has left in force."""
        return next(iter(readable(self.read_files(FLAGS_FILE).values(), Flags)), Flags())

    def expose_to(self, containers: Sequence[Listed]) -> None:
        """Put the intake, if there is one, on the networks of these containers and no others."""
        wanted = {name for c in containers for name in c["NetworkSettings"]["Networks"]}
        wanted -= {"bridge", "host", "none"}
        for intake in self.containers("intake"):
            joined = set(intake["NetworkSettings"]["Networks"]) - {self.project.own_name("intake")}
            for network in sorted(wanted - joined):
                self._api.connect_container_to_network(intake["Id"], network, aliases=[INTAKE_NAME])
            for network in sorted(joined - wanted):
                self._api.disconnect_container_from_network(intake["Id"], network)

    def raise_if_crashed(self) -> None:
        for container in self.containers():
            if container["State"] != "running":
                raise UserError(
                    f"Our {container['Labels'][names.ROLE]} stopped: {container['Status']}. "
                    f"It says:\n{self._end_of_log(container['Id'])}"
                )

    def remove(self, *, purge: bool = False) -> None:
        """Remove all but the recorded data."""
        self.remove_in_order(self.containers())
        for network in ("api", "intake"):
            self.remove_network(network)
        for volume in ("run", "data") if purge else ("run",):
            with suppress(NotFound):
                self._api.remove_volume(self.project.own_name(volume))

    def remove_network(self, part: str) -> None:
        with suppress(NotFound):
            self._api.remove_network(self.project.own_name(part))

    def remove_in_order(self, containers: Sequence[Listed]) -> None:
        for roles in _STOP_ORDER:
            group = [c for c in containers if c["Labels"][names.ROLE] in roles]
            if group and roles == ("launcher",):
                self._drain(group[0])
            remove_containers(self._api, group)

    def _write_files(self, files: Mapping[str, bytes]) -> None:
        inside = {path.removeprefix(f"{RUN_FOLDER}/"): files[path] for path in files}
        self._api.put_archive(self.project.own_name("redis"), RUN_FOLDER, archive(inside))

    def _drain(self, launcher: Listed) -> None:
        timeout_s = LAUNCHER_STOP_TIMEOUT_S
        line = f"Waiting up to {timeout_s} s for requests that are under way to finish."
        notice = threading.Timer(_DRAIN_NOTICE_S, self._report, [line])
        notice.start()
        try:
            with suppress(NotFound):
                _stop(self._api, launcher, timeout_s)
        finally:
            notice.cancel()

    def _end_of_log(self, container: str) -> str:
        lines = self._api.logs(container, stdout=False, tail=15).decode(errors="replace")
        # One that keeps restarting says the same each time.
        return "\n".join(dict.fromkeys(lines.splitlines()))


def remove_containers(api: APIClient, containers: Iterable[Listed]) -> None:
    """Stop them gracefully, all at once."""

    def remove(container: Listed) -> None:
        with suppress(NotFound):
            _stop(api, container, _STOP_TIMEOUT_S)
            api.remove_container(container["Id"], force=True)

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(remove, containers))


def _stop(api: APIClient, container: Listed, timeout_s: int) -> None:
    """Repeat the SIGTERM: the kernel drops it if the container's PID 1 has no handler yet."""
    # The attacher is not PID 1, and a second signal would cut its sign-off short.
    if container["Labels"][names.ROLE] == "attacher":
        api.stop(container["Id"], timeout=timeout_s)
        return
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(_SIGNAL_AGAIN_S):
            with suppress(*ENGINE_ERRORS):  # It may have ended just now.
                api.kill(container["Id"], "SIGTERM")

    threading.Thread(target=repeat, daemon=True).start()
    try:
        api.stop(container["Id"], timeout=timeout_s)
    finally:
        stopped.set()
