"""Read a container's inspection: what the directory says of it, and whether it gets a sidecar."""

import re
from typing import Any

from meshsleuth.compose import project as names
from meshsleuth.contracts.fleet.directory import Container, State
from meshsleuth.platforms.assignment import Assignment
from meshsleuth.platforms.attacher import skipping

type Inspection = dict[str, Any]

_TEMPORARY_PREFIX = re.compile(r"^/?(?:[0-9a-f]{12}_)?")
_STATES: dict[str, State] = {"created": "created", "running": "running", "paused": "running"}


def service_of(info: Inspection) -> str:
    return str(info["Config"]["Labels"][names.COMPOSE_SERVICE])


def name_of(docker_name: str) -> str:
    """While Compose re-creates a container, the old or the new one has an id before its name."""
    return _TEMPORARY_PREFIX.sub("", docker_name)


def is_one_off(labels: dict[str, str]) -> bool:
    return labels.get("com.docker.compose.oneoff") == "True"


def describe(info: Inspection, skipped: str | None) -> Container:
    status = info["State"]
    state = _STATES.get(status["Status"], "exited")
    return Container(
        id=info["Id"],
        name=name_of(info["Name"]),
        service=service_of(info),
        state=state,
        addresses=addresses_of(info, "IPAddress", "GlobalIPv6Address"),
        ports=[],
        exit_code=status["ExitCode"] if state == "exited" else None,
        oom_killed=state == "exited" and status["OOMKilled"],
        skipped=skipped,
        restarts=info["RestartCount"],
    )


def addresses_of(info: Inspection, *fields: str) -> list[str]:
    networks = (info.get("NetworkSettings") or {}).get("Networks") or {}
    return [
        network[field] for network in networks.values() for field in fields if network.get(field)
    ]


def disk_places(info: Inspection) -> tuple[list[str], str | None]:
    """Return its volumes' paths inside, and its writable layer on the host, if Docker names it."""
    volumes = [m["Destination"] for m in info["Mounts"] if m["RW"] and m["Type"] != "bind"]
    return volumes, ((info.get("GraphDriver") or {}).get("Data") or {}).get("UpperDir")


def reason_to_skip(info: Inspection, assignment: Assignment) -> str | None:
    return assignment.exclusion(service_of(info)) or _obstacle(info) or _outside_role(info)


def is_watched(info: Inspection, assignment: Assignment) -> bool:
    """Say whether it is a part of the stack under watch, even if it can have no sidecar."""
    return not (assignment.exclusion(service_of(info)) or _outside_role(info))


def _obstacle(info: Inspection) -> str | None:
    mode = info["HostConfig"]["NetworkMode"]
    if mode == "host":
        return skipping.HOST_NETWORK
    if mode == "none":
        return "it has no network"
    if mode.startswith("container:"):
        return "it shares another container's network, and with it that one's sidecar"
    return skipping.for_runtime(info["HostConfig"].get("Runtime"))


def _outside_role(info: Inspection) -> str | None:
    if reason := skipping.for_programs([info["Config"]["Image"], info["Path"]]):
        return reason
    if is_one_off(info["Config"]["Labels"]):
        return "it is a one-off container, whose requests count as coming from outside"
    return None
