"""Trace files in each format, as tools write them and as they get damaged."""

import base64
import gzip
import json
import re
from itertools import product
from typing import NamedTuple

import pytest
from google.protobuf.json_format import MessageToJson
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from meshsleuth.common.errors import UserError
from meshsleuth.diagnoser.counts.tallies import tally_of
from meshsleuth.diagnoser.ranking.evidence import Question
from meshsleuth.diagnoser.trace_files.diagnosis import diagnose_traces, read_traces
from tests.support.harness import run_cli


class Span(NamedTuple):
    trace: int
    id: int
    parent: int
    service: str
    name: str
    kind: str
    start_us: int
    took_us: int
    error: bool = False
    attributes: tuple = ()


def visits(count=40, quotes_ms=2, failing=0, skew_s=0):
    spans = []
    for trace in range(1, count + 1):
        start, took, error = 17 * 10**14 + trace * 10**6, quotes_ms * 1000, trace <= failing
        remote = start + 1500 + skew_s * 10**6
        spans += [
            Span(trace, 1, 0, "web", "GET /", "server", start, took + 3000, error),
            Span(trace, 2, 1, "web", "GET", "client", start + 1000, took + 1000, error),
            Span(trace, 3, 2, "quotes", f"GET /quotes/{trace}?k=1", "server", remote, took, error),
            Span(trace, 4, 3, "quotes", "render", "internal", remote, took),
        ]
    return spans


def otlp(spans, spell=bytes.hex):
    def one(span):
        body = {
            "traceId": spell(span.trace.to_bytes(16)),
            "spanId": spell(span.id.to_bytes(8)),
            "parentSpanId": spell(span.parent.to_bytes(8)) if span.parent else "",
            "name": span.name,
            "kind": ["", "internal", "server", "client", "producer", "consumer"].index(span.kind),
            "startTimeUnixNano": str(span.start_us * 1000),
            "endTimeUnixNano": (span.start_us + span.took_us) * 1000,
            "status": {"code": 2} if span.error else {},
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in span.attributes],
        }
        resource = {"attributes": [{"key": "service.name", "value": {"stringValue": span.service}}]}
        return {"resource": resource, "scopeSpans": [{"spans": [body]}]}

    return {"resourceSpans": list(map(one, spans))}


def jaeger(spans):
    def one(span):
        parents = [{"refType": "CHILD_OF", "spanID": f"{span.parent:x}"}] if span.parent else None
        tags = {"span.kind": span.kind, "error": span.error}
        return {
            "traceID": f"{span.trace:x}",
            "spanID": f"{span.id:016x}",
            "references": parents,
            "operationName": span.name,
            "startTime": span.start_us,
            "duration": span.took_us,
            "tags": [{"key": key, "value": value} for key, value in tags.items()],
            "processID": span.service[0],
        }

    processes = {span.service[0]: {"serviceName": span.service} for span in spans}
    return {"data": [{"spans": list(map(one, spans)), "processes": processes}], "errors": None}


def zipkin(spans):
    """With the server's span under its client's id."""
    return [
        {
            "traceId": f"{span.trace:016x}",
            "id": f"{2 if span.id == 3 else span.id:016x}",
            "parentId": f"{[0, 1, 1, 2][span.id - 1]:016x}" if span.parent else None,
            "name": span.name,
            "timestamp": span.start_us,
            "duration": span.took_us,
            "kind": None if span.kind == "internal" else span.kind.upper(),
            "localEndpoint": {"serviceName": span.service},
            "tags": {"error": ""} if span.error else {},
        }
        for span in spans
    ]


def as_lines(spans, end="\n"):
    return "".join(json.dumps(otlp([span])) + end for span in spans).encode()


