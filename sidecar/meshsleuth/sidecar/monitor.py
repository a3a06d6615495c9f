"""The core that every protocol layer feeds. It follows each call from its start to its record.

A layer opens a call with `begin_request`, `begin_call` or `begin_work`, and ends it in one of four
ways: `answered`, `unanswered`, `caller_left` or `discard`. The monitor names the call, has
`linking/` place it in a transaction and the oracle judge it, and hands it to the recorder.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from functools import lru_cache

from meshsleuth.common.redaction.text import redact
from meshsleuth.contracts.fleet.heartbeats import Stall
from meshsleuth.contracts.naming.health_checks import KUBELET_AGENT, is_health_check
from meshsleuth.contracts.naming.spelling import NOT_FOUND_OPERATION
from meshsleuth.contracts.protocols.base import CONNECT, WireProtocol
from meshsleuth.contracts.protocols.envelopes.grpc_web import is_grpc_web
from meshsleuth.contracts.protocols.grpc import Grpc
from meshsleuth.contracts.protocols.http import IDEMPOTENCY_HEADERS, Http
from meshsleuth.contracts.protocols.long_polls import (
    is_long_poll,
    is_long_poll_body,
    is_waiting_rpc,
)
from meshsleuth.contracts.protocols.messaging.work import operation_of
from meshsleuth.contracts.protocols.parts import Delivered, Exchange
from meshsleuth.contracts.records import (
    ABANDONED,
    BACKGROUND,
    NEW_TARGET,
    OVERDUE,
    PAIRED,
    WAITED,
    Call,
)
from meshsleuth.sidecar.calls.open_call import OpenCall, Route
from meshsleuth.sidecar.calls.response_times import ResponseTimes
from meshsleuth.sidecar.calls.unfinished_bodies import STALLED_AFTER_S
from meshsleuth.sidecar.faults.active_rules import Faults
from meshsleuth.sidecar.linking.consumers.works import MAX_OPEN
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.linking.missed_calls import note_callee
from meshsleuth.sidecar.linking.propagation import (
    Fields,
    Header,
    header_for_callee,
    link_inbound,
    link_outbound,
    link_work,
)
from meshsleuth.sidecar.linking.publications import Publications, Publisher
from meshsleuth.sidecar.linking.sessions import Session
from meshsleuth.sidecar.linking.socket_owners import SocketOwners
from meshsleuth.sidecar.linking.trace_headers import TRACEPARENT
from meshsleuth.sidecar.otlp.export_reader import OTLP_INTAKE, ExportReader
from meshsleuth.sidecar.peers.external_hosts import ExternalHosts
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.policies import Policies, Policy
from meshsleuth.sidecar.recording.fields.field_sampler import FieldSampler
from meshsleuth.sidecar.recording.recent_targets import RecentTargets
from meshsleuth.sidecar.recording.recorder import Recorder
from meshsleuth.sidecar.verdicts import envelopes
from meshsleuth.sidecar.verdicts.abandoned_requests import AbandonedRequests
from meshsleuth.sidecar.verdicts.failure import Failure
from meshsleuth.sidecar.verdicts.oracle import Oracle
from meshsleuth.sidecar.verdicts.stalled_calls import SHORTEST_STALL_S, find_stalls

HALF_CLOSE_S = 0.05
"""A FIN this soon after a request is a half-close. A later one is a caller that gave up."""
_SHORTEST_TIME_OUT_S = 0.25
"""A guess. A request that ends sooner after an unanswered message did not wait for a reply."""
_REPORTED_AGES = 50

_storable = lru_cache(maxsize=1024)(redact)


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
        self.service = self.instance = service
        self.policies = policies
        self.faults = faults
        self.clock = clock
        self.roster = Roster()
        self.external_hosts = ExternalHosts()
        self.addons_may_answer = False
        """Then a call may never reach its callee, whose record is not to be missed."""
        self.unparsed_connections = 0
        self.hidden_by_tls: set[str] = set()
        self.owners = SocketOwners(linker, clock)
        self.works = linker.works
        self.publications = Publications(clock)
        self.queues = recorder.queues
        self.open: set[OpenCall] = set()
        self.oracle = Oracle()
        self.fields = FieldSampler(lambda service: policies[service].learns_fields, clock)
        self._recorder = recorder
        self._linker = linker
        self._exports = exports
        self._response_times: dict[tuple[str, str], ResponseTimes] = defaultdict(ResponseTimes)
        self._targets = RecentTargets()
        self._abandoned = AbandonedRequests(recorder.send)

    def begin_request(
        self,
        route: Route,
        method: str,
        target: str,
        fields: Fields,
        protocol: type[WireProtocol] = Http,
        body: bytes | None = None,
    ) -> tuple[OpenCall, Header | None]:
        """Open an HTTP or gRPC call. Also return the header, if any, that the request gains.

        `body` is given if all of it is at hand.
        """
        policy = self.policy_for(route, fields.get(b"host", b""))
        content_type = fields.get(b"content-type", b"") if method == "POST" else b""
        if content_type and protocol is Http and is_grpc_web(content_type):
            protocol = Grpc
        if self.faults.active:
            self._expect_targets_of_faults(route.service)
        if protocol is Grpc:
            operation = policy.namer.name_rpc(target)
        else:
            operation = policy.namer.name(method, target)
        call = OpenCall(route, protocol, method, target, operation, self.clock(), policy.deadline_s)
        if (policy.background and any(map(call.is_selected_by, policy.background))) or (
            is_health_check(operation, fields.get(b"user-agent", b""))
            and operation not in policy.foreground
        ):
            call.is_health_check = True
            call.is_probe = fields.get(b"user-agent", b"").startswith(KUBELET_AGENT)
        is_export = False
        if route.inbound:
            header = link_inbound(
                call, fields, self._linker, add_traceparent=policy.add_traceparent
            )
        else:
            is_export = self._exports.recognise(call, fields)
            self._link_outbound(call, fields, is_export or route.service == OTLP_INTAKE)
            if self.faults.active:
                self.faults.follow_aim(call)
            header = header_for_callee(call)
        if call.aim:
            call.idempotency_key = next(filter(None, map(fields.get, IDEMPOTENCY_HEADERS)), None)
        self.open.add(call)
        if method == "GET" and self._targets.is_new(route.service, target, call.started):
            call.flags |= NEW_TARGET
        if (
            is_waiting_rpc(target)
            if protocol is Grpc
            else is_long_poll(method, target, fields, body)
        ):
            call.flags |= WAITED
        if call.callee_has_sidecar or is_export:
            return call, header
        if policy.checker:
            self.oracle.watch(call, policy.checker)
        if protocol is Grpc:
            envelopes.keep_trailers(call, fields)
        elif content_type:
            if body is None or envelopes.may_be_in(body):
                envelopes.keep_request(call, content_type)
        elif method == "GET" and ("query=" in target or "extensions=" in target):
            self._open_envelope(call)
        return call, header

    def request_ended(self, call: OpenCall) -> None:
        """For a call whose request is being kept."""
        assert call.request
        call.request.complete = True
        if call.request.body and is_long_poll_body(call.request.body):
            call.flags |= WAITED
        if call.request.may_name_call and call.ended is None:
            self._open_envelope(call)

    def _open_envelope(self, call: OpenCall) -> None:
        if (envelope := envelopes.in_request(call)) is None:
            return
        call.envelope, policy = envelope, self.policies[call.route.service]
        if envelope.operation:
            call.also_named = call.operation
            call.operation = policy.namer.for_now(_storable(envelope.operation))
            if not call.parent_id and any(map(call.is_selected_by, policy.background)):
                call.is_health_check, call.flags = True, call.flags | BACKGROUND
            if policy.checker:
                self.oracle.watch(call, policy.checker)
        envelopes.keep_response(call)

    def begin_call(
        self,
        route: Route,
        protocol: type[WireProtocol],
        exchange: Exchange,
        session: Session,
        server_name: bytes = b"",
    ) -> OpenCall:
        """Open a call that a decoder has found. It carries no headers."""
        policy = self.policy_for(route, server_name)
        call = self._named_call(route, protocol, exchange.operation, policy)
        call.statement, call.streaming = exchange.statement, exchange.blocks
        call.also_named = CONNECT if exchange.stands_for_connect else None
        call.is_health_check |= exchange.is_background
        if route.inbound:
            link_inbound(call, {}, self._linker, add_traceparent=False)
            is_recorded_here = not route.meshed
        else:
            session.in_transaction = exchange.in_transaction
            session.polls = exchange.blocks or exchange.polls
            fields = {TRACEPARENT: exchange.traceparent} if exchange.traceparent else {}
            self._link_outbound(call, fields, route.service == OTLP_INTAKE, session)
            # A tentative call leaves no record, so it must not count as a request's nth.
            if self.faults.active and not exchange.is_tentative:
                self.faults.follow_aim(call)
            is_recorded_here = True
        self.open.add(call)
        if exchange.blocks:
            call.flags |= WAITED
        elif policy.checker and is_recorded_here:
            self.oracle.watch(call, policy.checker)
        return call

    def _named_call(
        self, route: Route, protocol: type[WireProtocol], operation: str, policy: Policy
    ) -> OpenCall:
        operation = policy.namer.admit(_storable(operation))
        call = OpenCall(route, protocol, "", "", operation, self.clock(), policy.deadline_s)
        if policy.background:
            call.is_health_check = any(map(call.is_selected_by, policy.background))
        return call

    def rename(self, call: OpenCall, operation: str) -> None:
        call.operation = self.policies[call.route.service].namer.admit(operation)

    def begin_work(
        self,
        broker: Route,
        protocol: type[WireProtocol],
        delivery: Delivered,
        publisher: Publisher | None,
    ) -> OpenCall:
        """Open the handling of a message. It has no deadline, since it may wait for its turn."""
        if len(self.works.open) >= MAX_OPEN:
            self.end_work(next(iter(self.works.open)))
        route, message = Route(True, self.service, broker.upstream), delivery.message
        policy = self.policy_for(route, b"")
        work = self._named_call(route, protocol, operation_of(message), policy)
        work.caller, work.possible_errors = broker.service, ()
        fields = {TRACEPARENT: message.traceparent} if message.traceparent else {}
        link_work(work, fields, self._linker, publisher)
        self.works.add(work, broker, delivery.tag)
        if policy.checker:
            self.oracle.watch(work, policy.checker)
        return work

    def end_work(self, work: OpenCall, refusal: str | None = None) -> None:
        self.works.begin(work, work.progressed)
        work.error = refusal or work.error
        self.answered(work, at=work.progressed)

    def end_quiet_works(self) -> None:
        for work in self.works.over(self.clock()):
            self.end_work(work)

    def _link_outbound(
        self, call: OpenCall, fields: Fields, is_telemetry: bool, session: Session | None = None
    ) -> None:
        call.caller = self.service
        linker = None if is_telemetry else self._linker
        link_outbound(call, fields, linker, session, may_not_arrive=self.addons_may_answer)

    def _expect_targets_of_faults(self, service: str) -> None:
        """A fault must hit the operation that it names, whatever the namer has learned so far."""
        for active in self.faults.active.values():
            rule = active.rule
            # `explore` aims at every name that it sees, and must not keep them from collapsing.
            if rule.service == service and rule.operation and not rule.aim:
                self.policies[service].namer.expect(rule.operation)

    def policy_for(self, route: Route, host: bytes) -> Policy:
        if route.roster is not self.roster:
            self.roster.resolve(route)
            route.was_meshed |= route.meshed
            route.instance = self.roster.instance_of(route, self.instance)
        if not route.service:
            route.service = self.external_hosts.name(route.upstream.host, host)
        return self.policies[route.service]

    def answered(
        self, call: OpenCall, *, whole: bool = True, at: float | None = None
    ) -> Awaitable[object] | None:
        """Judge a call that got its response. Return what to wait for if a probe is under way."""
        if call.response:
            envelopes.read_response(call, call.response)
        if not self._close(call, at):
            if call.early_pass:
                self._revise(call, self.oracle.judge_status(call))
            return None
        if failure := self.oracle.judge_status(call):
            self._record(call, failure)
            return None
        self._note_answer(call, whole)
        return self.oracle.judge_content(call, self._record)

    def _note_answer(self, call: OpenCall, whole: bool) -> None:
        if call.flags & WAITED:
            return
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
        if call.is_long_poll:
            return True
        body = call.unfinished_body
        return body.is_stream(self._times_of(call)) if body else call.streaming

    def unanswered(self, call: OpenCall, reason: str, *, is_overdue: bool = False) -> None:
        if self._close(call):
            self._record(call, Failure("no_response", reason, is_overdue))
        elif call.early_pass:
            self._revise(call, Failure("no_response", reason))

    def _revise(self, call: OpenCall, failure: Failure | None) -> None:
        record, call.early_pass = call.early_pass, None
        if record and failure and not call.caller_has_left:
            self._recorder.fail_after_all(record, call, failure, self.clock())

    def caller_left(self, call: OpenCall) -> None:
        """Fail the call if its caller was waiting for the service, and had waited too long."""
        call.caller_has_left = True
        if call.ended is not None:
            return
        now = self.clock()
        is_flowing = call.status is not None and call.quiet_s(now) < STALLED_AFTER_S
        if call.is_long_poll and call.status is None:
            self._pass_unanswered(call)
        elif is_flowing or self.is_stream(call) or self.oracle.judge_status(call):
            self.answered(call, whole=False)
        elif call.protocol.is_opaque and not self._someone_waits_for(call):
            self.discard(call)
        else:
            self._close(call)
            self._record_abandoned(call, now - call.started)

    def _pass_unanswered(self, call: OpenCall) -> Call | None:
        """There is no response for a check to read."""
        self._close(call)
        return self._record(call, None)

    def out_of_sight(self, call: OpenCall) -> None:
        """For a call whose caller exited without waiting, which is no failure of the callee."""
        if call.protocol.is_opaque:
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
        elif call.parent and call.protocol.carries_headers:
            call.parent.children -= 1
        self.oracle.forget(call)
        self.fields.end(call, None, None)

    def open_ages_s(self) -> list[float]:
        """Return the ages of the oldest requests for which a call still awaits its answer."""
        now = self.clock()
        awaited = (
            call
            for call in self.open
            if not (call.protocol.is_opaque or call.flags & (BACKGROUND | WAITED))
            and not self.is_stream(call)
        )
        ages_s = {round(now - (call.parent or call).started, 3) for call in awaited}
        return sorted(ages_s)[-_REPORTED_AGES:]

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
            if call.is_long_poll and call.status is None:
                call.early_pass = self._pass_unanswered(call)
            elif self.is_stream(call):
                self.answered(call, whole=False)
            elif call in excused:
                call.progressed = now
            elif call.quiet_s(now) < call.deadline_s:
                call.progressed = now - call.quiet_s(now)
            elif call.protocol.is_opaque and not self._someone_waits_for(call):
                self.discard(call)
            else:
                what = "no response" if call.status is None else "the response stalled"
                reason = f"{what} by the deadline of {call.deadline_s:g} s"
                self.unanswered(call, reason, is_overdue=True)

    def stalls(self, held_up: Callable[[], Collection[OpenCall]]) -> list[Stall]:
        now = self.clock()
        quiet = [call for call in self.open if call.quiet_s(now) >= SHORTEST_STALL_S]
        excused = held_up() if quiet else ()
        waiting = [call for call in quiet if not (call in excused or self.is_stream(call))]
        return find_stalls(waiting, self._times_of, now)

    def _someone_waits_for(self, call: OpenCall) -> bool:
        """Tell a hanging query from a message that needs no reply, such as a broker's ack."""
        if call.parent is None or call.outlived_its_request:
            return False
        gave_up = self.clock() if call.parent.ended is None else call.parent.ended
        return gave_up - call.progressed > _SHORTEST_TIME_OUT_S

    def _close(self, call: OpenCall, at: float | None = None) -> bool:
        if call.ended is not None:
            return False
        now = self.clock()
        call.ended = at or now
        self.open.discard(call)
        self._settle_name(call)
        if call.route.inbound:
            self._linker.leave(call, now)
        else:
            self._linker.call_ended(call, now)
        return True

    def _settle_name(self, call: OpenCall) -> None:
        """Only the answer shows whether the page exists, and so what name is to be stored."""
        route = call.route
        namer = self.policies[route.service].namer
        if call.protocol is Grpc:
            operation = namer.learn_rpc(call.target, call.status, call.grpc_status)
        elif call.protocol.carries_headers:
            by_path = call.also_named or call.operation
            operation = namer.learn(by_path, call.method, call.target, call.status)
            if call.also_named and operation != NOT_FOUND_OPERATION:
                operation = namer.admit(call.operation)
        else:
            return
        if operation != call.operation:
            call.operation = operation
            note_callee(call)

    def _record(self, call: OpenCall, failure: Failure | None, skipped: int = 0) -> Call | None:
        self.oracle.forget(call)
        if failure and failure.is_overdue:
            call.flags |= OVERDUE
        if call.request:
            self._exports.read(call)
        response, record = call.response, None
        if call.route.service != OTLP_INTAKE:
            record = self._recorder.record(call, failure, skipped, self.roster)
        if response:
            self.fields.end(call, response, record)
        return record
