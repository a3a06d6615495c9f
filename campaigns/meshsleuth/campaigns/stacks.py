"""Reach a plan's stack, and say whether it is healthy."""

import time
from contextlib import suppress
from pathlib import Path

from meshsleuth.campaigns import clock
from meshsleuth.campaigns.plans.matrices import Edges
from meshsleuth.campaigns.plans.model import StackSettings
from meshsleuth.common.errors import UserError
from meshsleuth.common.http_client import fetch
from meshsleuth.common.web.models import Page
from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.api.services import Service, Services, Topology
from meshsleuth.contracts.faults.spec import Fault
from meshsleuth.injectors.base import Stack
from meshsleuth.injectors.registry import CONNECTORS
from meshsleuth.platforms.location import NotAttachedError

_HEALTH_TIMEOUT_S = 5


def open_stack(settings: StackSettings, folder: Path, *, live: bool = True) -> Stack:
    """Change nothing. Unless it is `live`, do not even look."""
    kind = CONNECTORS[settings.connector.type]
    connector = kind(
        kind.Settings.model_validate(settings.connector.options, context=folder), folder
    )
    diagnoser = Client(settings.url) if settings.url else None
    if live and not diagnoser and (platform := settings.location.platform()).forwards_port:
        with suppress(NotAttachedError):
            diagnoser = platform.diagnoser()
    if diagnoser and settings.token:
        diagnoser.token = settings.token
    return Stack(connector, diagnoser, settings.project, settings.namespace, settings.context)


def located(settings: StackSettings, usual_url: str | None) -> StackSettings:
    """Settle where it is, so that a later undo finds the same stack. It need have no diagnoser."""
    platform = settings.location.platform()
    settings = settings.model_copy(update={"context": platform.pinned().context})
    if settings.url or settings.connector.type != "docker" or platform.forwards_port:
        return settings
    try:
        url = platform.diagnoser().url if settings.project else usual_url
        if url:
            Client(url).get("/healthz")
    except UserError:
        return settings
    return settings.model_copy(update={"url": url})


def seen_edges(stack: Stack) -> Edges:
    edges = stack.need_diagnoser().get("/api/v1/topology", Topology, window="1h").edges
    if found := [(edge.caller, edge.callee) for edge in edges if edge.caller and edge.calls]:
        return found
    raise UserError("no call between services was seen in the last hour. Run `meshsleuth load`")


def clock_offset_s(stack: Stack) -> float:
    """Return how far the diagnoser's clock is ahead of ours."""
    return clock.lead_s(stack.diagnoser, time.time) if stack.diagnoser else 0.0


class Health:
    """A stack is healthy if its checks answer, and it has lost nothing since we first looked."""

    def __init__(self, stack: Stack, urls: list[str]) -> None:
        self._diagnoser = stack.diagnoser
        self._flags = stack.location.flags
        self._urls = urls
        self._usual: dict[str, tuple[int, int]] = {}

    def problem(self) -> str | None:
        try:
            return self._in_the_mesh() or next(filter(None, map(_unanswered, self._urls)), None)
        except UserError as error:
            return str(error)

    def _in_the_mesh(self) -> str | None:
        if self._diagnoser is None:
            return None
        if active := self._diagnoser.get("/api/v1/faults", Page[Fault]).items:
            command = f"meshsleuth faults --clear{self._flags}"
            return f"A fault is active on {active[0].service}. Run `{command}`."
        services = self._diagnoser.get("/api/v1/services", Services, window="1s").items
        now = {service.name: _capacity(service) for service in services}
        for name, (sidecars, listening) in self._usual.items():
            found = now.get(name, (0, 0))
            if found[0] < sidecars or found[1] < listening:
                return f"{name} is not back to what it was. See `meshsleuth status{self._flags}`."
        self._usual = self._usual or now
        return None


def _capacity(service: Service) -> tuple[int, int]:
    ready = (c for c in service.containers if c.state == "running" and not c.held)
    return service.sidecars, sum(container.listening_ports for container in ready)


def _unanswered(url: str) -> str | None:
    try:
        status = fetch(url, timeout_s=_HEALTH_TIMEOUT_S, max_bytes=0).status
    except (OSError, ValueError) as error:
        return f"The health check {url} fails: {error}."
    return f"The health check {url} answers {status}." if status >= 300 else None
