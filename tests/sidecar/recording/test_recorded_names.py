"""What the monitor makes of a request: its name, its reason, its sampling flag and its kind."""

import asyncio
import time
from itertools import product

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.faults.abort import Abort
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.protocols.grpc import Grpc
from meshsleuth.contracts.protocols.http import Http
from meshsleuth.contracts.records import BACKGROUND
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for

HEX, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARTS = ("admin", "backup", "old", "test", "site", "db", "web", "my", "new", "dev", "tmp", "www")
SCAN = [f"/{a}{b}{c}" for a, b, c in product(PARTS, PARTS, ("", ".php", ".zip", "/login", "s"))]


class Sidecar:
    def __init__(self):
        outbox, self.records = Outbox("boot"), []
        outbox.add = lambda _, record: self.records.append(record)
        self.monitor = monitor_for("web", outbox, time.monotonic)

    def begin(self, target, fields=None, protocol=Http):
        route = Route(True, "web", Address("web", 80))
        return self.monitor.begin_request(route, "GET", target, fields or {}, protocol)

    def serve(self, target, status=200, grpc_status=None):
        call, _ = self.begin(target, protocol=Http if grpc_status is None else Grpc)
        call.status, call.grpc_status = status, grpc_status
        self.monitor.answered(call)
        return self.records[-1].operation

    def break_operation(self, operation):
        rule = Rule(id="f", fault=Abort(), service="web", operation=operation, expires_s=60)
        self.monitor.faults.replace([rule], 0, time.monotonic())


@pytest.mark.parametrize("status", [404, 405, 410, 501])
def test_a_scan_for_missing_pages_teaches_nothing(status):
    sidecar = Sidecar()
    sidecar.serve("/cart")

    assert {sidecar.serve(path, status) for path in SCAN} == {"{not-found}"}
    for path in ("/cart", "/checkout", "/health"):
        assert sidecar.serve(path) == f"GET {path}"
    assert sidecar.serve("/cart", status) == "GET /cart"
    assert not sidecar.monitor.policies["web"].namer.renames.get("GET /cart")


def test_a_missing_record_and_a_page_that_callers_keep_asking_for_have_names():
    sidecar = Sidecar()
    assert sidecar.serve("/quotes/7", 404) == "GET /quotes/{id}"
    assert [sidecar.serve("/removed", 404) for _ in range(10)][-1] == "GET /removed"


def test_unimplemented_grpc_methods_leave_room_for_the_real_ones():
    sidecar = Sidecar()
    names = [sidecar.serve(f"/shop.Cart/Method{n}", grpc_status=12) for n in range(600)]
    assert (names[0], names[-1]) == ("/shop.Cart/Method0", "{not-found}")
    assert sidecar.serve("/shop.Cart/Add", grpc_status=0) == "/shop.Cart/Add"


@pytest.mark.parametrize("status", [404, 200, 302, 401])
def test_a_fault_hits_its_operation_after_any_scan(status):
    sidecar = Sidecar()
    for part, path in product(("", "/a", "/b", "/c"), SCAN):
        sidecar.serve(path + part, status)
    sidecar.break_operation("GET /cart")

    assert sidecar.monitor.faults.candidates(sidecar.begin("/cart")[0])
    assert not sidecar.monitor.faults.candidates(sidecar.begin("/checkout")[0])


def test_a_recorded_reason_has_passed_the_redactor():
    sidecar = Sidecar()
    sidecar.monitor.unanswered(sidecar.begin("/")[0], "cannot reach redis://app:hunter2@cache")
    assert "hunter2" not in sidecar.records[-1].reason


@pytest.mark.parametrize(
    ("headers", "flags"),
    [
        ({"b3": f"{HEX}-{SPAN}-0"}, "00"),
        ({"b3": f"{HEX}-{SPAN}-0-{SPAN}"}, "00"),
        ({"b3": "0"}, "00"),
        ({"b3": f"{HEX}-{SPAN}"}, "01"),
        ({"b3": f"{HEX}-{SPAN}-d"}, "01"),
        ({"x-b3-traceid": HEX, "x-b3-sampled": "0"}, "00"),
        ({"x-b3-sampled": "false"}, "00"),
        ({"x-b3-traceid": HEX, "x-b3-sampled": "1"}, "01"),
        ({"uber-trace-id": f"{HEX}:{SPAN}:0:0"}, "00"),
        ({"uber-trace-id": f"{HEX}%3A{SPAN}%3A0%3A00"}, "00"),
        ({"uber-trace-id": f"{HEX}:{SPAN}:0:3"}, "01"),
        ({"x-amzn-trace-id": "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=0"}, "00"),
        ({"x-datadog-sampling-priority": "-1"}, "00"),
        ({}, "01"),
    ],
)
def test_the_callers_sampling_decision_stays(headers, flags):
    fields = {name.encode(): value.encode() for name, value in headers.items()}
    _, (_, traceparent) = Sidecar().begin("/", fields)
    assert traceparent.decode()[-2:] == flags


JSON, PROTOBUF, OTLP = b"application/json", b"application/x-protobuf", b'{"resourceLogs": []}'


@pytest.mark.parametrize(
    ("kind", "agent", "body", "are_telemetry"),
    [
        pytest.param(b"text/csv", b"", b"a,b", [False, False], id="own-csv"),
        pytest.param(JSON, b"", b'{"lines": []}', [False, False], id="own-json"),
        pytest.param(PROTOBUF, b"", b"\x08\x01", [True, False], id="own-protobuf"),
        pytest.param(PROTOBUF, b"", b"\n\x00", [True, True], id="otlp-protobuf"),
        pytest.param(JSON, b"OTel-OTLP-Exporter-JavaScript/2", OTLP, [True, True], id="otlp-json"),
        pytest.param(JSON, b"", OTLP, [False, True], id="otlp-json-from-an-unknown-exporter"),
    ],
)
def test_only_otlp_is_taken_for_telemetry(kind, agent, body, are_telemetry):
    sidecar, fields = Sidecar(), {b"content-type": kind, b"user-agent": agent}

    async def post():
        sidecar.begin("/upload", {b"x-request-id": HEX.encode()})
        route, given = Route(False, "audit", Address("audit", 80)), {b"x-request-id": HEX.encode()}
        call, _ = sidecar.monitor.begin_request(route, "POST", "/v1/logs", fields | given)
        if call.request:
            call.request.headers, call.request.complete = list(fields.items()), True
            call.request.add(body)
        call.status = 500
        sidecar.monitor.answered(call)
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return bool(sidecar.records[-1].flags & BACKGROUND)

    assert [asyncio.run(post()) for _ in range(2)] == are_telemetry
