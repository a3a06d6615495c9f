"""The containers that a watched project gets, each as a specification.

A part is replaced only when its own specification changes. So whatever a user changes from one
`attach` to the next stays out of the three that traffic and records depend on: the launcher, the
attacher and Redis.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from docker import APIClient

from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.otel_variables import HOST_NAME
from meshsleuth.compose.host import Host
from meshsleuth.compose.project import Project
from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.platforms import roles
from meshsleuth.platforms.paths import DATA_FOLDER, RUN_FOLDER

API_HOST: Final = "127.0.0.1"
# Only our containers mount the socket. Under userns-remap, they have no group in common.
_REDIS_COMMAND = (
    f"{roles.REDIS_SCRIPT} --port 0 --unixsocket {names.REDIS_SOCKET} --unixsocketperm 777"
)


@dataclass(frozen=True)
class Part:
    name: str
    role: str
    command: list[str]
    host: dict[str, Any]
    """Arguments for `create_host_config`."""
    user: str = names.PLAIN_USER
    labels: dict[str, str] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """Further arguments for `create_container`."""

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(json.dumps(vars(self), sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Parts:
    project: Project
    host: Host
    image: str
    image_id: str
    environment: Mapping[str, str]
    """The diagnosers': the token, and where to export telemetry."""

    def redis(self) -> Part:
        data = f"{self.project.own_name('data')}:{DATA_FOLDER}"
        host = self.host.confined() | {"network_mode": "none", "binds": [data]}
        return Part("redis", "redis", ["sh", "-c", _REDIS_COMMAND], host)

    def launcher(self) -> Part:
        host = self.host.for_launcher()
        return Part("launcher", "launcher", roles.LAUNCHER_COMMAND, host, names.ROOT_USER)

    def attacher(self) -> Part:
        command = ["python3", "-m", "meshsleuth.compose.attacher", self.project.name]
        host = self.host.for_attacher()
        return Part("attacher", "attacher", command, host, names.ROOT_USER)

    def diagnoser(self, port: int) -> Part:
        host = self._diagnoser_host() | {"port_bindings": {DEFAULT_PORT: (API_HOST, port)}}
        return Part(
            "diagnoser",
            "diagnoser",
            [*_diagnoser_command(), f"--name={self.project.name}"],
            host,
            labels={names.URL: api_url(port)},
            options=self._diagnoser_options("diagnoser") | {"ports": [DEFAULT_PORT]},
        )

    def worker(self, number: int) -> Part:
        name = f"worker-{number}"
        host, options = self._diagnoser_host(), self._diagnoser_options(name)
        return Part(name, "worker", _diagnoser_command(), host, options=options)

    def intake(self) -> Part:
        """A process of its own, so that the stack's networks never reach the API."""
        command = [*roles.INTAKE_COMMAND, f"--redis={names.REDIS_URL}"]
        host = self.host.confined() | {"network_mode": self.project.own_name("intake")}
        return Part("intake", "intake", command, host)

    def create(
        self, api: APIClient, part: Part, labels: Mapping[str, str], **host_settings: Any
    ) -> str:
        """Make its container, with the volume that all parts share, and return the id."""
        shared = f"{self.project.own_name('run')}:{RUN_FOLDER}"
        host = part.host | host_settings
        host["binds"] = [shared, *host.get("binds", ())]
        created = api.create_container(
            self.image,
            part.command,
            name=self.project.own_name(part.name),
            user=part.user,
            labels=dict(labels),
            host_config=api.create_host_config(**host),
            use_config_proxy=False,
            **part.options,
        )
        return str(created["Id"])

    def _diagnoser_host(self) -> dict[str, Any]:
        # A network of its own, which Docker keeps apart from the stack's.
        host = self.host.confined() | {"network_mode": self.project.own_name("api")}
        if any(name.startswith("OTEL_") for name in self.environment):
            host["extra_hosts"] = {HOST_NAME: "host-gateway"}
        return host

    def _diagnoser_options(self, name: str) -> dict[str, Any]:
        return {"hostname": name, "environment": dict(self.environment)}


def api_url(port: int) -> str:
    return f"http://{API_HOST}:{port}"


def _diagnoser_command() -> list[str]:
    flags = [f"--listen=0.0.0.0:{DEFAULT_PORT}", f"--redis={names.REDIS_URL}"]
    return ["meshsleuth", "diagnoser", *flags, f"--published-on={API_HOST}"]
