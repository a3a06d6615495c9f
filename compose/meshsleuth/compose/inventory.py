"""Read a container's inspection: what the directory says of it, and whether it gets a sidecar."""

import re
from collections.abc import Collection
from typing import Any

from meshsleuth.compose import project as names
from meshsleuth.contracts.addresses import is_loopback
from meshsleuth.contracts.directory import Container, State
from meshsleuth.contracts.tcp_table import LISTENING, socket_counts, tcp_sockets

type Inspection = dict[str, Any]

_LOAD_GENERATOR = re.compile(r"(^|/)(locust|k6|jmeter|gatling|artillery|vegeta)($|[:@])")
_STATES: dict[str, State] = {"created": "created", "running": "running", "paused": "running"}


def describe(info: Inspection, skipped: Collection[str], only: Collection[str]) -> Container:
    service, status = info["Config"]["Labels"][names.COMPOSE_SERVICE], info["State"]
    state = _STATES.get(status["Status"], "exited")
    return Container(
        id=info["Id"],
        name=info["Name"].lstrip("/"),
        service=service,
        state=state,
        addresses=addresses_of(info, "IPAddress", "GlobalIPv6Address"),
        ports=[],
        exit_code=status["ExitCode"] if state == "exited" else None,
        oom_killed=state == "exited" and status["OOMKilled"],
        skipped=_exclusion(service, skipped, only) or _obstacle(info),
    )


def addresses_of(info: Inspection, *fields: str) -> list[str]:
    networks = (info.get("NetworkSettings") or {}).get("Networks") or {}
    return [
        network[field] for network in networks.values() for field in fields if network.get(field)
    ]


class PortWatch:
    """The ports that listen in one container."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._counts: dict[str, int] | None = None
        self._ports: list[int] = []

    def read(self) -> list[int]:
        if (counts := socket_counts(self._pid)) != self._counts:
            listeners = (socket.local for socket in tcp_sockets(self._pid, (LISTENING,)))
            self._ports = sorted({local.port for local in listeners if not is_loopback(local.host)})
            self._counts = counts
        return self._ports


def _exclusion(service: str, skipped: Collection[str], only: Collection[str]) -> str | None:
    if service.lower() in skipped:
        return "meshsleuth.yaml says to skip it"
    return "--only leaves it out" if only and service not in only else None


def _obstacle(info: Inspection) -> str | None:
    mode = info["HostConfig"]["NetworkMode"]
    if mode == "host":
        return "it uses the host's network, so a sidecar would take the whole machine's traffic"
    if mode == "none":
        return "it has no network"
    if mode.startswith("container:"):
        return "it shares another container's network, and with it that one's sidecar"
    if any(_LOAD_GENERATOR.search(name) for name in (info["Config"]["Image"], info["Path"])):
        return "it is a load generator, whose requests count as coming from outside"
    if info["Config"]["Labels"].get("com.docker.compose.oneoff") == "True":
        return "it is a one-off container, whose requests count as coming from outside"
    return None
