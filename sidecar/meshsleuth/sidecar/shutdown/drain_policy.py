"""Decide when a sidecar that leaves may close a connection.

HTTP shows where a request ends. Most other protocols do not show where a transaction ends, and a
pause may be in the middle of one. Nor can we see which pooled connection a request has taken. So
an outbound connection stays while any request is open, and while a transaction is known to be.

Under steady load some request is always open, and some connections never pause. So a request
that begins after the grace period holds only the connection that it seems to have used last, and
from then on any short pause will do.
"""

from dataclasses import dataclass
from typing import Literal

from meshsleuth.contracts.protocols.base import TransactionState

DRAIN_TIMEOUT_S = 60.0
GRACE_S = 10.0
"""For what may never end by itself. A connection that was quiet this long is taken to be idle."""
_SHORT_PAUSE_S = 0.1
"""Also covers work that follows a response, such as a framework's commit."""
_LONG_PAUSE_S = 0.5
"""By then a new client has spoken, and a Redis command that does not block has its reply."""

type Use = Literal["unused", "idle http/1", "idle http/2", "request", "stream", "opaque"]


@dataclass(frozen=True)
class Connection:
    """Times are in seconds from the start of the withdrawal, and negative before it."""

    use: Use
    last_bytes_at: float
    inbound: bool = False
    caller_has_sidecar: bool = False
    is_sending: bool = False
    awaits_reply: bool = False
    transaction: TransactionState = "unknown"
    user_ends_at: float | None = None
    """When the request that seems to have sent the last bytes ended: infinity while it is open."""


def may_close(connection: Connection, now: float, oldest_request_at: float) -> bool:
    """`oldest_request_at` is when the oldest open inbound request began, or infinity."""
    use, quiet_s = connection.use, now - connection.last_bytes_at
    if use == "request" or (connection.is_sending and use != "stream"):
        return False
    # The caller's sidecar sees the requests that hold a connection, and we do not.
    caller_closes_until = GRACE_S if use in ("idle http/1", "idle http/2") else DRAIN_TIMEOUT_S
    if connection.inbound and connection.caller_has_sidecar and now < caller_closes_until:
        return False
    if use == "idle http/1":
        return True
    if use == "idle http/2":
        return quiet_s >= _SHORT_PAUSE_S or now >= GRACE_S
    if not connection.inbound and oldest_request_at < GRACE_S:
        return False
    if use == "unused":
        return quiet_s >= _LONG_PAUSE_S
    if use == "stream":
        return max(now, quiet_s) >= GRACE_S
    return _is_between_transactions(connection, now, quiet_s)


def _is_between_transactions(connection: Connection, now: float, quiet_s: float) -> bool:
    if connection.transaction == "open":
        return False
    if connection.awaits_reply and connection.transaction == "none":
        return quiet_s >= _LONG_PAUSE_S  # A queue's worker waits for a job.
    if connection.awaits_reply:
        # A client that still sends after the grace period is polling, or wants no reply.
        return connection.last_bytes_at > GRACE_S + _SHORT_PAUSE_S and quiet_s >= _SHORT_PAUSE_S
    if connection.user_ends_at is not None:
        quiet_s = min(quiet_s, now - connection.user_ends_at)
    elif connection.transaction == "unknown":
        return quiet_s >= (GRACE_S if now < GRACE_S else _SHORT_PAUSE_S) or now >= 2 * GRACE_S
    return quiet_s >= (_SHORT_PAUSE_S if now < GRACE_S else 0.0)
