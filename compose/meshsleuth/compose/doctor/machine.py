"""The checks that start no container: the engine, its kernel and memory, Compose, and ports."""

from collections.abc import Mapping
from typing import Any

from docker import APIClient

from meshsleuth.common.version import version_numbers
from meshsleuth.compose.compose_command import Program
from meshsleuth.compose.control_plane.api_port import ApiPorts
from meshsleuth.compose.control_plane.container_specs import API_HOST
from meshsleuth.compose.host import Host
from meshsleuth.contracts.api.client import DEFAULT_PORT
from meshsleuth.platforms.findings import Verdict

_CONTROL_PLANE_MB, _SIDECAR_MB = 400, 15
_FEW_SIDECARS = 20


def judge_engine(info: Mapping[str, Any], host: Host) -> Verdict:
    traits = {
        "SELinux": host.has_selinux,
        "AppArmor": host.has_apparmor,
        "Snap": host.is_snap,
        "userns-remap": host.remaps_users,
    }
    found = [f"Docker {info['ServerVersion']}", *(name for name in traits if traits[name])]
    return "ok", ", ".join(found)


def judge_kernel(info: Mapping[str, Any], *, takes_rules: bool) -> Verdict:
    """The trial counts for more than the number, since vendors add features to old kernels."""
    found = f"Linux {info['KernelVersion']}"
    if takes_rules or version_numbers(info["KernelVersion"]) >= (5, 12):
        return "ok", found
    fix = "Run `wsl --update`." if "microsoft" in found.lower() else "Upgrade to 5.12 or later."
    return "failed", f"{found} cannot tie rules to a sidecar's life. {fix}"


def judge_memory(info: Mapping[str, Any]) -> Verdict:
    total_mb = info["MemTotal"] // 10**6
    found = f"{total_mb:,} MB, of which we need {_CONTROL_PLANE_MB} and {_SIDECAR_MB} a container."
    # The stack itself needs at least as much.
    if total_mb < 2 * (_CONTROL_PLANE_MB + _FEW_SIDECARS * _SIDECAR_MB):
        return "warning", f"{found} Give it more, or watch fewer services with --only."
    return "ok", found


def find_compose() -> Verdict:
    program = Program.find()
    found = f"{' '.join(program.command)} {program.version}"
    if program.is_legacy and version_numbers(program.version) < (1, 29):
        return "failed", f"{found} is too old. Upgrade to 1.29 or later."
    return "ok", found


def find_port(api: APIClient, project: str, chosen: int) -> Verdict:
    ports = ApiPorts(api, project, chosen)
    port = next(iter(ports), None)
    if port is None:
        raise ports.refusal()
    found = f"The API gets {API_HOST}:{port}."
    if chosen or port == DEFAULT_PORT:
        return "ok", found
    return "warning", f"{found} It is not the usual port, so pass --project to commands."