WRITERS = {
    "otlp-lines": as_lines,
    "otlp-indented": lambda spans: json.dumps(otlp(spans), indent=2).encode(),
    "otlp-base64": lambda spans: json.dumps(
        otlp(spans, lambda raw: base64.b64encode(raw).decode())
    ).encode(),
    "otlp-upper-case": lambda spans: json.dumps(otlp(spans, lambda b: b.hex().upper())).encode(),
    "otlp-from-windows": lambda spans: b"\xef\xbb\xbf" + as_lines(spans[::-1], "\r\n\r\n"),
    "otlp-from-powershell": lambda spans: as_lines(spans, "\r\n").decode().encode("utf-16"),
    "otlp-through-jq": lambda spans: "\n".join(
        json.dumps(otlp([span]), indent=2) for span in spans
    ).encode(),
    "otlp-gzip": lambda spans: gzip.compress(as_lines(spans)),
    "jaeger": lambda spans: json.dumps(jaeger(spans)).encode(),
    "zipkin": lambda spans: json.dumps(zipkin(spans), indent=1).encode(),
    "zipkin-by-trace": lambda spans: json.dumps([zipkin(spans[:4]), zipkin(spans[4:])]).encode(),
    "zipkin-a-trace-a-line": lambda spans: (
        f"[\n{json.dumps(zipkin(spans[:4]))},\n{json.dumps(zipkin(spans[4:]))}\n]".encode()
    ),
    "tempo": lambda spans: json.dumps({"trace": otlp(spans)}).encode(),
    "zipkin-a-span-a-line": lambda spans: (
        "[\n" + ",\n".join(map(json.dumps, zipkin(spans))) + "\n]"
    ).encode(),
}


@pytest.fixture
def judge(tmp_path):
    def read(content):
        (tmp_path / "traces").write_bytes(content)
        return read_traces(tmp_path / "traces")

    def judge(incident, baseline=None):
        usual = None if baseline is None else tally_of(read(baseline).transactions)
        return diagnose_traces(read(incident), usual, Question())

    return judge


@pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)
def test_every_format_gives_the_same_ranking(judge, write):
    incident = visits(quotes_ms=200, failing=4)

    ranking = judge(write(incident), write(visits()))

    (entry,) = ranking.ranking
    assert (entry.service, entry.operation, entry.explains) == ("quotes", "GET /quotes/{id}", 4)
    assert "took 197 ms in 100% of 36 calls" in entry.why
    assert "It usually takes 2 ms." in entry.why
    assert ranking == judge(as_lines(incident), as_lines(visits()))


def with_span(spans, place, **changes):
    return [*spans[:place], spans[place]._replace(**changes), *spans[place + 1 :]]


SLOW = visits(quotes_ms=200)
DAMAGE = {
    "missing_parents": (as_lines(SLOW[1:]), 1),
    "duplicate_spans": (as_lines(SLOW + SLOW[:3]), 3),
    "cycles": (as_lines(with_span(with_span(SLOW, 0, parent=4), 4, parent=1)), 2),
    "skewed_spans": (as_lines(visits(quotes_ms=200, skew_s=-3600)), 40),
    "unreadable_lines": (as_lines(SLOW)[:-30], 1),
    "unreadable_lines-gzip": (gzip.compress(json.dumps(otlp(SLOW)).encode())[:-4], 1),
    "unreadable_lines-first": (as_lines(SLOW)[30:], 1),
    "unreadable_spans": (as_lines(with_span(SLOW, 3, id=0)), 1),
}


@pytest.mark.parametrize("defect", DAMAGE)
def test_a_defect_is_counted_and_the_rest_is_used(judge, defect):
    content, count = DAMAGE[defect]

    ranking = judge(content, as_lines(visits()))

    assert getattr(ranking.quality, defect.partition("-")[0]) == count
    assert [entry.service for entry in ranking.ranking] == ["quotes"]


def traces(*rows):
    """Forty of the same trace. A row is parent, service, kind, start and length in ms, and more."""
    return as_lines(
        Span(n, number, parent, service, "x", kind, (n * 10**4 + at) * 1000, took * 1000, *more)
        for n in range(1, 41)
        for number, (parent, service, kind, at, took, *more) in enumerate(rows, start=1)
    )


