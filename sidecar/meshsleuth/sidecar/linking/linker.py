"""Find the inbound request that caused an outbound call.

An id that the call carries decides. Without one, the process that makes the call may hold just one
request, or the call may go on with a database transaction. Otherwise the parent is a guess among
the requests in flight, from what `sequences` has learned. A service may also drop our id and start
a trace of its own for each request: that id becomes the request's alias, so only its first call
needs a guess.
"""

from collections import Counter, deque
from itertools import islice, takewhile

from meshsleuth.contracts.protocols.base import is_work
from meshsleuth.contracts.records import BACKGROUND, ShownLink
from meshsleuth.sidecar.calls.open_call import OpenCall
from meshsleuth.sidecar.linking.after_response import AfterResponseCalls
from meshsleuth.sidecar.linking.answered_ids import AnsweredIds
from meshsleuth.sidecar.linking.call_sequences import CallSequences
from meshsleuth.sidecar.linking.consumers.connection_per_work import ConnectionPerWork
from meshsleuth.sidecar.linking.consumers.works import Works
from meshsleuth.sidecar.linking.periodic_calls import PeriodicCall
from meshsleuth.sidecar.linking.sessions import Session

REMEMBER_S = 20.0
"""How long after its response a request can still cause calls that carry its id."""
_MAX_REMEMBERED = 2048
"""Requests kept whole. Of older ones only the ids are kept, which takes a fraction of the room."""
_CANDIDATES = 64
"""Bounds the CPU of one guess. Older requests in flight are not considered."""
_LEAF_AFTER = 20
"""An operation that was answered this often with no call of its own is taken to make none."""
_MAX_PROCESSES = 1024
_OVERTAKEN_WITHIN_S = 0.1
"""Twice the time for which a call waits to learn its process."""

type _Found = tuple[OpenCall | None, ShownLink, float]
"""The parent, how it was found, and the chance that it is the right one."""


