"""What a sidecar says about itself, once a second."""

from collections.abc import Iterable
from typing import Final, NamedTuple

import msgspec

from meshsleuth.contracts.fleet.decoding import readable

INTERVAL_S: Final = 1.0
SILENT_AFTER_S: Final = 5.0
UNSEEN_SCAN_S: Final = 2.0


class Unseen(NamedTuple):
    """A connection that goes past the sidecar."""

    local: str
    remote: str


class Stall(msgspec.Struct):
    """Calls of one operation that are still open, far beyond their usual time."""

    service: str
    operation: str
    request: str | None
    """The operation of the sidecar's own service that is held up, by these calls or as them."""
    usual_ms: float | None
    calls: int = 0
    longest_s: float = 0.0
    statement: str | None = None
    """That of the call which has waited longest."""
    instances: list[str] = []


class Heartbeat(msgspec.Struct):
    instance: str
    """The same after a restart, so that the new process replaces the old one."""
    service: str
    listens: list[str]
    upstreams: list[str]
    """The application's own addresses. A call sent straight there meets no sidecar."""
    callees: list[str]
    joined: int = 0
    """The first version that included this sidecar."""
    version: int = 0
    """The version that it acts on. This is how a rule is confirmed."""
    queued_records: int = 0
    dropped_records: int = 0
    unparsed_connections: int = 0
    transparent: bool = False
    """It takes the connections that its service opens, wherever they lead."""
    container: str | None = None
    unseen: list[Unseen] = []
    java_agents: int = 0
    host: str = ""
    replicas: int = 1
    """The sidecars of its service, itself included."""
    refused_connections: int = 0
    checks: dict[str, bool] = {}
    """What each configured check is about, and whether it has met a call in this sidecar."""
    stalls: list[Stall] = []
    job_restarts: dict[str, int] = {}
    """How often each side job has failed and was started again."""
    inbound_left_alone: str | None = None
    """Why connections to its service go past it. Their callers' sidecars then do its work."""
    hidden_by_tls: list[str] = []
    """The databases whose clients began in clear text, and then agreed on TLS."""
    open_ages_s: list[float] = []
    """How long ago the oldest requests began that still have a call to be answered."""

    @property
    def routing(self) -> tuple[object, ...]:
        """All that other sidecars may use, besides `unseen`. They hear of no other change."""
        place = (self.service, self.host, self.container, self.listens, self.upstreams)
        return (*place, self.callees, self.transparent, self.inbound_left_alone)


def decode_heartbeats(stored: Iterable[bytes]) -> list[Heartbeat]:
    return readable(stored, Heartbeat)
