"""Check that this machine can run sidecars in a compose stack."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from docker import APIClient

from meshsleuth.compose import project as names
from meshsleuth.compose.compose_command import Program
from meshsleuth.compose.engine import docker_engine
from meshsleuth.compose.image import has_image, image_name
from meshsleuth.compose.kernel import check_redirects
from meshsleuth.contracts.addresses import Address, is_free
from meshsleuth.contracts.errors import UserError

_CONTROL_PLANE_MB, _SIDECAR_MB = 400, 80
_FEW_SIDECARS = 20

type Result = Literal["ok", "warning", "failed"]


@dataclass(frozen=True)
class Finding:
    check: str
    status: Result
    detail: str
    """What was found and, unless it is ok, how to mend it."""


def examine() -> Iterator[Finding]:
    watched: dict[str, str] = {}
    try:
        with docker_engine() as api:
            info = api.info()
            yield _finding("engine", lambda: judge_engine(info))
            yield _finding("kernel", lambda: judge_kernel(info))
            yield _finding("nftables", lambda: _try_nftables(api))
            yield _finding("memory", lambda: judge_memory(info))
            for container in api.containers(filters={"label": names.URL}):
                watched[container["Labels"][names.URL]] = container["Labels"][names.PROJECT]
    except UserError as error:
        yield Finding("engine", "failed", str(error))
    yield _finding("compose", _find_compose)
    yield _finding("ports", lambda: _find_port(watched))


def _finding(check: str, judge: Callable[[], tuple[Result, str]]) -> Finding:
    try:
        return Finding(check, *judge())
    except UserError as error:
        return Finding(check, "failed", str(error))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def judge_engine(info: dict[str, Any]) -> tuple[Result, str]:
    found = f"Docker {info['ServerVersion']}"
    if info["OSType"] != "linux":
        return "failed", f"{found} runs {info['OSType']} containers. Switch it to Linux containers."
    if _numbers(info["ServerVersion"]) < (20, 10):
        return "failed", f"{found} is too old. Upgrade to 20.10 or later."
    return "ok", found


def judge_kernel(info: dict[str, Any]) -> tuple[Result, str]:
    found = f"Linux {info['KernelVersion']}"
    if _numbers(info["KernelVersion"]) < (5, 12):
        return "failed", f"{found} cannot tie rules to a sidecar's life. Upgrade to 5.12 or later."
    return "ok", found


def judge_memory(info: dict[str, Any]) -> tuple[Result, str]:
    total_mb = info["MemTotal"] // 10**6
    found = f"{total_mb:,} MB, of which we need {_CONTROL_PLANE_MB} and {_SIDECAR_MB} a container."
    if total_mb < _CONTROL_PLANE_MB + _FEW_SIDECARS * _SIDECAR_MB:
        return "warning", f"{found} Give it more, or watch fewer services with --only."
    return "ok", found


def _try_nftables(api: APIClient) -> tuple[Result, str]:
    image = image_name()
    if not has_image(api, image):
        return "warning", f"Not tried: {image} is not built. `meshsleuth image` builds it."
    check_redirects(api, image)
    return "ok", "Traffic can be redirected."


def _find_compose() -> tuple[Result, str]:
    program = Program.find()
    found = f"{' '.join(program.command)} {program.version}"
    if program.is_legacy and _numbers(program.version) < (1, 29):
        return "failed", f"{found} is too old. Upgrade to 1.29 or later."
    return "ok", found


def _find_port(watched: dict[str, str]) -> tuple[Result, str]:
    usual = Address("127.0.0.1", names.API_PORTS[0])
    free = next((port for port in names.API_PORTS if is_free(Address(usual.host, port))), None)
    if free is None:
        return (
            "failed",
            f"Ports {usual.port} to {names.API_PORTS[-1]} on loopback are in use. Free one.",
        )
    if free == usual.port:
        return "ok", f"{usual} is free for the API."
    if project := watched.get(f"http://{usual}"):
        return "ok", f"{usual} serves {project}. The next project gets port {free}."
    return (
        "warning",
        f"{usual} is in use, so the API will take port {free}. Pass --project to commands.",
    )