def grpc(code):
    return True, [("rpc.grpc.status_code", str(code))]


def culprits(ranking):
    return sorted(entry.service for entry in ranking.ranking if entry.role == "culprit")


@pytest.mark.parametrize(
    ("rows", "blamed", "masked"),
    [
        pytest.param(
            [
                (0, "web", "server", 0, 9, True),
                (1, "web", "producer", 1, 1),
                (2, "mail", "consumer", 3, 90, True),
            ],
            ["mail", "web"],
            0,
            id="a-consumer-does-not-excuse-its-producer",
        ),
        pytest.param(
            [
                (0, "web", "server", 0, 1003, True),
                (1, "web", "client", 1, 1001, *grpc(4)),
                (2, "api", "server", 2, 999, *grpc(1)),
                (3, "api", "client", 3, 997, *grpc(1)),
                (4, "db", "server", 4, 3000),
            ],
            ["db"],
            0,
            id="a-grpc-deadline-that-cancels",
        ),
        pytest.param(
            [
                (0, "web", "server", 0, 1009, True),
                (1, "web", "client", 1, 5, True),
                (2, "ads", "server", 2, 3, True),
                (1, "web", "client", 7, 1000, True),
                (4, "pay", "server", 8, 3000),
            ],
            ["ads", "pay"],
            0,
            id="a-time-out-after-another-error",
        ),
        pytest.param(
            [
                (0, "web", "server", 0, 30),
                (1, "web", "client", 1, 28, True, [("peer.service", "sdk")]),
                (2, "web", "internal", 1, 27, True),
                (3, "web", "client", 1, 26, True),
                (4, "api", "server", 2, 9, True),
            ],
            ["api"],
            40,
            id="wrapped-clients-and-a-fallback",
        ),
        pytest.param(
            [
                (0, "web", "server", 0, 9),
                (1, "web", "client", 1, 7, True),
                (2, "api", "server", 2, 5, False, [("http.status_code", "404")]),
                (3, "api", "internal", 2, 4, True),
            ],
            [],
            0,
            id="a-404-that-libraries-call-an-error",
        ),
    ],
)
def test_the_shapes_that_instrumentation_gives(judge, rows, blamed, masked):
    ranking = judge(traces(*rows))

    assert (culprits(ranking), ranking.transactions.masked) == (blamed, masked)


@pytest.mark.parametrize(
    ("rows", "blamed"),
    [
        pytest.param(
            lambda ms: [
                (0, "web", "server", 0, ms),
                (1, "web", "producer", 1, 1),
                (2, "mail", "consumer", 3, 2000),
            ],
            "web",
            id="beside-a-long-consumer",
        ),
        pytest.param(
            lambda ms: [
                (0, "web", "server", 0, ms + 11),
                (1, "web", "client", 1, ms + 9),
                (2, "auth", "server", 2, 5),
                (2, "api", "server", 8, ms),
            ],
            "api",
            id="two-servers-behind-a-gateway",
        ),
        pytest.param(
            lambda ms: [(0, "web", "server", 0, ms + 4), (1, "api", "server", 2000, ms)],
            "api",
            id="a-skewed-clock-and-no-client-span",
        ),
    ],
)
def test_only_the_service_that_got_slower_is_blamed(judge, rows, blamed):
    assert culprits(judge(traces(*rows(300)), traces(*rows(5)))) == [blamed]


def test_a_very_deep_trace_is_read(judge):
    spans = [Span(1, n, n - 1, f"s{n % 2}", "x", "server", n, 9000 - n) for n in range(1, 3000)]

    assert judge(as_lines(spans)).transactions.passed == 1


