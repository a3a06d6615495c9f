"""Metrics, points, faults and campaigns, with real JVMs behind real sidecars."""

import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.campaigns.plan_files import run_plan, write_plan
from tests.java_agent.jvms import AGENT, program, start_shop
from tests.support.harness import Mesh, eventually, fetch, free_port, frozen, listens, run_cli

pytestmark = pytest.mark.slow

ORDERS = "Shop.sumOrders():java.sql.SQLException"
DISCOUNT = "Shop.fetchDiscount():java.io.IOException"


def behind_a_sidecar(mesh, port, pid, service="shop", config=None):
    door, _ = mesh.add_sidecar(service, port, None, f"--pid={pid}", config=config)
    mesh.wait_until_ready()
    return door


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("shop")) as mesh:
        port, pid = start_shop(mesh, 21)
        config = f"services: {{shop: {{metrics: {port}/metrics}}}}"
        door = behind_a_sidecar(mesh, port, pid, config=config)
        fetch(door, "/orders")
        eventually(lambda: mesh.get("points?service=shop&prefix=Shop")["items"])
        yield SimpleNamespace(mesh=mesh, door=door, pid=pid)


def latest(mesh, metric, service="shop"):
    values = (p["value"] for p in mesh.get(f"series?service={service}&metric={metric}")["items"])
    return [value for value in values if value][-1:]


@pytest.mark.parametrize(
    "metric",
    [
        *("rss_bytes", "jvm_heap_used_bytes", "jvm_loaded_classes", "jvm_threads", "jvm_cpu_cores"),
        *("jvm_db_calls_per_s", "jvm_db_latency_ms", "jvm_http_server_calls_per_s"),
        *("shop_orders_total", "shop_orders_total_per_s"),
    ],
)
def test_each_layer_has_metrics(shop, metric):
    assert eventually(lambda: fetch(shop.door, "/orders") and latest(shop.mesh, metric))[0] > 0


def test_the_series_of_an_own_metric_add_up_and_a_misspelt_one_is_named(shop):
    assert eventually(lambda: latest(shop.mesh, "shop_stock")) == [7]
    reply = shop.mesh.api("/api/v1/series?service=shop&metric=shop_stok")
    assert (reply.status, "'shop_stock'" in reply.json["detail"]) == (400, True)


def test_a_jvm_with_no_agent_still_has_its_own_metrics(shop):
    mesh = shop.mesh
    behind_a_sidecar(mesh, *start_shop(mesh, 8, agent=False), "plain")

    assert 500 < eventually(lambda: latest(mesh, "jvm_loaded_classes", "plain"))[0] < 5000
    assert 1e6 < eventually(lambda: latest(mesh, "jvm_heap_used_bytes", "plain"))[0] < 1e9
    done = mesh.cli("inject", "exception", "plain", "--point", "Shop.sumOrders")
    assert (done.returncode, "--augment" in done.stderr) == (2, True)


def test_only_checked_exceptions_are_points_and_they_export_as_csv(shop, tmp_path):
    shop.mesh.cli("points", "shop", "--prefix", "Shop.", "-o", tmp_path / "points.csv")
    rows = csv.DictReader((tmp_path / "points.csv").open())

    assert {row["point"]: int(row["reached"]) > 0 for row in rows} == {
        ORDERS: True,
        DISCOUNT: True,
        "Shop.refund():java.io.IOException": False,
        "Shop.main(java.lang.String[]):java.lang.Exception": True,
    }


def test_a_point_switches_on_and_off(shop):
    mesh = shop.mesh
    fault = mesh.inject(kind="exception", service="shop", point="Shop#sumOrders")
    assert [fetch(shop.door, "/orders").status for _ in range(3)] == [500] * 3

    ended = mesh.api(f"/api/v1/faults/{fault['id']}", "DELETE").json
    assert (ended["point"], ended["matched"]) == (ORDERS, 3)
    assert fetch(shop.door, "/orders").status == 200


def test_a_point_expires_without_its_sidecar(shop):
    app = int(Path(f"/proc/{shop.pid}/cmdline").read_text().split("\0")[-2])
    shop.mesh.inject(kind="exception", service="shop", point=ORDERS, ttl_s=5)
    with frozen(shop.mesh.processes["shop"].pid):
        assert fetch(app, "/orders").status == 500
        eventually(lambda: fetch(app, "/orders").status == 200)


