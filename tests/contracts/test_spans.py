"""A span gets one verdict, name and peer: from each file format, live, and at a sidecar."""

import json

import pytest

from meshsleuth.contracts.redis.keys import partition_of
from meshsleuth.contracts.spans import otlp as exports
from meshsleuth.diagnoser.ingest.assembler import Assembler
from meshsleuth.diagnoser.otlp_intake.converter import Intake, _Taken
from meshsleuth.diagnoser.trace_files.diagnosis import read_traces
from meshsleuth.diagnoser.transactions.assembly import assemble
from meshsleuth.diagnoser.transactions.origins import origins_of
from tests.diagnoser.records import records_of, tree

TRACE, START_US = "ab" * 16, 17 * 10**14
KINDS = ["", "internal", "server", "client", "producer", "consumer"]
THROWN = {"exception.type": "KeyError", "exception.message": "price"}


def span(parent, service, kind, tags=(), *, name="x", error=False, thrown=False, took_s=0.01):
    """Its id is its place in the trace, from 1."""
    return locals() | {"tags": dict(tags), "took_us": int(took_s * 10**6)}


def pairs(tags):
    types = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": key, "value": {types[type(value)]: value}} for key, value in tags.items()]


def as_otlp(spans):
    services = {}
    for s in spans:
        services.setdefault(s["service"], []).append(
            {
                "traceId": TRACE,
                "spanId": s["id"],
                "parentSpanId": s["parent"] or "",
                "name": s["name"],
                "kind": KINDS.index(s["kind"]),
                "startTimeUnixNano": START_US * 1000,
                "endTimeUnixNano": (START_US + s["took_us"]) * 1000,
                "status": {"code": 2 * s["error"]},
                "attributes": pairs(s["tags"]),
                "events": [{"name": "exception", "attributes": pairs(THROWN)}] * s["thrown"],
            }
        )
    return {
        "resourceSpans": [
            {
                "resource": {"attributes": pairs({"service.name": name})},
                "scopeSpans": [{"spans": s}],
            }
            for name, s in services.items()
        ]
    }


def as_jaeger(spans):
    def tags(values):
        return [{"key": key, "value": value} for key, value in values.items()]

    return {
        "spans": [
            {
                "traceID": TRACE,
                "spanID": s["id"],
                "parentSpanID": s["parent"],
                "operationName": s["name"],
                "startTime": START_US,
                "duration": s["took_us"],
                "process": {"serviceName": s["service"]},
                "tags": tags({"span.kind": s["kind"], "error": s["error"]} | s["tags"]),
                "logs": [{"fields": tags({"event": "exception"} | THROWN)}] * s["thrown"],
            }
            for s in spans
        ]
    }


def as_zipkin(spans):
    return [
        {
            "traceId": TRACE,
            "id": s["id"],
            "parentId": s["parent"],
            "name": s["name"],
            "kind": s["kind"].upper(),
            "timestamp": START_US,
            "duration": s["took_us"],
            "localEndpoint": {"serviceName": s["service"]},
            "tags": {k: str(v) for k, v in s["tags"].items()} | dict([("error", "")] * s["error"]),
            "annotations": [{"value": f'"exception":{json.dumps(THROWN)}'}] * s["thrown"],
        }
        for s in spans
    ]


def numbered(spans):
    return [
        s | {"id": f"{number:016x}", "parent": f"{s['parent']:016x}" if s["parent"] else None}
        for number, s in enumerate(spans, start=1)
    ]


def live(batches):
    intake, assembler, latest = Intake(None), Assembler(), None
    for batch in batches:
        intake._traces(json.dumps(as_otlp(batch)).encode(), True, (), taken := _Taken())
        for record in taken.records[partition_of(TRACE)]:
            assembler.add(record, 0.0)
        for counted in assembler.settle(0.0).counted + assembler.settle(10.0).counted:
            latest = counted.transaction
    return latest


@pytest.fixture(params=[as_otlp, as_jaeger, as_zipkin, "live", "live-span-by-span"])
def read(request, tmp_path):
    def read(spans):
        spans = numbered(spans)
        if isinstance(request.param, str):
            return live([spans] if request.param == "live" else [[s] for s in spans[::-1]])
        (tmp_path / "traces").write_text(json.dumps(request.param(spans)))
        (transaction,) = read_traces(tmp_path / "traces").transactions
        return transaction

    return read


WEB = span(0, "web", "server")
ORDERS_503 = {"peer.service": "orders", "http.status_code": 503}
GRPC = {"rpc.system.name": "grpc", "rpc.method": "shop.Cart/Add"}


def client(parent, tags, service="web", **more):
    return span(parent, service, "client", tags, **{"error": True} | more)


