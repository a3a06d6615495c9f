"""Read a container's inspection: what the directory says of it, and whether it gets a sidecar."""

import re
from collections.abc import Callable
from typing import Any

from meshsleuth.compose import project as names
from meshsleuth.contracts.addresses import is_loopback
from meshsleuth.contracts.directory import Container, State
from meshsleuth.contracts.tcp_table import LISTENING, tcp_sockets

type Inspection = dict[str, Any]

_LOAD_GENERATOR = re.compile(r"(^|/)(locust|k6|jmeter|gatling|artillery|vegeta)($|[:@])")
_STATES: dict[str, State] = {"created": "created", "running": "running", "paused": "running"}


def describe(info: Inspection, excluded: Callable[[str], str | None]) -> Container:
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
        skipped=excluded(service) or _obstacle(info),
    )


def addresses_of(info: Inspection, *fields: str) -> list[str]:
    networks = (info.get("NetworkSettings") or {}).get("Networks") or {}
    return [
        network[field] for network in networks.values() for field in fields if network.get(field)
    ]


def listening_ports(pid: int) -> list[int]:
    listeners = (socket.local for socket in tcp_sockets(pid, (LISTENING,)))
    return sorted({address.port for address in listeners if not is_loopback(address.host)})


def is_one_off(info: Inspection) -> bool:
    """What `docker compose run` starts is a visitor, and its requests come from outside."""
    return bool(info["Config"]["Labels"].get("com.docker.compose.oneoff") == "True")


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
    if is_one_off(info):
        return "it is a one-off container, whose requests count as coming from outside"
    return None
