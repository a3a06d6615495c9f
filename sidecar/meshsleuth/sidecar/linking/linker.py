"""Find the inbound request that caused an outbound call.

An id that the call carries decides. Without one, the parent is a guess among the requests in
flight, from what `sequences` has learned. A service may also drop our id and start a trace of its
own for each request: that id becomes the request's alias, so only its first call needs a guess.
"""

from collections import Counter, deque
from itertools import islice, takewhile

from meshsleuth.contracts.records import BACKGROUND, Link
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.after_response import AfterResponseCalls
from meshsleuth.sidecar.linking.answered_ids import AnsweredIds
from meshsleuth.sidecar.linking.call_sequences import CallSequences
from meshsleuth.sidecar.linking.periodic_calls import PeriodicCall

REMEMBER_S = 20.0
"""How long after its response a request can still cause calls that carry its id."""
_MAX_REMEMBERED = 2048
"""Requests kept whole. Of older ones only the ids are kept, which takes a fraction of the room."""
_CANDIDATES = 64
"""Bounds the CPU of one guess. Older requests in flight are not considered."""
_LEAF_AFTER = 20
"""An operation that was answered this often with no call of its own is taken to make none."""


class Linker:
    def __init__(self) -> None:
        # Dictionaries stand in for ordered sets.
        self._in_flight: dict[OpenCall, None] = {}
        self._by_id: dict[str, dict[OpenCall, None]] = {}
        self._answered: deque[tuple[float, OpenCall]] = deque()
        self._older = AnsweredIds()
        self._forwarders: set[str] = set()
        self._childless: Counter[str] = Counter()
        self._callers: set[str] = set()
        self._periodic_calls: dict[tuple[str, str], PeriodicCall] = {}
        self._after_response = AfterResponseCalls()
        self._sequences: CallSequences | None = None
        """Made at the first guess, so that a service which forwards its ids pays nothing."""

    def enter(self, request: OpenCall) -> None:
        if self._sequences and not self._in_flight:
            self._after_response.idleness_ends(request.started)
        self._in_flight[request] = None
        for trace in request.linking.carried_ids:
            self._by_id.setdefault(trace, {})[request] = None

    def leave(self, request: OpenCall, now: float) -> None:
        del self._in_flight[request]
        self._after_response.answered(request)
        if self._sequences:
            self._sequences.answered(request, now)
        if request.children:
            self._callers.add(request.operation)
        else:
            self._childless[request.operation] += 1
        self._answered.append((now, request))
        if len(self._answered) > _MAX_REMEMBERED:
            answered_at, oldest = self._answered.popleft()
            self._forget(oldest)
            if answered_at >= now - REMEMBER_S:
                self._older.add(oldest)

    def call_ended(self, call: OpenCall, now: float) -> None:
        if self._sequences and call.parent in self._in_flight:
            self._sequences.call_ended(call.parent, now)

    def carriers_of(self, trace: str) -> list[OpenCall]:
        return list(self._by_id.get(trace, ()))

    def in_flight_between(self, start: float, end: float) -> list[OpenCall]:
        """Return the requests that were in flight at any moment between these two."""
        lately = takewhile(lambda answered: answered[0] >= start, reversed(self._answered))
        requests = (*self._in_flight, *(request for _, request in lately))
        return [request for request in requests if request.started <= end]

    def parent_of(
        self, call: OpenCall, ids: tuple[str, ...], traceparent: bytes | None
    ) -> tuple[OpenCall | None, Link]:
        parent, link, certainty = self._find(call, ids, traceparent)
        if link == "inferred" and call.is_health_check:
            return None, link
        if self._sequences and parent in self._in_flight:
            self._sequences.called(parent, call, certainty)
        return parent, link

    def _find(
        self, call: OpenCall, ids: tuple[str, ...], traceparent: bytes | None
    ) -> tuple[OpenCall | None, Link, float]:
        now = call.started
        while self._answered and self._answered[0][0] < now - REMEMBER_S:
            self._forget(self._answered.popleft()[1])
        for trace in ids:
            if trace in self._by_id:
                carrier, sure = self._among_carriers(self._by_id[trace], traceparent)
                if trace == carrier.linking.own_trace:
                    return carrier, "inferred", 1.0
                self._forwarders.add(carrier.operation)
                return carrier, "header" if sure else "inferred", 1.0
            if older := self._older.find(trace, call.route, since=now - REMEMBER_S):
                return older, "header", 1.0
        self._sequences = self._sequences or CallSequences()
        if answered := self._after_response.parent_of(call, idle=not self._in_flight):
            return answered, "inferred", 1.0
        likely = [] if self._is_unprompted(call) else self._candidates(traceparent is not None)
        if not likely:
            return None, "inferred", 1.0
        if ids and (parent := self._claim_for(ids[0], likely)):
            return parent, "inferred", 1.0
        parent, certainty = self._sequences.likeliest(likely, call)
        return parent, "inferred", certainty

    def _among_carriers(
        self, carriers: dict[OpenCall, None], traceparent: bytes | None
    ) -> tuple[OpenCall, bool]:
        if len(carriers) == 1:
            return next(iter(carriers)), True
        # Several requests share the trace id. A service that copies the header tells them apart.
        waiting = [request for request in self._in_flight if request in carriers]
        copied = [request for request in waiting if request.linking.traceparent == traceparent]
        candidates = copied or waiting or [next(reversed(carriers))]
        sure = all(request.root == candidates[0].root for request in candidates)
        # Twins arrive together and call together, so each gets its share of the calls.
        return min(candidates, key=lambda request: request.children), sure

    def _is_unprompted(self, call: OpenCall) -> bool:
        key = (call.route.service, call.operation)
        periodic = self._periodic_calls.get(key)
        if self._in_flight:
            return periodic is not None and periodic.claims(call.started)
        if periodic:
            periodic.note_while_idle(call.started)
        else:
            self._periodic_calls[key] = PeriodicCall(call.started)
        return True

    def _candidates(self, traced: bool) -> list[OpenCall]:
        newest_first = list(islice(reversed(self._in_flight), _CANDIDATES))
        if traced:
            # An operation that passes its trace on would not start another.
            newest_first = [r for r in newest_first if r.operation not in self._forwarders]
        return [request for request in newest_first if self._makes_calls(request)] or newest_first

    def _claim_for(self, own_trace: str, newest_first: list[OpenCall]) -> OpenCall | None:
        if not (
            unclaimed := [request for request in newest_first if request.linking.own_trace is None]
        ):
            return None
        # Each request starts one trace, and the one that has waited longest is next.
        parent = unclaimed[-1]
        parent.linking.own_trace = own_trace
        self._by_id[own_trace] = {parent: None}
        return parent

    def _makes_calls(self, request: OpenCall) -> bool:
        operation = request.operation
        is_leaf = operation not in self._callers and self._childless[operation] >= _LEAF_AFTER
        return not (is_leaf or request.flags & BACKGROUND)

    def _forget(self, request: OpenCall) -> None:
        for trace in (*request.linking.carried_ids, request.linking.own_trace or ""):
            if (carriers := self._by_id.get(trace)) is not None:
                carriers.pop(request, None)
                if not carriers:
                    del self._by_id[trace]