def test_a_delay_at_a_point_holds_the_method_once(shop):
    fault = shop.mesh.inject(kind="delay", service="shop", point=ORDERS, delay_ms=5e3, max_count=1)

    with pytest.raises(TimeoutError):
        fetch(shop.door, "/orders", timeout=1)
    assert fetch(shop.door, "/orders").status == 200
    assert shop.mesh.get(f"faults/{fault['id']}")["matched"] == 1


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"point": "Shop.sumOrder"}, f"Did you mean {ORDERS}"),
        ({"point": "executeQuery"}, "points fit"),
        ({}, "needs it"),
        ({"point": ORDERS, "from": "web"}, "no caller"),
    ],
)
def test_a_bad_point_is_refused(shop, spec, words):
    reply = shop.mesh.api("/api/v1/faults", "POST", {"kind": "exception", "service": "shop"} | spec)

    assert (reply.status, words in reply.json["detail"]) == (422, True), reply.body


def test_a_campaign_tells_handled_from_unhandled(shop, tmp_path):
    client = f"while :; do curl -s -o /dev/null http://127.0.0.1:{shop.door}/orders; done"
    fault = {"kind": "exception", "service": "shop"}
    experiment = {"name": "throw", "matrix": {"point": {"covered": "Shop."}}, "faults": [fault]}
    workload = {"command": client, "duration": "1s"}
    plan = write_plan(tmp_path, experiments=[experiment], workload=workload)

    campaign = run_plan(plan, "--url", shop.mesh.url, expect=1)

    handled, unhandled = campaign["experiments"]
    assert (handled["name"], handled["verdict"]) == (f"throw [{DISCOUNT}]", "survived")
    assert (unhandled["name"], unhandled["verdict"]) == (f"throw [{ORDERS}]", "failed")
    run = unhandled["runs"][0]
    assert (run["diagnosis"]["top"][0], run["recovered"]) == ("shop", True)
    assert "correct responses" in run_cli("campaign", "show", campaign["id"]).stdout


def test_an_exception_in_tomcat_shows_in_its_responses(shop):
    mesh, port, base = shop.mesh, free_port(), shop.mesh.folder / "tomcat"
    for folder in ("conf", "webapps/ROOT", "temp"):
        (base / folder).mkdir(parents=True)
    (base / "webapps/ROOT/hello.txt").write_text("hello")
    (base / "conf/web.xml").write_text(
        "<web-app><servlet><servlet-name>files</servlet-name><servlet-class>"
        "org.apache.catalina.servlets.DefaultServlet</servlet-class></servlet><servlet-mapping>"
        "<servlet-name>files</servlet-name><url-pattern>/</url-pattern></servlet-mapping></web-app>"
    )
    (base / "conf/server.xml").write_text(
        f'<Server port="-1"><Service name="s"><Connector address="127.0.0.1" port="{port}"/>'
        '<Engine name="e" defaultHost="localhost"><Host name="localhost" appBase="webapps"/>'
        "</Engine></Service></Server>"
    )
    home = "/usr/share/tomcat10"
    command = [program(17, "java"), f"-javaagent:{AGENT}", f"-Dcatalina.home={home}"]
    command += [f"-Dcatalina.base={base}", "-cp", f"{home}/bin/*:{home}/lib/*"]
    tomcat = mesh.spawn("catalina", [*command, "org.apache.catalina.startup.Bootstrap", "start"])
    eventually(lambda: listens(port))
    door = behind_a_sidecar(mesh, port, tomcat.pid, "tomcat")
    assert fetch(door, "/hello.txt", timeout=60).body == b"hello"

    reached = "points?service=tomcat&reached=true"
    eventually(lambda: len(mesh.get(reached)["items"]) > 100)
    assert mesh.get(reached)["skipped_classes"] == {}
    mesh.inject(kind="exception", service="tomcat", point="DefaultServlet.doGet:ServletException")
    reply = fetch(door, "/hello.txt")
    assert (reply.status, b"injected by meshsleuth" in reply.body) == (500, True)
    mesh.api("/api/v1/faults", "DELETE")
    assert fetch(door, "/hello.txt").body == b"hello"
