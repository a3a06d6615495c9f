"""Turn OTLP exports into records, whatever transport they came by."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import batched
from typing import Final, Literal

from google.protobuf.message import Message
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2
from redis.asyncio import Redis

from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.faults.rules import HISTORY_S
from meshsleuth.contracts.naming.spelling import MAX_OPERATIONS, OTHER_OPERATION
from meshsleuth.contracts.records import Record, Span, Spans
from meshsleuth.contracts.redis import keys
from meshsleuth.contracts.redis.keys import PARTITIONS, partition_of
from meshsleuth.contracts.spans import otlp
from meshsleuth.contracts.spans.reader import BadSpanError, Reading
from meshsleuth.diagnoser.ingest.submission import submit
from meshsleuth.diagnoser.otlp_intake.covered_services import CoveredServices
from meshsleuth.diagnoser.otlp_intake.error_samples import ErrorSamples
from meshsleuth.diagnoser.spans.naming import SpanNamer

type Signal = Literal["traces", "metrics", "logs"]

MAX_SERVICES: Final = 2_000
"""Counting the hosts that spans name as their callees."""
_SPANS_PER_RECORD = 100
_OLDEST_S = 30.0
_AT_ONCE = 2
_BAD_SPAN = "A span needs a trace id of 16 bytes, a span id of 8 bytes and a start time."
_TOO_MANY_SERVICES = (
    f"More than {MAX_SERVICES:,} services have reported. Keep ids out of service.name."
)


@dataclass
class _Taken:
    records: dict[int, list[Record]] = field(default_factory=lambda: defaultdict(list))
    renames: dict[str, str] = field(default_factory=dict)
    rejected: int = 0
    reason: str = ""

    def reject(self, count: int, reason: str) -> None:
        self.rejected, self.reason = self.rejected + count, reason

    def add_exceptions(self, reports: Iterable[Report]) -> None:
        for report in reports:
            # The trace id may be an alias, and then any partition may hold its transaction.
            for number in range(PARTITIONS if report.trace else 1):
                self.records[number].append(report.amendment())


class Intake:
    def __init__(self, redis: Redis, *, behind_sidecars: bool = False) -> None:
        """With `behind_sidecars`, a service's sidecar has read each export on its way here."""
        self._redis = redis
        self._behind_sidecars = behind_sidecars
        self._covered = CoveredServices(redis)
        self._operations: dict[str, set[str]] = {}
        self._namer, self._naming = SpanNamer(), threading.Lock()
        self._error_samples = ErrorSamples()
        self._turn = asyncio.Semaphore(_AT_ONCE)

    async def take(self, signal: Signal, body: bytes, is_json: bool) -> Message:
        """Store an export, and return the protocol's response to it."""
        covered = await self._covered.read()
        read = {"traces": self._traces, "metrics": self._metrics, "logs": self._logs}[signal]
        taken = _Taken()
        async with self._turn:
            response = await asyncio.to_thread(read, body, is_json, covered, taken)
        if taken.renames:
            await self._redis.hset(keys.RENAMES, mapping=taken.renames)  # type: ignore[arg-type]
            await self._redis.expire(keys.RENAMES, HISTORY_S)
        await submit(self._redis, taken.records)
        return response

    def _traces(
        self, body: bytes, is_json: bool, covered: Collection[str], taken: _Taken
    ) -> Message:
        for resource in otlp.read_traces(body, is_json):
            service = otlp.service_of(resource.resource)
            sent = otlp.spans_in(resource)
            if not self._admits(service):
                taken.reject(len(sent), _TOO_MANY_SERVICES)
                continue
            reports = list(otlp.exceptions_in_traces([resource]))
            # Its sidecar records a service's calls, but only the service knows its exceptions.
            if service.lower() not in covered:
                self._add_spans(service, sent, taken)
                errors = [*map(otlp.ReportedError.of, reports)]
                self._count_errors(resource.resource, errors, taken, in_spans=True)
            taken.add_exceptions(reports)
        response = ExportTraceServiceResponse()
        if taken.rejected:
            response.partial_success.rejected_spans = taken.rejected
            response.partial_success.error_message = taken.reason
        return response

    def _add_spans(self, service: str, sent: list[trace_pb2.Span], taken: _Taken) -> None:
        traces: dict[str, list[Span]] = defaultdict(list)
        readings: list[Reading] = []
        for given in sent:
            try:
                span, raw_path = otlp.reading_of(given, service)
            except BadSpanError:
                taken.reject(1, _BAD_SPAN)
                continue
            if span.peer and not self._admits(span.peer):
                span.peer = OTHER_OPERATION
            readings.append((span, raw_path))
            traces[given.trace_id.hex()].append(span)
        with self._naming:
            self._namer.rename(readings)
            taken.renames |= self._namer.take_renames()
        for span, _ in readings:
            self._cap_operations(span)
        # Only the service's own clock is read: its newest span is taken to have just ended.
        ends_ns = {trace: max(span.end_ns for span in spans) for trace, spans in traces.items()}
        newest_ns = max(ends_ns.values(), default=0)
        for trace, spans in traces.items():
            at_s = -min(_OLDEST_S, (newest_ns - ends_ns[trace]) / 1e9)
            for some in batched(spans, _SPANS_PER_RECORD):
                taken.records[partition_of(trace)].append(Spans(trace, at_s, list(some)))

    def _metrics(
        self, body: bytes, is_json: bool, covered: Collection[str], taken: _Taken
    ) -> Message:
        for service, source, metrics in otlp.metrics_in(body, is_json):
            if not self._admits(service):
                taken.reject(len(metrics.levels) + len(metrics.totals), _TOO_MANY_SERVICES)
            elif not (self._behind_sidecars and service.lower() in covered):
                taken.records[partition_of(service)].append(metrics.as_sample(service, source, 0))
        response = metrics_service_pb2.ExportMetricsServiceResponse()
        if taken.rejected:
            response.partial_success.rejected_data_points = taken.rejected
            response.partial_success.error_message = taken.reason
        return response

    def _logs(self, body: bytes, is_json: bool, covered: Collection[str], taken: _Taken) -> Message:
        for resource in otlp.read_logs(body, is_json):
            service = otlp.service_of(resource.resource)
            has_sidecar = service.lower() in covered
            if not self._admits(service) or (has_sidecar and self._behind_sidecars):
                continue
            reports = list(otlp.exceptions_logged_by(resource))
            taken.add_exceptions(reports)
            if not has_sidecar:
                errors = [
                    *map(otlp.ReportedError.of, reports),
                    *otlp.error_lines_logged_by(resource),
                ]
                self._count_errors(resource.resource, errors, taken, in_spans=False)
        return ExportLogsServiceResponse()

    def _count_errors(
        self, resource: Resource, errors: list[otlp.ReportedError], taken: _Taken, *, in_spans: bool
    ) -> None:
        service, instance = otlp.service_of(resource), otlp.instance_of(resource)
        for sample in self._error_samples.of(service, instance, errors, in_spans=in_spans):
            taken.records[partition_of(service)].append(sample)

    def _admits(self, service: str) -> bool:
        if len(self._operations) < MAX_SERVICES:
            self._operations.setdefault(service, set())
        return service in self._operations

    def _cap_operations(self, span: Span) -> None:
        # Only these become operations. The many names of internal spans must not crowd them out.
        if span.kind != "internal" or span.parent is None:
            known = self._operations.get(span.peer or span.service, set())
            if len(known) < MAX_OPERATIONS:
                known.add(span.name)
            span.name = span.name if span.name in known else OTHER_OPERATION
