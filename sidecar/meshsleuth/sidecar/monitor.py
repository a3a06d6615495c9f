"""The core that every protocol layer feeds: ids, the oracle, faults and records."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import cast

from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.contracts.naming.health_checks import is_health_check
from meshsleuth.contracts.records import (
    ABANDONED,
    BACKGROUND,
    CALLER_VIEW,
    DETACHED,
    OVERDUE,
    PAIRED,
    Call,
    Link,
)
from meshsleuth.sidecar.calls.open_call import Callee, OpenCall, Protocol, Route
from meshsleuth.sidecar.calls.response_times import ResponseTimes
from meshsleuth.sidecar.calls.unfinished_bodies import STALLED_AFTER_S
from meshsleuth.sidecar.faults.active_rules import Faults
from meshsleuth.sidecar.linking import trace_headers
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.otlp.export_reader import OTLP_INTAKE, ExportReader
from meshsleuth.sidecar.peers.external_hosts import ExternalHosts
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.policies import Policies, Policy
from meshsleuth.sidecar.recording.recorder import INHERITED_FLAGS, Recorder
from meshsleuth.sidecar.verdicts.abandoned_requests import AbandonedRequests
from meshsleuth.sidecar.verdicts.oracle import Failure, judge_status
from meshsleuth.sidecar.verdicts.stalled_calls import SHORTEST_STALL_S, find_stalls

HALF_CLOSE_S = 0.05
"""A FIN this soon after a request is a half-close. A later one is a caller that gave up."""
_SHORTEST_TIME_OUT_S = 0.25

type Fields = Mapping[bytes, bytes]
type Header = tuple[bytes, bytes]


class Monitor:
    def __init__(
        self,
        service: str,
        policies: Policies,
        linker: Linker,
        recorder: Recorder,
        exports: ExportReader,
        faults: Faults,
        clock: Callable[[], float],
    ) -> None:
        self.service = service
        self.policies = policies
        self.faults = faults
        self.clock = clock
        self.roster = Roster()
        self.external_hosts = ExternalHosts()
        self.addons_may_answer = False
        """Then a call may never reach its callee, whose record is not to be missed."""
        self.unparsed_connections = 0
        self.open: set[OpenCall] = set()
        self.judging: set[asyncio.Task[None]] = set()
        self._recorder = recorder
        self._linker = linker
        self._exports = exports
        self._response_times: dict[tuple[str, str], ResponseTimes] = defaultdict(ResponseTimes)
        self._abandoned = AbandonedRequests(recorder.send)

    def begin_request(
        self, route: Route, method: str, target: str, fields: Fields, protocol: Protocol = "http"
    ) -> tuple[OpenCall, Header | None]:
        """Open a call. Also return the header, if any, that the request gains on its way."""
        policy = self._policy_for(route, fields.get(b"host", b""))
        if self.faults.active:
            self._expect_targets_of_faults(route.service)
        if protocol == "grpc":
            operation = policy.namer.name_rpc(target)
        else:
            operation = policy.namer.name(method, target)
        call = OpenCall(route, protocol, method, target, operation, self.clock(), policy.deadline_s)
        if operation in policy.background or (
            is_health_check(operation, fields.get(b"user-agent", b""))
            and operation not in policy.foreground
        ):
            call.is_health_check = True
        if not route.inbound:
            self._exports.recognise(call, fields)
        traceparent = fields.get(trace_headers.TRACEPARENT)
        w3c_id = trace_headers.traceparent_id(traceparent)
        ids = trace_headers.other_ids(fields)
        if w3c_id:
            ids = (w3c_id, *ids)
            call.given_traceparent = traceparent
        header = None
        if route.inbound:
            ids = ids or (trace_headers.new_trace_id(),)
            self._arrive(call, ids, fields.get(trace_headers.MESH_HEADER))
            if not w3c_id and policy.add_traceparent:
                # Never the id from our own header, which may rest on a guess.
                traceparent = trace_headers.make_traceparent(ids[0], call.id, fields)
                header = (trace_headers.TRACEPARENT, traceparent)
            call.traceparent = traceparent
        else:
            self._depart(call, ids, traceparent)
            if call.parent:
                call.parent.children += 1
            if call.callee_has_sidecar:
                call.flags |= 0 if self.addons_may_answer else PAIRED
                header = (trace_headers.MESH_HEADER, trace_headers.make_mesh_header(call))
        if policy.checker and not (call.callee_has_sidecar or call.export):
            policy.checker.prepare(call)
        return call, header

    def begin_turn(self, route: Route, server_name: bytes) -> OpenCall:
        """Open a call for bytes that we cannot read, and that may never get a reply."""
        policy = self._policy_for(route, server_name)
        operation = policy.namer.admit(f"tcp {route.upstream.port}")
        call = OpenCall(route, "tcp", "", "", operation, self.clock(), policy.deadline_s)
        call.is_health_check = operation in policy.background
        if route.inbound:
            self._arrive(call, (trace_headers.new_trace_id(),), None)
            if route.meshed:
                # The caller's sidecar records this turn, and applies the rules that name a caller.
                call.flags |= PAIRED
                call.caller = None
        else:
            self._depart(call, (), None)
        return call

    def _expect_targets_of_faults(self, service: str) -> None:
        """A fault must hit the operation that it names, whatever the namer has learned so far."""
        for active in self.faults.active.values():
            if active.rule.service == service and active.rule.operation:
                self.policies[service].namer.expect(active.rule.operation)

    def _policy_for(self, route: Route, host: bytes) -> Policy:
        if route.roster is not self.roster:
            self.roster.resolve(route)
            route.was_meshed |= route.meshed
        if not route.service:
            route.service = self.external_hosts.name(route.upstream.host, host)
        return self.policies[route.service]

    def _arrive(self, call: OpenCall, ids: tuple[str, ...], mesh_header: bytes | None) -> None:
        if mesh_header and (mesh := trace_headers.read_mesh_header(mesh_header)):
            call.trace, call.root, call.id = mesh.trace, mesh.root, mesh.call
            call.parent_id, call.caller = mesh.parent or None, mesh.caller
            call.link = cast(Link, mesh.link)
            call.flags = int(mesh.flags) & INHERITED_FLAGS | PAIRED
        else:
            call.trace = ids[0]
            call.root = call.id = trace_headers.new_call_id()
            call.caller = call.route.caller
            if call.is_health_check:
                call.flags = BACKGROUND
        call.carried_ids = ids
        self._linker.enter(call)
        self.open.add(call)

    def _depart(self, call: OpenCall, ids: tuple[str, ...], traceparent: bytes | None) -> None:
        route = call.route
        call.id = trace_headers.new_call_id()
        call.caller = self.service
        call.callee_has_sidecar = route.meshed
        is_telemetry = call.export or route.service == OTLP_INTAKE
        parent, link = (
            (None, call.link) if is_telemetry else self._linker.parent_of(call, ids, traceparent)
        )
        if parent:
            call.trace, call.root = parent.trace, parent.root
            call.parent, call.parent_id, call.link = parent, parent.id, link
            call.flags = CALLER_VIEW | parent.flags & INHERITED_FLAGS
            if parent.ended is not None:
                call.flags |= DETACHED
            if route.peer:
                parent.callees = parent.callees or {}
                parent.callees[route.service] = Callee(
                    route.service, call.operation, route.upstream.port
                )
        else:
            call.trace, call.root = ids[0] if ids else trace_headers.new_trace_id(), call.id
            call.flags = CALLER_VIEW | BACKGROUND
        self.open.add(call)

    def answered(self, call: OpenCall, *, whole: bool = True) -> Awaitable[object] | None:
        """Judge a call that got its response. Return what to wait for if a probe is under way."""
        if not self._close(call):
            return None
        failure = judge_status(call)
        if not failure:
            self._note_answer(call, whole)
        if failure or not call.checks:
            self._record(call, failure)
            return None
        return self._check(call)

    def _note_answer(self, call: OpenCall, whole: bool) -> None:
        times = self._times_of(call)
        if whole:
            now = times.answered_at = call.ended or 0.0
            times.seconds.append(now - call.started)
            if self._abandoned.in_doubt:
                self._abandoned.review(times, now)
        elif (body := call.unfinished_body) and body.has_begun and body.is_stream(times):
            times.streams += 1

    def _times_of(self, call: OpenCall) -> ResponseTimes:
        return self._response_times[call.route.service, call.operation]

    def is_stream(self, call: OpenCall) -> bool:
        body = call.unfinished_body
        return body.is_stream(self._times_of(call)) if body else call.streaming

    def unanswered(self, call: OpenCall, reason: str) -> None:
        if self._close(call):
            self._record(call, Failure("no_response", reason))

    def caller_left(self, call: OpenCall) -> None:
        """Fail the call if its caller was waiting for the service, and had waited too long."""
        call.tampering = None
        if call.ended is not None:
            return
        now = self.clock()
        is_flowing = call.status is not None and call.quiet_s(now) < STALLED_AFTER_S
        if is_flowing or self.is_stream(call) or judge_status(call):
            self.answered(call, whole=False)
        elif call.protocol == "tcp" and not self._someone_waits_for(call):
            self.discard(call)
        else:
            self._close(call)
            self._record_abandoned(call, now - call.started)

    def out_of_sight(self, call: OpenCall) -> None:
        """For a call whose caller exited without waiting, which is no failure of the callee."""
        if call.protocol == "tcp":
            self.discard(call)
        elif call.status is not None:
            self.answered(call, whole=False)
        elif self._close(call):
            call.flags |= ABANDONED
            self._record(call, None)

    def _record_abandoned(self, call: OpenCall, waited_s: float) -> None:
        call.flags |= ABANDONED
        # Between services, a caller that gives up has a time-out, and the callee has missed it.
        is_user = call.route.inbound and call.parent_id is None and not call.flags & PAIRED
        times = self._times_of(call)
        if is_user and times.is_ordinary_wait(waited_s):
            self._record(call, None)
            return
        reason = f"the caller gave up after {waited_s * 1000:.0f} ms"
        if call.status is not None:
            reason = f"the response stalled, and {reason}"
        if (record := self._record(call, Failure("no_response", reason))) and is_user:
            self._abandoned.doubt(record, times)

    def discard(self, call: OpenCall) -> None:
        """Forget what turned out to be no call, such as bytes that expect no reply."""
        if not self._close(call):
            return
        if call.children:
            self._record(call, None)
        elif call.parent and call.protocol != "tcp":
            call.parent.children -= 1

    def until_next_deadline_s(self) -> float:
        """Return a time in which no call can miss its deadline, even one that begins now."""
        now = self.clock()
        left_s = (call.progressed + call.deadline_s - now for call in self.open)
        return min([self.policies.shortest_deadline_s, *left_s])

    def enforce_deadlines(self, held_up: Callable[[], Collection[OpenCall]]) -> None:
        """`held_up` gives calls whose client has stopped reading, no fault of the server."""
        now = self.clock()
        overdue = [call for call in self.open if now - call.progressed >= call.deadline_s]
        excused = held_up() if overdue else ()
        for call in overdue:
            if self.is_stream(call):
                self.answered(call, whole=False)
            elif call in excused:
                call.progressed = now
            elif call.quiet_s(now) < call.deadline_s:
                call.progressed = now - call.quiet_s(now)
            elif call.protocol == "tcp" and not self._someone_waits_for(call):
                self.discard(call)
            else:
                what = "no response" if call.status is None else "the response stalled"
                call.flags |= OVERDUE
                self.unanswered(call, f"{what} by the deadline of {call.deadline_s:g} s")

    def stalls(self, held_up: Callable[[], Collection[OpenCall]]) -> list[Stall]:
        now = self.clock()
        quiet = [call for call in self.open if call.quiet_s(now) >= SHORTEST_STALL_S]
        excused = held_up() if quiet else ()
        waiting = [call for call in quiet if not (call in excused or self.is_stream(call))]
        return find_stalls(waiting, self._times_of, now)

    def _someone_waits_for(self, turn: OpenCall) -> bool:
        """Tell a hanging query from a message that needs no reply, such as a broker's ack."""
        if turn.parent is None or turn.outlived_its_request:
            return False
        gave_up = self.clock() if turn.parent.ended is None else turn.parent.ended
        return gave_up - turn.progressed > _SHORTEST_TIME_OUT_S

    def _close(self, call: OpenCall) -> bool:
        if call.ended is not None:
            return False
        call.ended = self.clock()
        self.open.remove(call)
        self._settle_name(call)
        if call.route.inbound:
            self._linker.leave(call, call.ended)
        else:
            self._linker.call_ended(call, call.ended)
        return True

    def _settle_name(self, call: OpenCall) -> None:
        """Only the answer shows whether the page exists, and so what name is to be stored."""
        route = call.route
        namer = self.policies[route.service].namer
        if call.protocol == "http":
            operation = namer.learn(call.operation, call.method, call.target, call.status)
        elif call.protocol == "grpc":
            operation = namer.learn_rpc(call.target, call.status, call.grpc_status)
        else:
            return
        if operation != call.operation:
            call.operation = operation
            if call.parent and call.parent.callees and route.service in call.parent.callees:
                call.parent.callees[route.service] = Callee(
                    route.service, operation, route.upstream.port
                )

    def _check(self, call: OpenCall) -> Awaitable[object] | None:
        checker = call.checker
        assert checker
        assert call.ended is not None
        scope = checker.scope_of(call, (call.ended - call.started) * 1000)
        failure, skipped = checker.judge_now(call, scope)
        if failure or not any(check.waits for check in call.checks):
            self._record(call, failure, skipped)
            return None

        async def finish() -> None:
            self._record(call, *await checker.judge_later(call, scope, skipped))

        task = asyncio.create_task(finish())
        self.judging.add(task)
        task.add_done_callback(self.judging.discard)
        return task if any(check.source.state for check in call.checks) else None

    def _record(self, call: OpenCall, failure: Failure | None, skipped: int = 0) -> Call | None:
        if call.request:
            self._exports.read(call)
        if call.route.service == OTLP_INTAKE:
            return None
        return self._recorder.record(call, failure, skipped, self.roster)