def stream(parent, service, kind):
    tags = {"rpc.service": "flags.Flags", "rpc.grpc.status_code": 4}
    return span(parent, service, kind, tags, name="flags.Flags/Events", error=True, took_s=600)


TRACES = {
    "a-client-root": ([client(0, ORDERS_503)], "failed orders"),
    "a-client-root-that-passes": ([client(0, {"peer.service": "orders"}, error=False)], "passed"),
    "an-orphan": ([client(9, ORDERS_503)], "failed orders"),
    "an-orphan-beside-the-entry": ([WEB, client(9, ORDERS_503)], "masked orders"),
    "under-an-internal-span": (
        [WEB, span(1, "web", "internal", thrown=True), client(2, ORDERS_503, thrown=True)],
        "masked orders",
    ),
    "under-another-service": ([WEB, client(1, ORDERS_503, "proxy")], "masked orders"),
    "under-a-failed-client": (
        [WEB, client(1, {"peer.service": "sdk"}), client(2, ORDERS_503)],
        "masked orders",
    ),
    "under-a-client-that-passes": (
        [WEB, client(1, {"peer.service": "orders"}, error=False), client(2, ORDERS_503)],
        "masked orders",
    ),
    "over-a-client-that-knows-only-an-address": (
        [WEB, client(1, ORDERS_503), client(2, {"server.address": "10.0.0.7"})],
        "masked orders",
    ),
    "over-a-call-that-passes": (
        [WEB, client(1, ORDERS_503), client(2, {}, error=False), span(3, "auth", "server")],
        "masked orders",
    ),
    "a-client-root-that-gives-up": (
        [client(0, {}), span(1, "orders", "server", took_s=5)],
        "failed orders",
    ),
    "a-client-root-that-is-refused": (
        [client(0, {}), span(1, "orders", "server", {"http.status_code": 404})],
        "passed",
    ),
    "a-producer": (
        [WEB, span(1, "web", "producer", {"messaging.system": "kafka"}, error=True)],
        "masked kafka",
    ),
    "rpc.service": ([WEB, client(1, {"rpc.service": "shop.Cart"})], "masked shop.Cart"),
    "rpc.method": ([WEB, client(1, GRPC | {"server.address": "10.0.0.7"})], "masked shop.Cart"),
    "service.peer.name": (
        [WEB, client(1, {"service.peer.name": "cart", "server.address": "10.0.0.7"})],
        "masked cart",
    ),
    "db.system.name": ([WEB, client(1, {"db.system.name": "postgresql"})], "masked postgresql"),
    "http.host": ([WEB, client(1, {"http.host": "cart:8080"})], "masked cart"),
    "only-an-address": ([WEB, client(1, {"network.peer.address": "::1"})], "masked ::1"),
    "rpc.response.status_code": (
        [WEB, client(1, GRPC | {"rpc.response.status_code": "NOT_FOUND"}, thrown=True)],
        "passed",
    ),
    "rpc.status_code": ([WEB, client(1, GRPC | {"rpc.status_code": "NOT_FOUND"})], "passed"),
    "a-named-server-error": (
        [WEB, client(1, GRPC | {"rpc.status_code": "UNAVAILABLE"}, error=False, thrown=True)],
        "masked shop.Cart",
    ),
    "connect": ([WEB, client(1, {"rpc.connect_rpc.error_code": "canceled"})], "passed"),
    "json-rpc": ([WEB, client(1, {"rpc.response.status_code": "-32602"})], "passed"),
    "another-rpcs-number": (
        [WEB, client(1, GRPC | {"rpc.system.name": "jsonrpc", "rpc.status_code": "5"})],
        "masked shop.Cart",
    ),
    "error.type": ([span(0, "web", "server", {"error.type": "timeout"})], "failed web"),
    "error.type-as-a-status": ([WEB, client(1, {"error.type": "404"})], "passed"),
    "a-status-as-a-float": ([span(0, "web", "server", {"http.status_code": 503.0})], "failed web"),
    "an-exception": ([span(0, "web", "server", thrown=True)], "failed web"),
    "a-404-with-an-exception": (
        [span(0, "web", "server", {"http.response.status_code": 404}, thrown=True)],
        "passed",
    ),
    "a-404-over-an-exception": (
        [
            span(0, "web", "server", {"http.status_code": 404}),
            span(1, "web", "internal", thrown=True),
        ],
        "passed",
    ),
    "a-stream": ([stream(0, "web", "client")], "background"),
    "both-ends-of-a-stream": (
        [stream(0, "web", "client"), stream(1, "flags", "server")],
        "background",
    ),
    "the-server-end-of-a-stream": ([stream(9, "flags", "server")], "background"),
    "a-request-that-hangs": ([span(0, "web", "server", error=True, took_s=600)], "failed web"),
    "a-late-503": ([client(0, ORDERS_503, took_s=600)], "failed orders"),
    "a-grpc-health-check": (
        [span(0, "web", "server", name="grpc.health.v1.Health/Check", error=True)],
        "background",
    ),
}


