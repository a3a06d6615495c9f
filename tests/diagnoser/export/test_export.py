"""Transactions and figures on their way to Jaeger and Prometheus."""

import re
import subprocess
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from meshsleuth.compose.control_plane.otel_variables import telemetry_variables
from meshsleuth.diagnoser.counts.tallies import EDGE, Tally
from meshsleuth.diagnoser.export import gauges
from tests.diagnoser.export.collector import Collector, attributes_of
from tests.support.chain import running_chain
from tests.support.harness import eventually, fetch, free_port, new_trace, require, run_cli
from tests.support.outside_servers import start_jaeger, start_prometheus
from tests.support.servers import planned

pytestmark = pytest.mark.slow

CALLS = [
    {"to": "bank"},
    {"to": "orders", "calls": [{"to": "quotes", "path": "/q/7", "status": 500}]},
]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with running_chain(tmp_path_factory.mktemp("export")) as running:
        yield running


def export_to(mesh, port, protocol="http/protobuf"):
    mesh.stop("diagnoser")
    mesh.start_diagnoser(
        {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "100",
            "OTEL_METRIC_EXPORT_INTERVAL": "500",
        }
    )
    mesh.wait_until_ready()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_a_transaction_of_a_stack_with_no_tracing_is_whole_in_jaeger(stack, protocol):
    mesh, (trace, headers) = stack.mesh, new_trace()
    with Collector() as collector:
        export_to(mesh, collector.ports[protocol], protocol)

        fetch(stack.door, headers=headers | planned(calls=CALLS, forward=[]))

        eventually(lambda: len(collector.spans()) == 6)
        eventually(lambda: "meshsleuth.suspect.rank" in collector.metrics)
    (origin,) = (s for name, s in collector.spans() if name == "quotes")
    assert (
        attributes_of(origin).items()
        >= {
            "http.request.method": "GET",
            "http.route": "/q/{id}",
            "http.response.status_code": 500,
            "error.type": "500",
            "meshsleuth.origin": True,
        }.items()
    )
    assert origin.status.code == origin.status.STATUS_CODE_ERROR

    jaeger = start_jaeger(mesh)
    assert fetch(jaeger.zipkin, "/api/v2/spans", "POST", collector.as_zipkin()).status == 202
    found = eventually(
        lambda: [
            t
            for t in fetch(jaeger.query, f"/api/traces/{trace}").json["data"] or ()
            if len(t["spans"]) == 6
        ]
    )[0]
    mesh.kill("jaeger")
    assert sum(not span["references"] for span in found["spans"]) == 1
    # Jaeger warns of a missing parent, and of a span that lies outside its parent.
    assert not any(span["warnings"] for span in found["spans"])

    before = mesh.get("topology")["edges"]
    for body in collector.trace_exports:
        mesh.api("/v1/traces", "POST", body, {"Content-Type": "application/x-protobuf"})
    assert mesh.get("topology")["edges"] == before


def test_a_dead_collector_costs_no_diagnosis_and_holds_up_no_stop(stack):
    export_to(stack.mesh, free_port())
    trace, headers = new_trace()

    fetch(stack.door, headers=headers | planned(calls=CALLS))

    stack.mesh.transaction(trace, calls=4, verdict="fail")
    stack.mesh.processes["diagnoser"].terminate()
    assert stack.mesh.processes["diagnoser"].wait(8) == 0
    stack.mesh.start_diagnoser()
    stack.mesh.wait_until_ready()


def test_prometheus_and_promtool_accept_the_metrics_and_the_alert_rules(stack):
    mesh, promtool = stack.mesh, require("promtool")
    for _ in range(5):
        fetch(stack.door, headers=planned(calls=CALLS))
    eventually(
        lambda: b'meshsleuth_suspect_rank{operation="GET /q/{id}"' in mesh.api("/metrics").body
    )
    eventually(lambda: b"meshsleuth_call_duration_seconds{" in mesh.api("/metrics").body)
    page, rules = mesh.api("/metrics").body, Path(__file__).parents[3] / "docs/alerts.yml"

    subprocess.run([promtool, "check", "metrics"], input=page, check=True)
    subprocess.run([promtool, "check", "rules", rules], check=True)

    served = {family.name for family in text_string_to_metric_families(page.decode())}
    assert set(re.findall(r"meshsleuth_\w+", rules.read_text())) <= served
    port = start_prometheus(mesh, mesh.api_port)
    query = "/api/v1/query?query=meshsleuth_suspect_rank==1"
    (top,) = eventually(lambda: fetch(port, query).json["data"]["result"])
    assert top["metric"]["service"] == "quotes"


def test_labels_are_bounded_and_no_call_is_left_out():
    tally = Tally()
    tally.update(
        {(EDGE, None, f"s{s}", f"GET /{o}", "pass"): 60 for s in range(300) for o in range(30)}
    )

    calls = [reading for reading in gauges._traffic(tally) if reading[0] is gauges.CALLS]

    assert len(calls) <= gauges.MAX_OPERATIONS + gauges.MAX_SERVICES + 1
    assert sum(value for _, _, value in calls) == 9000


def test_a_protocol_that_we_cannot_speak_is_refused(stack):
    environment = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1",
        "OTEL_EXPORTER_OTLP_PROTOCOL": "http/json",
    }
    flags = [f"--redis={stack.mesh.redis_url}", f"--listen=127.0.0.1:{free_port()}"]

    done = run_cli("diagnoser", *flags, env=environment)

    assert (done.returncode, "Use grpc or http/protobuf" in done.stderr) == (2, True)


def test_in_a_container_localhost_means_the_users_machine():
    given = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://localhost:4318",
        "OTEL_SERVICE_NAME": "localhost",
        "HOME": "/",
    }

    assert telemetry_variables(given) == {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://host.docker.internal:4318",
        "OTEL_SERVICE_NAME": "localhost",
    }
