"""Find the inbound request that caused an outbound call."""

from collections import deque

from meshsleuth.contracts.records import Link
from meshsleuth.sidecar.calls import OpenCall

REMEMBER_S = 20.0
"""How long after its response a request can still cause calls that carry its id."""
_MAX_REMEMBERED = 2048


class Linker:
    def __init__(self) -> None:
        # Dictionaries stand in for ordered sets.
        self._in_flight: dict[OpenCall, None] = {}
        self._by_id: dict[str, dict[OpenCall, None]] = {}
        self._answered: deque[OpenCall] = deque()

    def enter(self, request: OpenCall) -> None:
        self._in_flight[request] = None
        for trace in request.carried_ids:
            self._by_id.setdefault(trace, {})[request] = None

    def leave(self, request: OpenCall) -> None:
        del self._in_flight[request]
        self._answered.append(request)
        if len(self._answered) > _MAX_REMEMBERED:
            self._forget(self._answered.popleft())

    def parent_of(
        self, ids: tuple[str, ...], traceparent: bytes | None, now: float
    ) -> tuple[OpenCall | None, Link]:
        while self._answered and (self._answered[0].ended or now) < now - REMEMBER_S:
            self._forget(self._answered.popleft())
        for trace in ids:
            if trace in self._by_id:
                return self._among_carriers(self._by_id[trace], traceparent)
        return next(reversed(self._in_flight), None), "inferred"

    def _among_carriers(
        self, carriers: dict[OpenCall, None], traceparent: bytes | None
    ) -> tuple[OpenCall, Link]:
        if len(carriers) == 1:
            return next(iter(carriers)), "header"
        # Several requests share the trace id. A service that copies the header tells them apart.
        waiting = [request for request in self._in_flight if request in carriers]
        copied = [request for request in waiting if request.traceparent == traceparent]
        candidates = copied or waiting or [next(reversed(carriers))]
        sure = all(request.root == candidates[0].root for request in candidates)
        # Twins arrive together and call together, so each gets its share of the calls.
        parent = min(candidates, key=lambda request: request.children)
        return parent, "header" if sure else "inferred"

    def _forget(self, request: OpenCall) -> None:
        for trace in request.carried_ids:
            carriers = self._by_id.get(trace, {})
            carriers.pop(request, None)
            if not carriers:
                self._by_id.pop(trace, None)
