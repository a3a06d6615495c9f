"""Counts from real sidecars are exact, whatever happens to our own parts."""

import csv
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.harness import eventually, fetch
from tests.support.servers import planned

pytestmark = pytest.mark.slow


def order(status=200, absorb=False):
    quote = {"to": "quotes", "path": "/quotes/7", "status": status}
    return planned(calls=[{"to": "orders", "path": "/orders", "calls": [quote], "absorb": absorb}])


def send_mix(chain):
    """10 pass without orders, 6 pass with it, 3 fail, and 1 is masked."""
    for count, path, plan in [
        (10, "/market", planned(calls=[{"to": "quotes", "path": "/quotes/1"}])),
        (6, "/buy", order()),
        (3, "/buy", order(500)),
        (1, "/buy", order(500, absorb=True)),
    ]:
        for _ in range(count):
            fetch(chain.door, path, headers=plan)


def assert_exact(mesh, mixes):
    totals = {"passed": 16 * mixes, "failed": 4 * mixes, "masked": mixes, "incomplete": 0}
    ranking = mesh.totals_reach("method=ochiai", **totals)
    assert ranking["quality"]["dropped_records"] == 0
    rows = [(e["rank"], e["operation"], e["failed"], e["passed"]) for e in ranking["ranking"]]
    assert rows == [
        (1, "GET /orders", 4 * mixes, 6 * mixes),
        (1, "GET /buy", 4 * mixes, 6 * mixes),
        (3, "GET /quotes/{id}", 4 * mixes, 16 * mixes),
        (4, "GET /market", 0, 10 * mixes),
    ]
    assert ranking["ranking"][0]["group"] == [{"service": "web", "operation": "GET /buy"}]
    scores = [4 / math.sqrt(4 * 10)] * 2 + [4 / math.sqrt(4 * 20), 0]
    assert [entry["score"] for entry in ranking["ranking"]] == pytest.approx(scores, abs=1e-12)


def test_a_known_mix_through_every_route(fresh_chain):
    mesh = fresh_chain.mesh
    assert mesh.get("ranking")["status"] == "no_data"
    fetch(fresh_chain.web.exits["bank"], headers=planned(status=500))
    send_mix(fresh_chain)
    assert_exact(mesh, 1)

    (suspect,) = mesh.get("ranking")["ranking"]
    assert (suspect["service"], suspect["operation"]) == ("quotes", "GET /quotes/{id}")
    assert mesh.get(f"transactions/{suspect['examples'][0]}")["verdict"] == "fail"
    visible = mesh.get("ranking?failures=visible&by=service")["ranking"]
    assert [(e["service"], e["operation"], e["failed"]) for e in visible] == [("quotes", None, 3)]
    assert mesh.get("ranking?end=2020-01-01T00:00:00%2B01:00")["status"] == "no_data"

    edges = {(e["caller"], e["callee"]): e for e in mesh.get("topology")["edges"]}
    assert {edge: (e["calls"], e["failed_calls"]) for edge, e in edges.items()} == {
        (None, "web"): (20, 3),
        ("web", "orders"): (10, 3),
        ("web", "quotes"): (10, 0),
        ("orders", "quotes"): (10, 4),
        ("web", "bank"): (0, 0),
    }
    assert edges["web", "bank"]["background_calls"] == 1
    assert mesh.sidecar_counts() == {"bank": 0, "orders": 1, "quotes": 1, "web": 1}

    sheet = mesh.api("/api/v1/matrix?by=service", headers={"Accept": "text/csv"}).body.decode()
    assert [",".join(row) for row in csv.reader(sheet.splitlines())] == [
        "verdict,masked,transactions,orders,quotes,web",
        "pass,0,10,0,1,1",
        "pass,0,6,1,1,1",
        "fail,0,3,1,1,1",
        "fail,1,1,1,1,1",
    ]

    first = mesh.get("transactions?verdict=fail&limit=3")
    rest = mesh.get(f"transactions?verdict=fail&limit=3&cursor={first['next']}")
    assert len({item["id"] for item in first["items"] + rest["items"]}) == 4
    assert rest["next"] is None


