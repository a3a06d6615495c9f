"""Spans, metrics and logs that come in by OTLP."""

import gzip
import json
import secrets
import time
from contextlib import ExitStack
from itertools import product

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource
from opentelemetry.trace import SpanKind

from tests.diagnoser.otlp_intake.traced import AUTHORIZED, traced_service, tracer_of
from tests.support.harness import MESHSLEUTH, Mesh, eventually, fetch, free_port, listens, new_trace
from tests.support.servers import App, planned

PROTOBUF, JSON = {"Content-Type": "application/x-protobuf"}, {"Content-Type": "application/json"}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """gateway (spans) > web (sidecar) > bank (spans) > ledger (spans) and quotes (sidecar)."""
    with ExitStack() as stack:
        mesh = stack.enter_context(Mesh(tmp_path_factory.mktemp("mixed")))
        web, quotes = stack.enter_context(App()), stack.enter_context(App())
        # The bank's SDK gives it another name than its caller's sidecar does.
        mesh.gateway, mesh.bank, mesh.ledger = (
            stack.enter_context(traced_service(name, mesh.url))
            for name in ("gateway", "bank-api", "ledger")
        )
        quotes_door, _ = mesh.add_sidecar("quotes", quotes.port)
        mesh.door, web.exits = mesh.add_sidecar("web", web.port, {"bank": mesh.bank.port})
        mesh.gateway.callees = [("web", mesh.door, {"calls": [{"to": "bank"}]})]
        mesh.bank.callees = [("ledger", mesh.ledger.port, {}), ("quotes", quotes_door, {})]
        mesh.wait_until_ready()
        yield mesh


def edges_of(transaction):
    services = {call["id"]: call["service"] for call in transaction["calls"]}
    return sorted((services.get(c["parent"], ""), c["service"]) for c in transaction["calls"])


def totals(mesh):
    return mesh.get("ranking")["transactions"]


def resource(service, **more):
    attributes = {"service.name": service, **more}.items()
    return {"attributes": [{"key": key, "value": {"stringValue": v}} for key, v in attributes]}


def span(trace, **more):
    now = time.time_ns()
    times = {"startTimeUnixNano": str(now - 10**6), "endTimeUnixNano": str(now)}
    return {
        "traceId": trace,
        "spanId": secrets.token_hex(8),
        "name": "job",
        "kind": 2,
        **times,
        **more,
    }


def post_spans(mesh, resource, *spans):
    export = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": spans}]}]}
    return mesh.api("/v1/traces", "POST", export)


def test_spans_and_sidecars_make_one_transaction_in_which_each_call_counts_once(mixed):
    before = totals(mixed)
    trace, headers = new_trace()

    assert fetch(mixed.gateway.port, headers=headers).status == 200

    expected = [
        ("", "gateway"),
        ("bank", "ledger"),
        ("bank", "quotes"),
        ("gateway", "web"),
        ("web", "bank"),
    ]

    # The spans give every edge, so they may stand alone until a sidecar's records arrive.
    def joined():
        transaction = mixed.transaction(trace, verdict="pass")
        assert edges_of(transaction) == expected
        reported = {call["service"] for call in transaction["calls"] if call["reported"]}
        assert {"gateway", "ledger"} <= reported <= {"gateway", "ledger", "bank"}
        return True

    eventually(joined)
    mixed.totals_reach(**before | {"passed": before["passed"] + 1})
    calls = {(e["caller"], e["callee"]): e["calls"] for e in mixed.get("topology")["edges"]}
    assert calls["web", "bank"] == calls["bank", "quotes"] == calls["bank", "ledger"]
    assert "bank-api" not in mixed.get("topology")["services"]


def test_a_service_behind_another_with_no_sidecar_is_ranked_first(mixed, monkeypatch):
    monkeypatch.setattr(mixed.ledger, "status", 500)
    before = totals(mixed)

    for _ in range(10):
        assert fetch(mixed.door, headers=planned(calls=[{"to": "bank"}])).status == 502

    def blamed():
        ranking = mixed.totals_reach(**before | {"failed": before["failed"] + 10})["ranking"]
        return [(entry["service"], entry["explains"]) for entry in ranking]

    eventually(lambda: blamed() == [("ledger", 10)])


def test_spans_under_an_id_that_a_service_made_up_do_not_count_again(mixed):
    before = totals(mixed)
    (trace, headers), (_, own) = new_trace(), new_trace()
    callees, mixed.bank.callees = mixed.bank.callees, []

    fetch(mixed.door, "/own", headers=headers | planned(calls=[{"to": "bank", "headers": own}]))
    mixed.bank.callees = callees

    assert edges_of(mixed.transaction(trace, calls=2)) == [("", "web"), ("web", "bank")]
    post_spans(mixed, resource("marker"), span(marker := new_trace()[0]))
    mixed.transaction(marker)
    mixed.totals_reach(**before | {"passed": before["passed"] + 2})


