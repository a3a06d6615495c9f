"""Read a container's inspection: what the directory says of it, and whether it gets a sidecar."""

import re
from typing import Any

from meshsleuth.compose import project as names
from meshsleuth.compose.control_plane.assignment import Assignment
from meshsleuth.contracts.fleet.directory import Container, State

type Inspection = dict[str, Any]

_LOAD_GENERATOR = re.compile(r"(^|/)(locust|k6|jmeter|gatling|artillery|vegeta)($|[:@])")
_OWN_KERNEL = re.compile("runsc|gvisor|kata|krun")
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
    return _exclusion(info, assignment) or _obstacle(info) or _outside_role(info)


def is_watched(info: Inspection, assignment: Assignment) -> bool:
    """Say whether it is a part of the stack under watch, even if it can have no sidecar."""
    return not (_exclusion(info, assignment) or _outside_role(info))


def _exclusion(info: Inspection, assignment: Assignment) -> str | None:
    service = service_of(info)
    if service.lower() in assignment.skip:
        return "--skip or meshsleuth.yaml leaves it out"
    if assignment.only and service not in assignment.only:
        return "--only leaves it out"
    return None


def _obstacle(info: Inspection) -> str | None:
    mode = info["HostConfig"]["NetworkMode"]
    if mode == "host":
        return "it uses the host's network, so a sidecar would take the whole machine's traffic"
    if mode == "none":
        return "it has no network"
    if mode.startswith("container:"):
        return "it shares another container's network, and with it that one's sidecar"
    if _OWN_KERNEL.search(info["HostConfig"].get("Runtime") or ""):
        return "its runtime gives it a kernel of its own, whose traffic a sidecar cannot take"
    return None


def _outside_role(info: Inspection) -> str | None:
    if any(_LOAD_GENERATOR.search(name) for name in (info["Config"]["Image"], info["Path"])):
        return "it is a load generator, whose requests count as coming from outside"
    if is_one_off(info["Config"]["Labels"]):
        return "it is a one-off container, whose requests count as coming from outside"
    return None
