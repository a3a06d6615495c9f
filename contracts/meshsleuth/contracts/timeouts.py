"""Tell a call that failed for being late from one that failed otherwise."""

from meshsleuth.contracts.protocols.grpc import NAMES
from meshsleuth.contracts.records import ABANDONED, OVERDUE, Call

_GATEWAY_TIMEOUT = 504
_DEADLINE_EXCEEDED = NAMES.index("DEADLINE_EXCEEDED")


def timed_out(call: Call) -> bool:
    return call.phase is not None and (
        bool(call.flags & (ABANDONED | OVERDUE))
        or call.status == _GATEWAY_TIMEOUT
        or call.grpc_status == _DEADLINE_EXCEEDED
    )
