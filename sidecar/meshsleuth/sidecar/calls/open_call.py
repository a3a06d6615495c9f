"""A call in flight, as every protocol layer describes it to the monitor."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.records import Link
from meshsleuth.sidecar.calls.unfinished_bodies import UnfinishedBody

if TYPE_CHECKING:
    from meshsleuth.sidecar.faults.active_rules import ActiveRule
    from meshsleuth.sidecar.verdicts.checks import Checker, CompiledCheck

MAX_BODY_BYTES = 2**20

type Protocol = Literal["http", "grpc", "tcp"]
type Headers = list[tuple[bytes, bytes]]


@dataclass(slots=True)
class Route:
    """Where a connection leads."""

    inbound: bool
    service: str
    """The callee. Empty until the directory or the first request names it."""
    upstream: Address
    peer: str | None = None
    """In transparent mode, the address of the other container or host."""
    peer_port: int = 0
    mark: int = 0
    """The `SO_MARK` with which our connection to the service takes on its client's address."""
    source: Address | None = None
    """Our own end of the connection to the upstream."""
    roster: object = None
    """The roster that the next two were read from."""
    meshed: bool = False
    """The other end has a sidecar."""
    caller: str | None = None
    was_meshed: bool = False
    """`meshed` forgets this when the other end's sidecar signs off, or ours does."""


class Callee(NamedTuple):
    service: str
    operation: str
    port: int


class Step(NamedTuple):
    """How far a request has come with its own calls."""

    last_callee: tuple[str, str] | None = None
    repeats: int = 0
    waiting: int = 0


_FIRST_STEP = Step()


class Message:
    """The part of a request or response that a check reads. It dies with the call."""

    __slots__ = ("body", "complete", "headers", "limit")

    def __init__(self, keep_body: bool, limit: int = MAX_BODY_BYTES) -> None:
        self.limit = limit
        self.headers: Headers = []
        self.body: bytearray | None = bytearray() if keep_body else None
        self.complete = False

    def add(self, piece: bytes) -> None:
        if self.body is not None:
            self.body += piece
            if len(self.body) > self.limit:
                self.body = None


# With slots it takes a fifth of the memory, and the linker remembers thousands.
@dataclass(slots=True, eq=False, repr=False)
class OpenCall:
    route: Route
    protocol: Protocol
    method: str
    target: str
    operation: str
    started: float
    deadline_s: float
    progressed: float = field(init=False)
    """The deadline runs from here, so that a long upload or download does not miss it."""

    trace: str = ""
    root: str = ""
    id: str = ""
    parent_id: str | None = None
    parent: OpenCall | None = None
    link: Link = "entry"
    flags: int = 0
    caller: str | None = None
    children: int = 0
    carried_ids: tuple[str, ...] = ()
    """The trace ids that the callee was given, and may pass on."""
    traceparent: bytes | None = None
    given_traceparent: bytes | None = None
    """The caller's own, if it is valid."""
    own_trace: str | None = None
    """The trace that the callee started for this request."""
    callees: dict[str, Callee] | None = None
    step: Step = _FIRST_STEP
    stepped: float = 0.0
    """When it came to that step, unless that is its first."""
    certainty: float = 1.0
    """Of the least certain link to one of its calls."""
    failed: bool = False
    child_failed: bool = False
    is_health_check: bool = False
    callee_has_sidecar: bool = False
    """The callee has a sidecar, and this is not it."""

    status: int | None = None
    grpc_status: int | None = None
    request_bytes: int | None = None
    response_bytes: int | None = None
    streaming: bool = False
    """A gRPC call in which the server owes no next message, so its deadline is no failure."""
    unfinished_body: UnfinishedBody | None = None
    ended: float | None = None

    checker: Checker | None = None
    """The one from when it began. The configuration may have changed since."""
    checks: tuple[CompiledCheck, ...] = ()
    request: Message | None = None
    response: Message | None = None
    faults: tuple[str, ...] = ()
    delay_s: float = 0.0
    tampering: ActiveRule | None = None
    """The fault that will spoil its response."""
    export: str | None = None
    """What it carries, if it is an OTLP export."""

    def __post_init__(self) -> None:
        self.progressed = self.started

    def quiet_s(self, now: float) -> float:
        """Return the time since either end last sent a part of this call."""
        body = self.unfinished_body
        return now - max(self.progressed, body.heard_at if body else 0.0)

    @property
    def outlived_its_request(self) -> bool:
        """The request that caused it was answered well without it, so it needed no reply."""
        return self.parent is not None and self.parent.ended is not None and not self.parent.failed