def test_counts_survive_killing_the_diagnoser_again_and_again(fresh_chain):
    mesh = fresh_chain.mesh
    for _ in range(3):
        for _ in range(3):
            send_mix(fresh_chain)
        mesh.kill("diagnoser")
        send_mix(fresh_chain)
        mesh.start_diagnoser()
        mesh.wait_until_ready()
    assert_exact(mesh, 12)


def test_traffic_flows_without_redis_and_its_records_arrive_later(fresh_chain):
    mesh = fresh_chain.mesh
    send_mix(fresh_chain)
    mesh.stop("redis")
    send_mix(fresh_chain)
    assert mesh.api("/healthz").status == 200
    assert [mesh.api(path).status for path in ("/readyz", "/api/v1/ranking")] == [503, 503]
    eventually(lambda: f"127.0.0.1:{mesh.redis_port}" in mesh.log("web"))

    mesh.start_redis()
    send_mix(fresh_chain)
    assert_exact(mesh, 3)


def test_a_silent_sidecar_is_never_healthy_and_a_dead_service_is_blamed(fresh_chain):
    mesh = fresh_chain.mesh
    fetch(fresh_chain.door, headers=order())
    assert mesh.totals_reach(passed=1)["status"] == "healthy"

    mesh.kill("quotes")
    eventually(lambda: mesh.get("ranking")["quality"]["silent_services"] == ["quotes"])
    assert mesh.get("ranking")["status"] == "no_data"

    fetch(fresh_chain.door, headers=order())
    assert [entry["service"] for entry in mesh.totals_reach(failed=1)["ranking"]] == ["quotes"]


def test_a_sidecar_that_is_stopped_hands_in_its_records_and_signs_off(fresh_chain):
    fetch(fresh_chain.door, headers=order())
    assert fresh_chain.mesh.stop("quotes") == 0
    assert fresh_chain.mesh.totals_reach(passed=1)["status"] == "healthy"
    assert fresh_chain.mesh.sidecar_counts()["quotes"] == 0


def test_a_delay_is_found_against_the_learned_baseline_and_against_a_chosen_one(fresh_chain):
    mesh, plan = fresh_chain.mesh, planned(calls=[{"to": "orders", "calls": [{"to": "quotes"}]}])

    def send(count):
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda _: fetch(fresh_chain.door, headers=plan), range(count)))

    send(60)
    calm = eventually(lambda: (r := mesh.totals_reach(passed=60))["baseline"]["coverage"] and r)
    # A busy machine may really slow some of these calls, so only failures are ruled out.
    assert {entry["symptom"] for entry in calm["ranking"]} <= {"slow"}
    # A window ends on a whole second, and no slow call may fall into the calm one.
    eventually(lambda: mesh.get("ranking")["end"] > calm["end"])
    mesh.inject(kind="delay", service="quotes", delay_ms=150)
    send(25)

    ranking = eventually(lambda: (r := mesh.totals_reach(passed=85, failed=0))["ranking"] and r)
    first = ranking["ranking"][0]
    assert (ranking["status"], first["service"], first["symptom"]) == ("suspects", "quotes", "slow")
    assert mesh.transaction(first["examples"][0])["calls"][2]["own_ms"] >= 150
    assert mesh.get("overview")["ranking"]["ranking"][0]["service"] == "quotes"

    assert mesh.cli("rank", "--relearn").stdout.startswith("healthy")
    chosen = mesh.get(f"ranking?baseline={calm['start']}/{calm['end']}")
    assert (chosen["baseline"]["source"], chosen["ranking"][0]["service"]) == ("chosen", "quotes")
    for baseline in ("1h", "yesterday"):
        assert mesh.api(f"/api/v1/ranking?baseline={baseline}").json["detail"][:9] == "baseline:"