def test_a_trace_that_lacks_a_span_is_incomplete_until_it_comes(mixed):
    trace = new_trace()[0]
    root = span(trace)
    middle = span(trace, parentSpanId=root["spanId"])
    post_spans(mixed, resource("first"), root)
    post_spans(mixed, resource("third"), span(trace, parentSpanId=middle["spanId"]))
    mixed.transaction(trace, verdict="incomplete")

    post_spans(mixed, resource("second"), middle)

    whole = mixed.transaction(trace, verdict="pass")
    assert edges_of(whole) == [("", "first"), ("first", "second"), ("second", "third")]


def test_bad_spans_are_a_partial_success_and_our_own_are_never_taken_in(mixed):
    ours, good = new_trace()[0], new_trace()[0]
    post_spans(mixed, resource("echo", **{"telemetry.distro.name": "meshsleuth"}), span(ours))

    reply = post_spans(mixed, resource("<b>x</b>"), span(good), span(good, spanId=""), span(""))

    assert reply.json["partialSuccess"]["rejectedSpans"] == "2"
    assert mixed.transaction(good)["calls"][0]["service"] == "<b>x</b>"
    assert "echo" not in mixed.get("topology")["services"]


def test_a_logged_exception_fails_its_call(mixed):
    trace = new_trace()[0]
    post_spans(mixed, resource("mailer"), span(trace))
    details = [{"key": "exception.type", "value": {"stringValue": "SmtpError"}}]
    logs = [{"logRecords": [{"traceId": trace, "attributes": details}]}]

    mixed.api(
        "/v1/logs", "POST", {"resourceLogs": [{"resource": resource("mailer"), "scopeLogs": logs}]}
    )

    (call,) = mixed.transaction(trace, verdict="fail")["calls"]
    assert (call["phase"], call["reason"]) == ("exception", "SmtpError")


@pytest.mark.parametrize("through_sidecar", [False, True])
def test_metrics_from_the_real_sdk_become_series(mixed, through_sidecar):
    service, port = "till", mixed.api_port
    if through_sidecar:
        service, port = "safe", free_port()
        mixed.add_sidecar(service, free_port(), None, f"--otlp=127.0.0.1:{port}")
        mixed.wait_until_ready()
    exporter = OTLPMetricExporter(f"http://127.0.0.1:{port}/v1/metrics", headers=AUTHORIZED)
    provider = MeterProvider(
        [PeriodicExportingMetricReader(exporter)], Resource({"service.name": service})
    )
    provider.get_meter("test").create_up_down_counter("queue.depth").add(7)

    provider.shutdown()

    query = f"series?service={service}&metric=queue.depth"
    eventually(lambda: 7 in [point["value"] for point in mixed.get(query)["items"]])


@pytest.mark.parametrize("signal", ["traces", "metrics", "logs"])
@pytest.mark.parametrize(
    ("body", "headers", "status", "words"),
    [
        (b"\xff\xff", PROTOBUF, 400, "not an OTLP export"),
        (b"null", JSON, 400, "not an OTLP export"),
        (b"{}", JSON | {"Authorization": ""}, 401, "token"),
        (gzip.compress(bytes(2**25)), PROTOBUF | {"Content-Encoding": "gzip"}, 413, "16 MiB"),
    ],
    ids=["protobuf", "null", "token", "bomb"],
)
def test_an_error_is_a_status_in_the_requests_encoding(mixed, signal, body, headers, status, words):
    reply = mixed.api(f"/v1/{signal}", "POST", body, headers)

    assert (reply.status, reply.headers.get_content_type()) == (status, headers["Content-Type"])
    is_json = "json" in headers["Content-Type"]
    assert words in (
        json.loads(reply.body)["message"] if is_json else Status.FromString(reply.body).message
    )


def test_another_media_type_is_refused(mixed):
    assert mixed.api("/v1/traces", "POST", b"{}", {"Content-Type": "text/plain"}).status == 415


def test_the_intake_takes_grpc_with_no_token_and_serves_no_api(mixed):
    http, grpc = free_port(), free_port()
    flags = [f"--redis={mixed.redis_url}", f"--listen=127.0.0.1:{http}", f"--grpc=127.0.0.1:{grpc}"]
    mixed.spawn("intake", [*MESHSLEUTH, "intake", *flags])
    eventually(lambda: listens(grpc))
    exporter = GrpcExporter(f"http://127.0.0.1:{grpc}")

    with tracer_of("batch", exporter).start_as_current_span("run", kind=SpanKind.SERVER) as sent:
        pass

    exporter.shutdown()
    assert mixed.transaction(f"{sent.context.trace_id:032x}")["calls"][0]["service"] == "batch"
    assert fetch(http, "/metrics").status == 200
    assert [fetch(http, path).status for path in ("/", "/api/v1/faults")] == [404, 404]
    assert mixed.stop("intake") == 0


def test_a_path_segment_with_many_values_becomes_one_operation(mixed):
    words = ["".join(letters) for letters in product("bdklmnprst", "aeio", "lmnrs")]
    spans = [span(new_trace()[0], name=f"GET /users/{word}") for word in words]

    post_spans(mixed, resource("people"), *spans[:3])
    post_spans(mixed, resource("people"), *spans[3:])

    def operations():
        entries = mixed.get("ranking?method=ochiai")["ranking"]
        return {e["operation"]: e["passed"] for e in entries if e["service"] == "people"}

    eventually(lambda: operations() == {"GET /users/{id}": len(words)})