def test_without_a_baseline_the_files_own_start_serves(judge):
    ranking = judge(as_lines(visits(100)[:240] + visits(100, quotes_ms=200)[240:]))

    assert [entry.service for entry in ranking.ranking] == ["quotes"]
    assert "No --baseline" in ranking.summary


def test_the_real_sdks_client_span_blames_a_service_that_sent_no_span(judge):
    exporter = InMemorySpanExporter()
    provider = TracerProvider(resource=Resource({"service.name": "web"}))
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    begin = provider.get_tracer("test").start_as_current_span
    for host, status in (("quotes", None), ("ads", 404)):
        sent = {"http.request.method": "GET", "url.full": f"http://me:secret@{host}:80/items/7?k=1"}
        with (
            begin("GET /", kind=SpanKind.SERVER),
            begin("GET", None, SpanKind.CLIENT, sent) as span,
        ):
            span.set_status(StatusCode.ERROR)
            span.set_attributes({"http.response.status_code": status} if status else {})

    (entry,) = judge(MessageToJson(encode_spans(exporter.get_finished_spans())).encode()).ranking

    assert (entry.service, entry.operation) == ("quotes", "GET /items/{id}")


@pytest.mark.parametrize(
    "content",
    [b"", b"null", b"{}", b"[]", b"[1]", b"a,b\n1,2\n", b"\xff\xfe{", b"\x1f\x8bno", b"[" * 10**5],
    ids=lambda content: repr(content[:8]),
)
def test_what_is_no_trace_file_is_refused_by_its_name(judge, content):
    with pytest.raises(UserError, match=r"traces .* Give OTLP/JSON"):
        judge(content)


ACCENTED = json.dumps(zipkin(visits(2)), indent=1).replace("quotes", "café")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b'{"logs": []}', "has no spans under 'resourceSpans'"),
        (b'{\n\n "data": [\n  {},\n ]\n}', "line 5: JSON is malformed: trailing comma"),
        (json.dumps(jaeger(visits(1))).encode()[:-9], "the JSON is cut off"),
        (b'[{"traceId": "1", "id": "1", "timestamp": "noon"}]', r"got `str` - at `\$.timestamp`"),
        (ACCENTED.encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=["empty", "other-json", "a-comma", "cut-off", "a-time-in-words", "windows-1252"],
)
def test_a_refusal_names_its_cause(judge, content, cause):
    with pytest.raises(UserError, match=cause):
        judge(content)


def test_a_stray_byte_costs_only_its_span(judge):
    content = json.dumps(otlp(visits())).encode().replace(b"render", b"r\xe9nder", 1)

    ranking = judge(content)

    assert (ranking.transactions.passed, ranking.quality.unreadable_spans) == (40, 1)


def test_times_may_be_written_as_doubles(judge):
    content = re.sub(rb'(UnixNano": \d+)', rb"\1.0", as_lines(visits()))

    assert judge(content).transactions.passed == 40


def test_the_command_prints_a_ranking_a_line_in_order_and_names_a_bad_file(tmp_path):
    for name, spans in {"usual": visits(), "slow": SLOW, "empty": []}.items():
        (tmp_path / name).write_bytes(as_lines(spans))

    good = run_cli("diagnose", "slow", "usual", "--baseline=usual", "--json", cwd=tmp_path)
    bad = run_cli("diagnose", "empty", cwd=tmp_path)

    statuses = [json.loads(line)["status"] for line in good.stdout.splitlines()]
    assert (good.returncode, statuses) == (0, ["suspects", "healthy"])
    assert (bad.returncode, bad.stdout) == (2, "")
    assert bad.stderr.startswith("meshsleuth: empty ")


def test_a_failing_health_check_is_no_suspect(tmp_path):
    probe = Span(900, 1, 0, "web", "GET /healthz", "server", 17 * 10**14, 9, error=True)
    (path := tmp_path / "traces.json").write_text(json.dumps(otlp([*visits(), probe])))

    ranking = diagnose_traces(read_traces(path), None, Question())

    assert (ranking.status, ranking.transactions.passed) == ("healthy", 40)


