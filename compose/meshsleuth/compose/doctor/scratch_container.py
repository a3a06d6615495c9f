"""Start the roles with the settings that `attach` gives them, around a container of our own.

That container is our Redis. So one trial shows that a network can be entered, and that Unix
sockets can be shared through a volume.
"""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace

from docker import APIClient
from docker.errors import APIError, NotFound

from meshsleuth.common.errors import UserError
from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.container_specs import Part, Parts
from meshsleuth.compose.host import Host
from meshsleuth.platforms.findings import Verdict
from meshsleuth.platforms.interrupts import deferred_interrupts
from meshsleuth.platforms.roles import KERNEL_TEST_COMMAND

_TIMEOUT_S = 120


class Trial:
    def __init__(self, api: APIClient, parts: Parts) -> None:
        self._api = api
        self._parts = parts
        self._containers: list[str] = []

    def try_rules(self) -> Verdict:
        self_test = replace(self._parts.launcher(), name="rules", command=KERNEL_TEST_COMMAND)
        return _verdict(self._output_of(self._start(self_test)), "Traffic can be redirected.")

    def try_sidecar(self, others: Sequence[str]) -> Verdict:
        """Of the `others`, which are the user's containers, only the namespaces are opened."""
        servers = {
            part.role: self._start(part) for part in (self._parts.redis(), self._parts.launcher())
        }
        command = ["python3", "-m", "meshsleuth.compose.attacher.self_test", servers["redis"]]
        attacher = self._start(replace(self._parts.attacher(), command=[*command, *others]))
        try:
            warnings = self._output_of(attacher)
        except UserError:
            for role, container in servers.items():
                if not self._api.inspect_container(container)["State"]["Running"]:
                    raise UserError(f"Our {role} stopped: {self._last_line(container)}") from None
            raise
        return _verdict(warnings, "A sidecar entered a container's network, and reached Redis.")

    def remove(self) -> None:
        def remove_container(name: str) -> None:
            with suppress(NotFound):
                self._api.remove_container(name, force=True)

        with ThreadPoolExecutor() as pool:
            list(pool.map(remove_container, self._containers))
        for volume in ("run", "data"):
            with suppress(NotFound):
                self._api.remove_volume(self._parts.project.own_name(volume))

    def _start(self, part: Part) -> str:
        """It gets no label of ours, so that no other command takes it for an attached project."""
        name = self._parts.project.own_name(part.name)
        self._containers.append(name)
        try:
            with deferred_interrupts():
                self._api.start(self._parts.create(self._api, part, labels={}))
        except APIError as error:
            raise UserError(
                f"The engine refuses to start our {part.role}: {error.explanation}. "
                f"That container needs {_needs(part, self._parts.host)}."
            ) from None
        return name

    def _output_of(self, container: str) -> list[str]:
        if self._api.wait(container, timeout=_TIMEOUT_S)["StatusCode"]:
            raise UserError(self._last_line(container))
        return self._api.logs(container, stderr=False).decode(errors="replace").splitlines()

    def _last_line(self, container: str) -> str:
        return self._api.logs(container, tail=1).decode(errors="replace").strip() or "no message"


@contextmanager
def trial(api: APIClient, host: Host, image: str) -> Iterator[Trial]:
    project = names.Project(f"doctor-{secrets.token_hex(4)}")
    one = Trial(api, Parts(project, host, image, api.inspect_image(image)["Id"], {}))
    try:
        yield one
    finally:
        one.remove()


def _verdict(warnings: Sequence[str], success: str) -> Verdict:
    return ("warning", " ".join(warnings)) if warnings else ("ok", success)


def _needs(part: Part, host: Host) -> str:
    needs = ["a named volume", *part.host.get("cap_add", ())]
    if part.host.get("pid_mode"):
        needs += ["the host's process namespace", f"the engine's socket at {host.engine_socket}"]
    return ", ".join(needs)
