"""Run the checks in order, with each cause before its effects."""

from collections.abc import Callable, Iterator
from pathlib import Path

from docker import APIClient

from meshsleuth.common.errors import UserError
from meshsleuth.compose.doctor import machine
from meshsleuth.compose.doctor.scratch_container import trial
from meshsleuth.compose.doctor.stack import Stack, judge_project
from meshsleuth.compose.host import Host
from meshsleuth.platforms.config_copy import judge_config
from meshsleuth.platforms.engine.client import docker_engine
from meshsleuth.platforms.engine.image import ensure_image
from meshsleuth.platforms.findings import Finding, finding


def examine(
    project: str | None, config: Path | None, report: Callable[[str], None]
) -> Iterator[Finding]:
    stack = Stack()
    try:
        with docker_engine() as api:
            host, info = Host.of(api), api.info()
            yield Finding("engine", *machine.judge_engine(info, host))
            try:
                stack = Stack.find(api, project)
            except UserError as error:
                yield Finding("project", "failed", str(error))
            tried = list(_try_roles(api, host, stack, report))
            takes_rules = tried[0].status != "failed"
            yield Finding("kernel", *machine.judge_kernel(info, takes_rules=takes_rules))
            yield from tried
            yield Finding("memory", *machine.judge_memory(info))
            yield finding("ports", lambda: machine.find_port(api, stack.name, stack.flags.port))
            if stack.name:
                yield Finding("project", *judge_project(api, stack))
    except UserError as error:
        yield Finding("engine", "failed", str(error))
    # These two need no engine.
    yield finding("compose", machine.find_compose)
    if file := config or stack.flags.config_file(stack.folder):
        yield finding("config", lambda: judge_config(file, stack.services))


def _try_roles(
    api: APIClient, host: Host, stack: Stack, report: Callable[[str], None]
) -> Iterator[Finding]:
    try:
        image = ensure_image(api, report)
    except UserError as error:
        yield Finding("image", "failed", str(error))
        return
    with trial(api, host, image) as roles:
        yield (rules := finding("nftables", roles.try_rules))
        if rules.status != "failed":
            watched = [name for name, obstacle in stack.running.items() if not obstacle]
            yield finding("sidecar", lambda: roles.try_sidecar(watched))
