"""Forwarding depends on nothing else, and no side job on another."""

import json
import time

import pytest
from aiohttp import web
from redis import Redis

from meshsleuth.contracts.redis import keys
from tests.support.harness import eventually, fetch, new_trace
from tests.support.servers import App, planned

pytestmark = pytest.mark.slow


def samples_go_on(mesh, door):
    """Send calls until a sample that is newer than all earlier ones shows some."""

    def busy_seconds():
        fetch(door)
        points = mesh.api("/api/v1/series?service=shop&metric=requests_per_s&window=1m").json
        return sum(bool(point["value"]) for point in points.get("items", ()))

    before = busy_seconds()
    eventually(lambda: busy_seconds() > before + 1)


def test_a_number_too_long_for_a_float_costs_only_its_own_metric(mesh):
    async def metrics(_):
        return web.Response(text=f"huge {'9' * 400}\nqueue_length 7\n")

    with App() as app:
        app.routes["/metrics"] = metrics
        config = f"services: {{shop: {{metrics: {app.port}/metrics}}}}"
        door, _ = mesh.add_sidecar("shop", app.port, config=config)
        mesh.wait_until_ready()

        query = "series?service=shop&metric=queue_length"
        eventually(lambda: 7 in [point["value"] for point in mesh.get(query)["items"]])

        assert fetch(door).status == 200


@pytest.fixture
def shop(mesh):
    with App() as app, Redis.from_url(mesh.redis_url) as redis:
        mesh.door, _ = mesh.add_sidecar("shop", app.port)
        mesh.redis = redis
        mesh.wait_until_ready()
        yield mesh


def test_what_cannot_be_read_in_redis_stops_neither_traffic_nor_faults(shop):
    container = {"id": "c", "name": "db-1", "service": "db", "addresses": [], "ports": []}
    directory = {"containers": [container | {"state": "hibernating"}]}
    shop.redis.set(keys.DIRECTORY, json.dumps(directory))
    shop.redis.hset(keys.HEARTBEATS, "stranger", "[]")
    shop.redis.zadd(keys.ALIVE, {"stranger": (time.time() + 60) * 1000})

    shop.inject(kind="abort", service="shop", max_count=1)

    assert [fetch(shop.door).status for _ in range(2)] == [503, 200]


def test_a_job_that_raises_is_counted_and_started_again(shop):
    shop.redis.publish(keys.INQUIRIES, b"not an inquiry")

    eventually(lambda: "job 'subscriptions' failed once" in shop.cli("status").stdout)

    eventually(lambda: shop.redis.pubsub_numsub(keys.INQUIRIES)[0][1] == 1)
    assert fetch(shop.door).status == 200


CHECKS = """
import sys, threading

def hangs(request, response):
    threading.Event().wait()

def spins(request, response):
    while True:
        pass

def exits(request, response):
    sys.exit(1)

def refuses(request, response):
    return False
"""


def test_python_checks_that_hang_or_exit_affect_nothing_else(mesh):
    (mesh.folder / "checks.py").write_text(CHECKS)
    checks = [
        {"service": "shop", "operation": f"GET /{name}", "python": f"checks.py:{name}"}
        for name in ("hangs", "spins", "exits", "refuses")
    ]
    with App() as app:
        config = json.dumps({"checks": checks})
        door, _ = mesh.add_sidecar(
            "shop", app.port, None, f"--pid={mesh.processes['redis'].pid}", config=config
        )
        mesh.wait_until_ready()

        for path in ["/hangs"] * 70 + ["/spins", "/exits"]:
            assert fetch(door, path).status == 200
        trace, headers = new_trace()
        fetch(door, "/refuses", headers=headers | planned(body=1))

        assert mesh.transaction(trace)["calls"][0]["reason"] == "refuses() returned False"
        samples_go_on(mesh, door)
        eventually(lambda: mesh.get("ranking")["quality"]["skipped_checks"] == 72)
        assert mesh.stop("shop") == 0


@pytest.mark.parametrize("unknown", [{"kind": "scramble"}, {"kind": "abort", "only_on": "Mondays"}])
def test_a_rule_that_is_not_understood_is_neither_applied_nor_confirmed(shop, unknown):
    rule = {"id": "later", "service": "shop", "expires_s": time.time() + 600} | unknown
    shop.redis.hset(keys.RULES, "later", json.dumps(rule))
    version = shop.redis.incr(keys.VERSION)

    eventually(lambda: "Cannot apply the fault later" in shop.log("shop"))

    assert fetch(shop.door, headers=planned(body="x" * 100), timeout=5).status == 200
    seen = shop.redis.hvals(keys.LAST_SEEN)
    eventually(lambda: shop.redis.hvals(keys.LAST_SEEN) != seen)
    assert json.loads(shop.redis.hvals(keys.HEARTBEATS)[0])["version"] < version
    shop.redis.hdel(keys.RULES, "later")
    shop.inject(kind="abort", service="shop")