class Linker:
    def __init__(self) -> None:
        # Dictionaries stand in for ordered sets.
        self._in_flight: dict[OpenCall, None] = {}
        self.works = Works()
        """They are in flight too."""
        self._connection_per_work = ConnectionPerWork(self.works)
        self.carries_ids: dict[int, bool] = {}
        """By the callee's port: whether the last call there had a known id."""
        self.lookups_rest_until = 0.0
        """Until then new requests' processes are unknown, so those of older ones show nothing."""
        self._serving_processes: dict[int, None] = {}
        """Those that were seen to make the calls for requests that they hold themselves."""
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

    @property
    def is_busy(self) -> bool:
        return bool(self._in_flight)

    def has_rivals(self, parent: OpenCall, call: OpenCall) -> bool:
        """Say whether a guess may have parted this call from the other calls of its request.

        A pool's process that runs one work at a time keeps them together, whichever message it has.
        """
        process = call.route.process
        is_alone = process and parent in self.works.open and self.works.is_serial(process)
        return len(self._in_flight) > 1 and not is_alone

    def requests(self) -> list[OpenCall]:
        """Return the latest that are in flight, the newest first, and no works."""
        latest = islice(reversed(self._in_flight), _CANDIDATES)
        return (
            [one for one in latest if one not in self.works.open] if self.works.open else [*latest]
        )

    def enter(self, request: OpenCall) -> None:
        if self._sequences and not self._in_flight:
            self._after_response.idleness_ends(request.started)
        self._in_flight[request] = None
        for trace in request.linking.carried_ids:
            self._by_id.setdefault(trace, {})[request] = None

    def leave(self, request: OpenCall, now: float) -> None:
        del self._in_flight[request]
        if request in self.works.open:
            self.works.remove(request)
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
        if call.parent in self.works.open:
            self.works.call_ended(call.parent, now)

    def carriers_of(self, trace: str) -> list[OpenCall]:
        return list(self._by_id.get(trace, ()))

    def in_flight_between(self, start: float, end: float) -> list[OpenCall]:
        """Return the requests that were in flight at any moment between these two."""
        lately = takewhile(lambda answered: answered[0] >= start, reversed(self._answered))
        requests = (*self._in_flight, *(request for _, request in lately))
        return [request for request in requests if request.started <= end]

    def parent_of(
        self,
        call: OpenCall,
        ids: tuple[str, ...],
        traceparent: bytes | None,
        session: Session | None = None,
    ) -> tuple[OpenCall | None, ShownLink]:
        found = self._by_its_ids(call, ids, traceparent)
        self.carries_ids[call.route.upstream.port] = found is not None
        if call.is_health_check and not (found and found[1] == "header"):
            return None, "inferred"
        parent, link, certainty = found or self._find(call, ids, traceparent, session or Session())
        if parent in self.works.open:
            self.works.called(parent, call)
            if session:
                self._connection_per_work.note(call, session, parent)
        if self._sequences and parent in self._in_flight:
            self._sequences.called(parent, call, certainty)
        if session:
            session.note(parent, link)
        return parent, link

    def _by_its_ids(
        self, call: OpenCall, ids: tuple[str, ...], traceparent: bytes | None
    ) -> _Found | None:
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
        return None

    def _find(
        self, call: OpenCall, ids: tuple[str, ...], traceparent: bytes | None, session: Session
    ) -> _Found:
        self._sequences = self._sequences or CallSequences()
        process = call.route.process if call.started >= self.lookups_rest_until else None
        requests = self.requests()
        held = (
            [request for request in requests if request.route.process == process] if process else []
        )
        owner = session.owner_of_transaction(call)
        if owner and (owner in held or not held):
            is_guess = session.previous_link == "inferred" and len(held) != 1
            return owner, "inferred" if is_guess else "observed", 1.0
        if self.works.open and not (held or session.polls):
            work = self._connection_per_work.parent_of(call, session, self._makes_calls)
            if work:
                return work, "inferred", 1.0
        if (
            process
            and not (held or session.is_new)
            and (last := self._just_answered(call, requests))
        ):
            return last, "inferred", 1.0
        answered = self._after_response.parent_of(call, idle=not self._in_flight)
        if answered and (not process or answered.route.process in (None, process)):
            return answered, "inferred", 1.0
        if self._is_unprompted(call):
            return self._for_finished_work(call, session), "inferred", 1.0
        if process and len(held) == 1:
            self._note_serving(process)
            return held[0], "observed", 1.0
        likely = self._likely(held or self._unclaimed(requests, process), traceparent is not None)
        if session.opener in likely:
            # Django and PHP open a connection for each request.
            return session.opener, "inferred", 1.0
        if self.works.open and not (held or session.polls):
            works = self.works.candidates(process, call.started, opens_connection=session.is_new)
            likely += [work for work in works if self._makes_calls(work)] or works[: not likely]
        if not likely:
            return None, "inferred", 1.0
        if ids and (parent := self._claim_for(ids[0], likely)):
            return parent, "inferred", 1.0
        parent, certainty = self._sequences.likeliest(likely, call)
        return parent, "inferred", certainty

    def _just_answered(self, call: OpenCall, requests: list[OpenCall]) -> OpenCall | None:
        """A message that needs no reply may reach us after the response that was sent behind it."""
        may_hold_another = any(request.route.process is None for request in requests)
        if may_hold_another or call.route.process not in self._serving_processes:
            return None
        since = call.started - _OVERTAKEN_WITHIN_S
        lately = takewhile(lambda answered: answered[0] >= since, reversed(self._answered))
        return next((r for _, r in lately if r.route.process == call.route.process), None)

    def _for_finished_work(self, call: OpenCall, session: Session) -> OpenCall | None:
        """A work that pauses is taken for finished, but its own connection shows otherwise."""
        opener = session.opener
        if self._in_flight or session.polls or not (opener and is_work(opener.operation)):
            return None
        return opener if call.started - (opener.ended or 0) < REMEMBER_S else None

    def _note_serving(self, process: int) -> None:
        self._serving_processes[process] = None
        if len(self._serving_processes) > _MAX_PROCESSES:
            del self._serving_processes[next(iter(self._serving_processes))]

    def _unclaimed(self, requests: list[OpenCall], process: int | None) -> list[OpenCall]:
        """Return the requests that this process may be serving, though it holds none of them.

        nginx may hold them, and hand them to php-fpm in the same container. Or the process that
        holds one has started this process for it.
        """
        if not process:
            return requests
        if process in self._serving_processes:
            return [request for request in requests if not request.route.process]
        taken = (0, *self._serving_processes)
        free = [request for request in requests if request.route.process not in taken]
        return free if free or self.works.open else requests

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

    def _likely(self, newest_first: list[OpenCall], traced: bool) -> list[OpenCall]:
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
