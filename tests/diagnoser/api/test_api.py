import json

import pytest
from openapi_spec_validator import validate
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.propagate import extract
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from redis import Redis

from meshsleuth.contracts.redis import keys
from tests.support.harness import (
    MESHSLEUTH,
    TOKEN,
    eventually,
    fetch,
    free_port,
    new_trace,
    run_cli,
)
from tests.support.servers import planned

ABORT = {"kind": "abort", "service": "quotes"}


def assert_problem(reply, status, words):
    assert (reply.status, reply.headers.get_content_type()) == (status, "application/problem+json")
    assert words in reply.json["detail"]


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("ranking?window=5", 400, "window: '5' is not a duration"),
        ("ranking?window=0s", 400, "window: should be longer"),
        ("ranking?by=pod", 400, "by: should be 'operation', 'service' or 'instance'"),
        ("ranking?methd=ochiai", 400, "Did you mean 'method'"),
        ("ranking?start=yesterday", 400, "start: should be an RFC 3339 time"),
        ("ranking?start=2030-01-02T00:00:00Z&end=2030-01-01T00:00:00Z", 400, "start: should be"),
        ("transactions?limit=0", 400, "limit"),
        ("transactions?cursor=nan", 400, "cursor"),
        ("transactions/*", 400, "32 hex digits"),
        (f"transactions/{'f' * 32}", 404, "is not kept"),
        ("faults/none", 404, "no such fault"),
        ("nothing", 404, "/openapi.json"),
    ],
)
def test_a_wrong_query_names_the_field_and_the_fix(chain, path, status, words):
    assert_problem(chain.mesh.api(f"/api/v1/{path}"), status, words)


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("faults", b"{", 400, "Invalid JSON"),
        ("faults", b"[" * 100_000, 400, "Invalid JSON"),
        ("faults", [], 422, "should be"),
        ("faults", {"kind": "abort"}, 422, "service: is missing"),
        ("faults", ABORT | {"kind": "melt"}, 422, "kind: should be 'delay', 'abort', 'reset'"),
        ("faults", ABORT | {"percent": 101}, 422, "percent: should be less than or equal to 100"),
        ("faults", ABORT | {"percent": True}, 422, "percent"),
        ("faults", ABORT | {"ttl_s": 0}, 422, "ttl_s"),
        ("faults", ABORT | {"ttl": 5}, 422, "Did you mean 'ttl_s'"),
        ("faults", ABORT | {"delay_ms": 5}, 422, "delay_ms: only a fault of kind 'delay'"),
        ("faults", ABORT | {"kind": "delay"}, 422, "delay_ms: a fault of kind 'delay' needs it"),
        ("faults", ABORT | {"service": "qoutes"}, 422, "Known services: bank, orders, quotes, web"),
        ("faults", ABORT | {"from": "bank"}, 422, "Its callers: orders, web"),
        ("verdicts", {"items": [{"transaction": "7", "verdict": "fail"}]}, 422, "items[0].transa"),
        ("verdicts", b" " * (17 * 2**20), 413, "16 MiB"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_wrong_body_names_the_field_and_the_fix(chain, path, body, status, words):
    assert_problem(chain.mesh.api(f"/api/v1/{path}", "POST", body), status, words)


@pytest.mark.parametrize("path", ["/api/v1/faults", "/api/v1/verdicts"])
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wr\xf6ng"}])
def test_writes_need_the_token(chain, path, headers):
    assert_problem(fetch(chain.mesh.api_port, path, "POST", {}, headers), 401, "MESHSLEUTH_TOKEN")


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:1", 200), ("[::1]", 200), ("evil.example", 421), ("127.0.0.1.example", 421)],
)
def test_a_foreign_host_is_turned_away(chain, host, status):
    assert fetch(chain.mesh.api_port, "/api/v1/ranking", headers={"Host": host}).status == status


def test_beyond_loopback_reads_need_the_token_too(chain):
    mesh, port = chain.mesh, free_port()
    flags = [f"--listen=0.0.0.0:{port}", f"--redis={mesh.redis_url}/1", "--allow-host=ops.example"]
    mesh.spawn("public", [*MESHSLEUTH, "diagnoser", *flags], {"MESHSLEUTH_TOKEN": ""})
    eventually(lambda: fetch(port, "/healthz").status == 200)
    generated = run_cli("token", env={"MESHSLEUTH_TOKEN": ""}).stdout.strip()

    assert fetch(port, "/api/v1/ranking").status == 401
    headers = {"Authorization": f"Bearer {generated}", "Host": "ops.example"}
    assert fetch(port, "/api/v1/ranking", headers=headers).status == 200
    assert mesh.stop("public") == 0


