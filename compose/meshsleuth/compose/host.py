"""What differs between Docker hosts, and how our containers must be set up for each."""

import socket
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any, Self

from docker import APIClient
from docker.types import Mount

from meshsleuth.common.errors import UserError
from meshsleuth.common.version import version_numbers
from meshsleuth.compose import project as names
from meshsleuth.platforms.roles import ATTACHER_CAPABILITIES, LAUNCHER_CAPABILITIES

_LAUNCHER_CPU_SHARES = 20 * 1024
"""All traffic waits for the sidecars, so on a busy machine they must not share one usual weight."""


@dataclass(frozen=True)
class Host:
    """`confined`, `for_attacher` and `for_launcher` return arguments for `create_host_config`."""

    engine_socket: str
    """Its path on the engine's own machine."""
    has_selinux: bool = False
    has_apparmor: bool = False
    is_snap: bool = False
    remaps_users: bool = False

    @classmethod
    def of(cls, api: APIClient) -> Self:
        """Raises UserError for an engine that cannot run us, so call it before any change."""
        our_socket = getattr(api.get_adapter(api.base_url), "socket_path", None)
        return cls.from_answers(api.info(), api.version(), our_socket, socket.gethostname())

    @classmethod
    def from_answers(
        cls,
        info: Mapping[str, Any],
        version: Mapping[str, Any],
        our_socket: str | None,
        our_hostname: str,
    ) -> Self:
        """`info` and `version` are the engine's. `our_socket` is None over TCP or SSH."""
        components = {one["Name"]: one for one in version.get("Components") or ()}
        _refuse_unfit(info, components)
        options = {
            option.split(",")[0].removeprefix("name=")
            for option in info.get("SecurityOptions") or ()
        }
        if our_socket and info.get("Name") == our_hostname:
            engine_socket = our_socket
        elif "rootless" in options:
            engine_socket = _rootless_socket(components, our_socket)
        else:
            # In a VM, as with Docker Desktop, the socket that we use is only forwarded from there.
            engine_socket = names.DOCKER_SOCKET
        return cls(
            engine_socket,
            has_selinux="selinux" in options,
            has_apparmor="apparmor" in options,
            is_snap=info.get("DockerRootDir", "").startswith("/var/snap/"),
            remaps_users="userns" in options,
        )

    def confined(self) -> dict[str, Any]:
        """Every role starts from this, and adds only what it needs."""
        # Under Snap's AppArmor profile, no program starts with it. A sidecar sets it for itself.
        options = [] if self.is_snap else ["no-new-privileges"]
        if self.has_selinux:
            # SELinux lets no container connect to another's Unix socket, and every role does.
            options.append("label=disable")
        return {
            "cap_drop": ["ALL"],
            "security_opt": options,
            "read_only": True,
            "log_config": {"Type": "json-file", "Config": {"max-size": "1m"}},
        }

    def for_attacher(self) -> dict[str, Any]:
        settings = self._across_containers()
        if self.has_apparmor:
            # Docker's profile opens /proc only for its like: not for a privileged container.
            settings["security_opt"].append("apparmor=unconfined")
        return settings | {
            "cap_add": ATTACHER_CAPABILITIES,
            "pid_mode": "host",
            # Unlike a bind, a mount makes no folder on the host where its source is missing.
            "mounts": [Mount(names.DOCKER_SOCKET, self.engine_socket, type="bind")],
        }

    def for_launcher(self) -> dict[str, Any]:
        """It keeps Docker's AppArmor profile, which allows `setns`, and signals to its children."""
        return self._across_containers() | {
            "cap_add": LAUNCHER_CAPABILITIES,
            "cpu_shares": _LAUNCHER_CPU_SHARES,
            # Docker's resolver, as a sidecar reaches it in its container's network.
            "dns": ["127.0.0.11"],
        }

    def _across_containers(self) -> dict[str, Any]:
        settings = self.confined() | {"network_mode": "none"}
        if self.remaps_users:
            # Each container has a user namespace, and its capabilities count in no other's.
            settings["userns_mode"] = "host"
        return settings


def _refuse_unfit(info: Mapping[str, Any], components: Mapping[str, Any]) -> None:
    # Podman gives its own version as Docker's, so it would pass for a very old one.
    if podman := components.get("Podman Engine"):
        raise UserError(
            f"This engine is Podman {podman['Version']}, which meshsleuth cannot attach to. Use "
            "Docker, or run `meshsleuth sidecar` beside each service."
        )
    found = f"Docker {info['ServerVersion']}"
    if info["OSType"] != "linux":
        raise UserError(f"{found} runs {info['OSType']} containers. Switch it to Linux containers.")
    # An engine that was built from source has no number.
    if () < version_numbers(info["ServerVersion"]) < (20, 10):
        raise UserError(f"{found} is too old. Upgrade to 20.10 or later.")


def _rootless_socket(components: Mapping[str, Any], our_socket: str | None) -> str:
    """Since Docker 25, RootlessKit keeps its state in the folder that has the socket."""
    details = components.get("rootlesskit", {}).get("Details", {})
    state = PurePosixPath(details.get("StateDir", ""))
    if state.name == "dockerd-rootless":
        return str(state.with_name("docker.sock"))
    if our_socket and our_socket.startswith("/run/user/"):
        return our_socket
    raise UserError(
        "This rootless engine is on another machine, and does not say where its socket is there. "
        "Upgrade it to Docker 25 or later, or run meshsleuth on that machine."
    )
