"""Turn judged calls into records and traffic counts."""

from meshsleuth.common.redaction import redact
from meshsleuth.contracts.protocols import grpc, http
from meshsleuth.contracts.records import CALLER_VIEW, OBSERVED, PAIRED, WAITED, Alias, Call
from meshsleuth.sidecar.calls.open_call import Callee, OpenCall
from meshsleuth.sidecar.linking.missed_calls import MissedCalls
from meshsleuth.sidecar.linking.propagation import INHERITED_FLAGS
from meshsleuth.sidecar.linking.trace_headers import new_call_id, traceparent_parts
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.recording.outbox import Outbox
from meshsleuth.sidecar.recording.traffic_counts import TrafficCounts
from meshsleuth.sidecar.verdicts.failure import Failure


class Recorder:
    def __init__(self, outbox: Outbox, traffic: TrafficCounts) -> None:
        self._outbox = outbox
        self._traffic = traffic
        self.queues = traffic.queues
        self._missed_calls = MissedCalls()

    def record(
        self, call: OpenCall, failure: Failure | None, skipped: int, roster: Roster
    ) -> Call | None:
        assert call.ended is not None
        duration_ms = (call.ended - call.started) * 1000
        parent, call.failed = call.parent, failure is not None
        # The linker remembers answered requests, which must not keep their messages alive.
        call.request = call.response = call.parent = call.unfinished_body = None
        if not (call.callee_has_sidecar or call.is_health_check):
            timed_ms = None if call.flags & WAITED else duration_ms
            self._traffic.count(call.route.service, call.failed, timed_ms)
        if parent:
            self._missed_calls.note_call(call, parent)
            parent.children += not call.protocol.carries_headers
        elif call.route.inbound and roster.directory.containers:
            for callee, cause in self._missed_calls.missed_calls(call, roster):
                self._record_missed(call, callee, cause)
        if call.flags & PAIRED and not call.protocol.carries_headers:
            # No header ties this view to the caller's, so only the caller's counts, unless this
            # one is needed as the entry of the calls that it caused.
            if not call.children:
                return None
            call.flags &= ~PAIRED
        span = None
        if call.linking.given_traceparent and not call.flags & PAIRED:
            # The other end has no sidecar, and may report this call in its own spans.
            trace, span = traceparent_parts(call.linking.given_traceparent)
            if trace != call.trace:
                self._outbox.add(trace, Alias(trace))
        given = call.linking.carried_ids
        aliases = given[:1] if given and given[0] != call.trace else ()
        record = Call(
            call.trace,
            call.root,
            call.id,
            call.parent_id,
            "inferred" if call.link == "observed" else call.link,
            call.flags | OBSERVED if call.link == "observed" else call.flags,
            call.route.service,
            call.operation,
            call.caller,
            call.ended,
            duration_ms,
            call.status,
            failure and failure.phase,
            failure and failure.reason,
            call.children,
            (call.started - parent.started) * 1000 if parent else None,
            (*aliases, call.linking.own_trace) if call.linking.own_trace else aliases,
            skipped,
            call.faults,
            call.grpc_status,
            call.request_bytes,
            call.response_bytes,
            span,
            call.protocol.name,
            call.error_code
            or grpc.error_code_of(call.grpc_status)
            or http.error_code_of(call.status),
            call.statement,
            call.route.instance,
        )
        self.send(record)
        return record

    def send(self, record: Call) -> None:
        if record.reason:
            record.reason = redact(record.reason)
        self._outbox.add(record.trace, record)

    def _record_missed(self, request: OpenCall, callee: Callee, cause: str) -> None:
        assert request.ended is not None
        request.children += 1
        if not request.is_health_check:
            self._traffic.count(callee.service, True, None)
        record = Call(
            trace=request.trace,
            root=request.root,
            id=new_call_id(),
            parent=request.id,
            link="inferred",
            flags=CALLER_VIEW | request.flags & INHERITED_FLAGS,
            service=callee.service,
            operation=callee.operation,
            caller=request.route.service,
            at_s=request.ended,
            duration_ms=None,
            phase="no_response",
            reason=cause,
            protocol=callee.protocol,
        )
        self.send(record)