def test_openapi_is_valid_and_each_plain_route_in_it_answers(chain):
    document = chain.mesh.api("/openapi.json").json
    validate(document)
    for path, operations in document["paths"].items():
        if "get" in operations and not any(p["required"] for p in operations["get"]["parameters"]):
            assert chain.mesh.api(path).status == 200, path


def call_quotes(chain, **plan):
    trace, headers = new_trace()
    fetch(chain.door, headers=headers | planned(calls=[{"to": "quotes"}], **plan))
    chain.mesh.transaction(trace, calls=2, verdict="pass")
    return trace


def test_a_late_verdict_fails_the_entry_call(chain):
    trace = call_quotes(chain)
    reason = "wrong total at http://ann:pw@shop/cart?key=1"
    items = [{"transaction": trace.upper(), "verdict": "fail", "reason": reason}]

    assert chain.mesh.api("/api/v1/verdicts", "POST", {"items": items}).status == 202

    entry = chain.mesh.transaction(trace, verdict="fail")["calls"][0]
    assert (entry["phase"], entry["reason"]) == ("content", "wrong total at http://shop/cart")


@pytest.mark.parametrize("forward", [["traceparent"], []], ids=["same-trace", "alias"])
def test_an_exception_from_the_real_sdk_fails_a_call_that_answered_200(chain, forward):
    trace = call_quotes(chain, forward=forward)
    exporter = OTLPSpanExporter(
        f"{chain.mesh.url}/v1/traces",
        headers={"Authorization": f"Bearer {TOKEN}"},
        compression=Compression.Gzip,
    )
    provider = TracerProvider(resource=Resource({"service.name": "quotes"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    context = extract({"traceparent": chain.quotes.seen[-1]["traceparent"]})

    with provider.get_tracer("test").start_as_current_span("GET /", context) as span:
        span.record_exception(KeyError("price"))

    transaction = chain.mesh.transaction(trace, verdict="fail")
    call = transaction["calls"][1]
    assert (call["status"], call["phase"], call["reason"]) == (
        200,
        "exception",
        "KeyError: 'price'",
    )
    assert transaction["masked"]


def test_otlp_json_from_a_service_that_no_sidecar_names_is_blamed_under_its_own_name(chain):
    trace = call_quotes(chain)
    span = {
        "traceId": trace,
        "spanId": "a" * 16,
        "name": "render",
        "events": [{"name": "exception"}],
    }
    resource = {"attributes": [{"key": "service.name", "value": {"stringValue": "pdf"}}]}
    export = {"resourceSpans": [{"resource": resource, "scopeSpans": [{"spans": [span]}]}]}

    assert chain.mesh.api("/v1/traces", "POST", export).status == 200

    calls = chain.mesh.transaction(trace, verdict="fail")["calls"]
    assert [call["service"] for call in calls if call["origin"]] == ["pdf"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_run_file_may_be_posted_as_windows_saved_it(chain, encoding):
    run = {"services": {"web": {"rss_bytes": [1, 2, 3]}}}
    saved = json.dumps({"version": 1, "build": encoding, "runs": [run]}).encode(encoding)

    assert chain.mesh.api("/api/v1/runs", "POST", saved).status == 201

    assert chain.mesh.get(f"runs/{encoding}")["runs"][0]["services"]["web"]["rss_bytes"] == [
        1,
        2,
        3,
    ]


def test_a_call_records_its_protocol_and_its_error_code(chain):
    trace, headers = new_trace()
    calls = [{"to": "quotes", "status": 404}, {"to": "orders", "status": 503}]
    fetch(chain.door, headers=headers | planned(calls=calls))

    found = {call["service"]: call for call in chain.mesh.transaction(trace, 3)["calls"]}
    facts = [(found[name]["error_code"], found[name]["verdict"]) for name in ("quotes", "orders")]
    assert facts == [("404", "pass"), ("503", "fail")]
    assert {call["protocol"] for call in found.values()} == {"http"}


def test_reading_a_fault_makes_no_sidecar_read_the_roster_again(fresh_chain):
    mesh = fresh_chain.mesh
    fault = mesh.inject(kind="abort", service="quotes")
    with Redis.from_url(mesh.redis_url) as redis:
        version = redis.get(keys.VERSION)
        fetch(fresh_chain.quotes_door)
        eventually(lambda: mesh.get(f"faults/{fault['id']}")["matched"] == 1)
        assert redis.get(keys.VERSION) == version
