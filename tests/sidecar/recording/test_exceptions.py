"""Exceptions that a service exports or logs, with no change to it."""

import time

import grpc
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanKind

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.exception_reports import Report
from meshsleuth.contracts.records import Amendment
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.linker import Linker
from meshsleuth.sidecar.recording.exception_reports import ExceptionReports
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for
from tests.support.harness import Mesh, fetch, free_port, new_trace
from tests.support.servers import App


@pytest.fixture(scope="module")
def exporting(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("otlp")) as mesh, App() as app, App() as collector:
        intake = free_port()
        door, exits = mesh.add_sidecar(
            "quotes", app.port, {"jaeger": collector.port}, f"--otlp=127.0.0.1:{intake}"
        )
        mesh.wait_until_ready()
        yield mesh, door, {"intake": intake, "collector": exits["jaeger"]}


def over_http(port, span):
    exporter = OTLPSpanExporter(f"http://127.0.0.1:{port}/v1/traces", compression=Compression.Gzip)
    assert exporter.export([span]) == SpanExportResult.SUCCESS


def over_grpc(port, span):
    with grpc.insecure_channel(f"127.0.0.1:{port}", compression=grpc.Compression.Gzip) as channel:
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        assert export(encode_spans([span]).SerializeToString(), timeout=10) == b""


def as_log(port, span):
    details = {"exception.type": "KeyError", "exception.message": "'price'"}
    record = {
        "traceId": f"{span.context.trace_id:032x}",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in details.items()],
    }
    export = {"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}
    assert fetch(port, "/v1/logs", "POST", export).json == {}


@pytest.mark.parametrize(
    ("send", "to"),
    [(over_http, "intake"), (over_grpc, "intake"), (as_log, "intake"), (over_http, "collector")],
)
def test_an_exported_exception_fails_the_call_under_the_sidecars_name(exporting, send, to):
    mesh, door, ports = exporting
    trace, headers = new_trace()
    fetch(door, headers=headers)
    with TracerProvider().get_tracer("test").start_as_current_span("x", extract(headers)) as span:
        span.record_exception(KeyError("price"))

    send(ports[to], span)

    (call,) = mesh.transaction(trace, verdict="fail")["calls"]
    assert (call["service"], call["status"], call["reason"]) == ("quotes", 200, "KeyError: 'price'")
    assert "{otlp}" not in mesh.sidecar_counts()


@pytest.mark.parametrize(
    ("logged_s", "by_trace", "attached_to"),
    [
        pytest.param(1.5, None, "first", id="one-in-flight"),
        pytest.param(2.5, None, "", id="two-in-flight"),
        pytest.param(2.5, "first", "first", id="two-in-flight-and-an-id"),
        pytest.param(4.02, None, "second", id="stamped-just-after-the-response"),
        pytest.param(5.0, None, None, id="none-in-flight"),
    ],
)
def test_a_logged_exception_needs_an_id_or_a_single_request(logged_s, by_trace, attached_to):
    now, linker, outbox, calls = 0.0, Linker(), Outbox("boot"), {}
    monitor = monitor_for("web", outbox, lambda: now, linker)
    for now, name in ((1.0, "first"), (2.0, "second")):  # noqa: B007 (the clock reads it)
        calls[name] = monitor.begin_request(Route(True, "web", Address("web", 80)), "GET", "/", {})[
            0
        ]
    for now, name in ((3.0, "first"), (4.0, "second")):  # noqa: B007
        monitor.answered(calls[name])
    traces = {name: call.trace for name, call in calls.items()} | {"": ""}

    report = Report("boom", time.time() - (6 - logged_s), traces.get(by_trace))
    ExceptionReports(linker, outbox, lambda: 6.0, lambda: ("web", "web-1")).take(report)

    records = (record for batch in outbox.batches(0).values() for record in batch.records)
    amended = [record.trace for record in records if isinstance(record, Amendment)]
    assert amended == ([] if attached_to is None else [traces[attached_to]])


def test_an_exception_in_a_client_span_fails_the_call_to_its_peer(exporting):
    mesh, door, ports = exporting
    trace, headers = new_trace()
    fetch(door, headers=headers)
    begin = TracerProvider().get_tracer("test").start_as_current_span
    with begin("x", extract(headers), SpanKind.CLIENT, {"peer.service": "bank"}) as span:
        span.record_exception(TimeoutError())

    over_http(ports["intake"], span)

    calls = mesh.transaction(trace, verdict="fail")["calls"]
    assert [(c["service"], c["verdict"]) for c in calls] == [("quotes", "pass"), ("bank", "fail")]