@pytest.mark.parametrize(("spans", "expected"), TRACES.values(), ids=TRACES)
def test_a_trace_has_one_outcome_and_origin(read, spans, expected):
    transaction = read(spans)

    origins = origins_of(transaction) if transaction.outcome != "background" else []
    assert " ".join([transaction.outcome, *(call.service for call in origins)]) == expected


@pytest.mark.parametrize(
    ("name", "tags", "operation"),
    [
        ("GET", {"http.method": "GET", "http.route": "/a/:b", "url.path": "/a/c"}, "GET /a/:b"),
        ("GET", {"http.request.method": "GET", "url.template": "/a/{b}"}, "GET /a/{b}"),
        ("HTTP GET", {"http.method": "GET", "http.target": "/a/7;s=1?k=1"}, "GET /a/{id}"),
        ("get https://me:pw@shop/a/7?k=1", {}, "GET /a/{id}"),
        ("GET /a/c", {"http.route": "/2030/{b}"}, "GET /2030/{b}"),
        ("/a/7", {}, "/a/{id}"),
        ("SELECT a1 FROM t WHERE b = 'it''s' AND c=7", {}, "SELECT a1 FROM t WHERE b = ? AND c=?"),
        ("AUTH hunter2", {"db.system": "redis", "db.statement": "AUTH hunter2"}, "AUTH"),
    ],
)
def test_a_span_has_one_name_with_no_values(read, name, tags, operation):
    assert read([span(0, "web", "server", tags, name=name)]).entry.operation == operation


def test_no_text_of_a_span_keeps_a_password(read):
    url = "postgres://app:hunter2@db/shop"
    tags = {"peer.service": url, "error.type": url}

    transaction = read([WEB, client(1, tags, name=f"connect {url}")])

    assert [call.service for call in origins_of(transaction)] == ["db"]
    assert "hunter2" not in repr(transaction)


@pytest.mark.parametrize(
    ("trace", "reasons"),
    [
        ("an-exception", ["KeyError: price"]),
        ("a-404-with-an-exception", []),
        ("a-404-over-an-exception", []),
        ("rpc.response.status_code", []),
    ],
)
def test_a_sidecar_takes_only_the_exceptions_that_fail_a_span(trace, reasons):
    body = json.dumps(as_otlp(numbered(TRACES[trace][0]))).encode()

    reports = exports.exceptions_in_traces(exports.read_traces(body, True))

    assert [report.reason for report in reports] == reasons


@pytest.mark.parametrize(
    ("seen", "sent", "expected"),
    [
        (tree("web"), span(9, "web", "internal", thrown=True), "failed web"),
        (tree("web", status=404), span(9, "web", "internal", thrown=True), "passed"),
        (tree("web"), client(9, {"server.address": "bank"}, thrown=True), "masked bank"),
        (tree("web", tree("db")), client(9, {"peer.service": "db"}, thrown=True), "masked db"),
        (
            tree("web", tree("db", status=404)),
            client(9, {"peer.service": "db"}, thrown=True),
            "passed",
        ),
        (
            tree("web", tree("db", phase="no_response")),
            client(9, {"server.address": "10.0.0.7"}, thrown=True),
            "masked db",
        ),
    ],
)
def test_a_lone_span_of_a_service_with_a_sidecar_is_judged_as_in_a_file(seen, sent, expected):
    records, body = records_of(seen), json.dumps(as_otlp(numbered([sent]))).encode()
    (report,) = exports.exceptions_in_traces(exports.read_traces(body, True))

    transaction = assemble(records[-1].root, [*records, report.amendment()])

    origins = [call.service for call in origins_of(transaction)]
    assert " ".join([transaction.outcome, *origins]) == expected


@pytest.mark.parametrize(
    ("level", "fails"),
    [
        ({}, True),
        ({"severityNumber": 17}, True),
        ({"severityText": "SEVERE"}, True),
        ({"severityNumber": 21, "severityText": "info"}, True),
        ({"severityNumber": 16}, False),
        ({"severityNumber": "SEVERITY_NUMBER_DEBUG"}, False),
        ({"severityText": "Warning"}, False),
        ({"severityText": "DEBUG2"}, False),
    ],
)
def test_an_exception_that_is_logged_below_error_was_handled(level, fails):
    record = {"traceId": TRACE, "attributes": pairs(THROWN)} | level
    body = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).encode()

    assert len(list(exports.exceptions_in_logs(body, True))) == fails