def test_quoted_enums_and_null_fields_read_as_protobufs_json_says(tmp_path):
    text = json.dumps(otlp(visits(failing=8)))
    text = text.replace('"code": 2', '"code": "2", "message": null').replace('"render"', "null")
    (path := tmp_path / "traces.json").write_text(re.sub(r'"kind": (\d)', r'"kind": "\1"', text))

    ranking = diagnose_traces(read_traces(path), None, Question())

    assert (ranking.ranking[0].service, ranking.ranking[0].failed) == ("quotes", 8)
    assert not any(read_traces(path).defects.values())


def requests(paths, attributes=(), error=False, first=1):
    return [
        Span(n, 1, 0, "web", f"GET {path}", "server", 17 * 10**14 + n, 9, error, attributes)
        for n, path in enumerate(paths, start=first)
    ]


def operations_in(tmp_path, spans):
    (tmp_path / "traces").write_bytes(as_lines(spans))
    return {t.entry.operation for t in read_traces(tmp_path / "traces").transactions}


WORDS = ["".join(letters) for letters in product("bdklmnprst", "aeio", "lmnrs")]


def test_a_path_segment_with_many_values_is_one_operation_from_its_first_span(tmp_path):
    spans = requests(f"/users/{word}" for word in WORDS)

    assert operations_in(tmp_path, spans) == {"GET /users/{id}"}


def test_product_codes_and_slugs_are_one_operation_each(tmp_path):
    codes = [f"/products/QWKD{word.upper()}48{n}" for n, word in enumerate(WORDS[:9])]
    topics = ["caching", "queues", "testing", "logging", "retries"]
    slugs = [f"/blog/{how}-about-{what}" for how in ("more", "notes", "myths") for what in topics]

    found = operations_in(tmp_path, requests((codes + slugs) * 3))

    assert found == {"GET /products/{id}", "GET /blog/{id}"}


def test_missing_pages_teach_nothing(tmp_path):
    scan = requests((f"/{word}" for word in WORDS), [("http.status_code", "404")])

    found = operations_in(tmp_path, scan + requests(["/cart", "/pay"], first=1000))

    assert found == {"GET /cart", "GET /pay", "{not-found}"}


def test_a_route_is_never_merged(tmp_path):
    routed = requests(["/users/me"], [("http.route", "/users/me")], first=1000)

    found = operations_in(tmp_path, requests(f"/users/{word}" for word in WORDS) + routed)

    assert found == {"GET /users/{id}", "GET /users/me"}


@pytest.mark.parametrize(("usual", "slow"), [(WORDS, WORDS[:3] * 20), (WORDS[:3] * 9, WORDS)])
def test_a_file_and_its_baseline_get_the_same_names(tmp_path, usual, slow):
    (tmp_path / "usual").write_bytes(as_lines(requests(f"/users/{word}" for word in usual)))
    spans = requests(f"/users/{word}" for word in slow)
    (tmp_path / "slow").write_bytes(as_lines(span._replace(took_us=10**6) for span in spans))

    run = run_cli("diagnose", "slow", "--baseline=usual", "--json", cwd=tmp_path)

    (entry,) = json.loads(run.stdout)["ranking"]
    assert (entry["operation"], entry["symptom"]) == ("GET /users/{id}", "slow")


def test_an_rpc_service_is_blamed_under_the_name_of_the_service_that_serves_it(judge):
    call = Span(1, 1, 0, "web", "shop.Cart/Add", "client", 17 * 10**14, 9)
    served = call._replace(id=2, parent=1, service="cart", kind="server")
    failed = call._replace(trace=2, error=True, attributes=[("rpc.service", "shop.Cart")])

    (entry,) = judge(as_lines([failed, call, served])).ranking

    assert (entry.service, entry.failed, entry.passed) == ("cart", 1, 1)
