"""A call in flight, as every protocol layer describes it to the monitor.

Each group of fields has one writer. The checks that apply to a call are the oracle's to remember,
and what faults do to it is in the `FaultEffects` that its layer holds.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.naming.spelling import selects
from meshsleuth.contracts.protocols.base import WireProtocol
from meshsleuth.contracts.protocols.envelopes.base import Envelope
from meshsleuth.contracts.protocols.parts import ErrorName
from meshsleuth.contracts.protocols.tcp import port_operation
from meshsleuth.contracts.records import WAITED, Call, ShownLink
from meshsleuth.sidecar.calls.aim_state import AimState
from meshsleuth.sidecar.calls.messages import Message
from meshsleuth.sidecar.calls.unfinished_bodies import UnfinishedBody


@dataclass(slots=True)
class Route:
    """Where one connection leads."""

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
    client: Address | None = None
    listener: Address | None = None
    """Our own end of an outbound connection's client side."""
    roster: object = None
    """The roster that the next three were read from."""
    meshed: bool = False
    """The other end has a sidecar."""
    caller: str | None = None
    instance: str | None = None
    """The callee's."""
    was_meshed: bool = False
    """`meshed` forgets this when the other end's sidecar signs off, or ours does."""
    process: int | None = None
    """Which of our service's processes holds its end, if known. Zero until one has accepted it."""
    process_asked_at: float = -math.inf
    process_misses: int = 0
    """Look-ups that found no socket, or no process that holds it."""


class Callee(NamedTuple):
    service: str
    operation: str
    port: int
    protocol: str


@dataclass(slots=True)
class LinkState:
    """The part of a call that only `linking/` writes."""

    carried_ids: tuple[str, ...] = ()
    """The trace ids that the callee was given, and may pass on."""
    traceparent: bytes | None = None
    """The header that the callee was given."""
    given_traceparent: bytes | None = None
    """The caller's own header, if it is valid."""
    own_trace: str | None = None
    """The trace that the callee started for this request."""
    callees: dict[str, Callee] | None = None
    """The services of the stack that this request has called."""
    child_failed: bool = False


# With slots it takes a fifth of the memory, and the linker remembers thousands.
@dataclass(slots=True, eq=False, repr=False)
class OpenCall:
    # What the monitor makes of the request, and how the call ends.
    route: Route
    protocol: type[WireProtocol]
    method: str
    target: str
    operation: str
    started: float
    deadline_s: float
    also_named: str | None = None
    """Its HTTP name if its body gave it another, or `connect` if it opens its session."""
    statement: str | None = None
    is_health_check: bool = False
    is_probe: bool = False
    """The kubelet sent it."""
    caller_has_left: bool = False
    ended: float | None = None
    failed: bool = False
    early_pass: Call | None = None
    """The record of a long poll that was still waiting at its deadline, and may yet fail."""

    # Its place in a transaction, which `linking/propagation.py` finds.
    trace: str = ""
    root: str = ""
    id: str = ""
    parent_id: str | None = None
    parent: OpenCall | None = None
    link: ShownLink = "entry"
    flags: int = 0
    caller: str | None = None
    children: int = 0
    callee_has_sidecar: bool = False
    """It is outbound, and the callee's sidecar will judge it and apply the faults."""
    linking: LinkState = field(default_factory=LinkState)

    # What the protocol layer has seen so far.
    progressed: float = field(init=False)
    """The deadline runs from here, so that a long upload or download does not miss it."""
    status: int | None = None
    grpc_status: int | None = None
    error_code: str | None = None
    error: str | None = None
    """These two come from a decoder, or from the envelope."""
    envelope: Envelope | None = None
    request_bytes: int | None = None
    response_bytes: int | None = None
    streaming: bool = False
    """The server owes no next message, as in a watch or a blocking pop, so it cannot be late."""
    unfinished_body: UnfinishedBody | None = None
    request: Message | None = None
    response: Message | None = None
    """The layer fills these two if a check or the export reader has asked for them."""

    possible_errors: Collection[ErrorName] | None = None
    """Those that a real server could give to it, if they are fewer than its protocol's."""
    faults: tuple[str, ...] = ()
    """The ids of those that hit it."""
    aim: AimState | None = None
    """Set if it may lead to a call at which its transaction's fault is aimed."""
    chosen_by: str | None = None
    idempotency_key: bytes | None = None
    """Kept only with an `aim`."""

    def __post_init__(self) -> None:
        self.progressed = self.started

    def is_selected_by(self, operation: str) -> bool:
        """Say whether a user who writes this in a fault, a check or a setting means this call."""
        return (
            selects(operation, self.operation)
            or operation == self.also_named
            or operation == port_operation(self.route.upstream.port)
        )

    def quiet_s(self, now: float) -> float:
        """Return the time since either end last sent a part of this call."""
        body = self.unfinished_body
        return now - max(self.progressed, body.heard_at if body else 0.0)

    @property
    def is_long_poll(self) -> bool:
        return bool(self.flags & WAITED) and self.protocol.carries_headers

    @property
    def outlived_its_request(self) -> bool:
        """The request that caused it was answered well without it, so it needed no reply."""
        return self.parent is not None and self.parent.ended is not None and not self.parent.failed
