"""Infer the call that a request could not make, because its callee is down.

A stopped container's name no longer resolves, and a closed port refuses by itself. Either way its
callers fail with no connection for a sidecar to see. So we learn which services each operation
usually calls. If one is down and a request did not call it, that call is recorded as failed.
A service that was down from the start was never called, and is known by the lookup of its name.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from meshsleuth.contracts.protocols.base import CONNECT
from meshsleuth.sidecar.calls.open_call import Callee, OpenCall
from meshsleuth.sidecar.peers.roster import Roster

_USUAL_SHARE = 0.1
"""How often an operation must call a service for its failure to be put down to that service."""
_HABITUAL_SHARE = 0.8
"""The same for a request that passed: it got by without a call that it nearly always makes."""
_MIN_REQUESTS_TO_MISS = 3
"""A judgement: with fewer, a call that was seen once would pass for one that is always made."""
_ENOUGH_REQUESTS = 20
"""So many give a share to about 0.1. Up to then even a doubtful request is better than none."""


class MissedCall(NamedTuple):
    service: str
    operation: str
    protocol: str | None
    cause: str


def stopped_service(host: str, roster: Roster) -> MissedCall | None:
    """Return the call that was meant, if this name or address is of a service that is down."""
    containers, host = roster.directory.containers, host.lower()
    if virtual := roster.virtual_at(host):
        cause = virtual.outage or f"its Service {virtual.name} refused the connection"
        return MissedCall(virtual.service, CONNECT, None, cause)
    if roster.is_service_address(host):
        return MissedCall(host, CONNECT, None, "this Service of another namespace has no endpoint")
    for virtual in roster.directory.virtual_services:
        # A headless Service is `db` or `db.shop.svc`, and one of its pods is `db-0.db`.
        if virtual.outage and not virtual.addresses and virtual.name in host.split(".")[:2]:
            return MissedCall(virtual.service, CONNECT, None, virtual.outage)
    named = [one for one in containers if host in (one.service.lower(), one.name.lower())]
    ended = [one for one in named if one.fate]
    if not ended or any(one.state == "running" for one in named):
        return None
    return MissedCall(ended[-1].service, CONNECT, None, f"its container {ended[-1].fate}")


def note_callee(call: OpenCall) -> None:
    """Remember that its parent has made this call. Do so again if its operation is renamed."""
    route = call.route
    if call.parent and route.peer:
        state = call.parent.linking
        state.callees = state.callees or {}
        protocol = call.protocol
        # A database that is down fails before any statement, and so in one row.
        operation = call.operation if protocol.carries_headers or protocol.is_opaque else CONNECT
        state.callees[route.service] = Callee(
            route.service, operation, route.upstream.port, protocol.name
        )


class MissedCalls:
    def __init__(self) -> None:
        self._requests: Counter[str] = Counter()
        self._calls: dict[str, Counter[Callee]] = defaultdict(Counter)
        self._guessed_call_failed_at = -math.inf

    def note_call(self, call: OpenCall, parent: OpenCall) -> None:
        parent.linking.child_failed |= call.failed
        if call.failed and call.link == "inferred":
            self._guessed_call_failed_at = call.ended or call.started

    def missed_calls(self, request: OpenCall, roster: Roster) -> list[MissedCall]:
        """Return the calls that an outage kept this request from making."""
        missed = self._learn_or_infer(request, request.failed, roster)
        request.linking.callees = None  # The linker remembers the request for a while.
        return missed

    def _learn_or_infer(self, request: OpenCall, failed: bool, roster: Roster) -> list[MissedCall]:
        refused = not failed and (request.status or 200) >= 400
        if refused or request.linking.child_failed:
            return []
        missed = list(self._outages(request, failed, roster))
        # A failed call that was linked to another request by a guess may have been this one's.
        is_doubtful = (
            request.started <= self._guessed_call_failed_at
            and self._requests[request.operation] >= _ENOUGH_REQUESTS
        )
        if not (failed or missed or is_doubtful):
            self._requests[request.operation] += 1
            self._calls[request.operation].update((request.linking.callees or {}).values())
        return missed

    def _outages(self, request: OpenCall, failed: bool, roster: Roster) -> Iterator[MissedCall]:
        seen = self._requests[request.operation]
        if not failed and seen < _MIN_REQUESTS_TO_MISS:
            return
        by_service: dict[str, Counter[Callee]] = defaultdict(Counter)
        for callee, count in self._calls[request.operation].items():
            if callee.service not in (request.linking.callees or ()):
                by_service[callee.service][callee] = count
        for calls in by_service.values():
            callee = calls.most_common(1)[0][0]
            usual = calls.total() >= seen * (_USUAL_SHARE if failed else _HABITUAL_SHARE)
            if usual and (cause := roster.outage(callee.service, callee.port)):
                yield MissedCall(callee.service, callee.operation, callee.protocol, cause)
