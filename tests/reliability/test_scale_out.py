"""Three diagnosers on a Redis Cluster."""

import asyncio
import random
import signal
import subprocess
from collections import Counter, defaultdict
from contextlib import aclosing

import pytest

from meshsleuth.contracts.records import FORMAT, Batch
from meshsleuth.contracts.redis import store
from meshsleuth.contracts.redis.keys import PARTITION_KEYS, partition_of
from tests.diagnoser.records import records_of, tree
from tests.reliability.cluster import PASSWORD, start_cluster
from tests.support.harness import Mesh, eventually, fetch, free_port, missing, new_trace, run_cli
from tests.support.servers import App, planned

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    mesh = Mesh(tmp_path_factory.mktemp("cluster"))
    try:
        mesh.redis_url = start_cluster(mesh)
        ports = [mesh.api_port, free_port(), free_port()]
        mesh.apis = [mesh.start_diagnoser(name=f"d{n}", port=port) for n, port in enumerate(ports)]
        eventually(lambda: sorted(owners(mesh).values()) == [5, 5, 6])
        yield mesh
    finally:
        mesh.__exit__()


def on_redis(mesh, work):
    async def run():
        async with aclosing(store.connect(mesh.redis_url)) as redis:
            return await work(redis)

    return asyncio.run(run())


def owners(mesh):
    async def read(redis):
        return Counter(filter(None, [await redis.get(names.lease) for names in PARTITION_KEYS]))

    return on_redis(mesh, read)


def traffic(seed, count):
    chance, lanes = random.Random(seed), defaultdict(list)
    for _ in range(count):
        db, cache = ("exception" if chance.random() < share else None for share in (0.2, 0.05))
        orders = tree("orders", tree("db", phase=db), phase=db)
        records = records_of(tree("web", orders, tree("cache", phase=cache), phase=db), at_s=0)
        lanes[partition_of(records[0].trace)] += records
    return {number: Batch(FORMAT, None, 0, 0, records) for number, records in lanes.items()}


def answers(api):
    ranking = api.get("ranking")
    # Records are dated as they reach Redis, and a second may end between the two servers.
    entries = [
        {**entry, "examples": None, "since": bool(entry["since"])} for entry in ranking["ranking"]
    ]
    ochiai = [(e["service"], e["score"]) for e in api.get("ranking?method=ochiai")["ranking"]]
    return ranking["transactions"], entries, ochiai, api.get("topology")["edges"]


def test_answers_equal_one_workers_through_a_freeze_and_a_death(cluster, mesh):
    mesh.wait_until_ready()
    sent = 0

    def agrees(api):
        assert answers(api) == answers(mesh)
        return True

    def send_and_compare(apis):
        nonlocal sent
        batches, sent = traffic(seed=sent, count=200), sent + 200
        for place in (mesh, cluster):
            on_redis(place, lambda redis: store.append_batches(redis, batches))
        eventually(lambda: answers(mesh)[0]["passed"] + answers(mesh)[0]["failed"] == sent)
        for api in apis:
            eventually(lambda api=api: agrees(api), 15)

    send_and_compare(cluster.apis)
    cluster.processes["d1"].send_signal(signal.SIGSTOP)
    cluster.kill("d2")
    try:
        send_and_compare(cluster.apis[:1])
    finally:
        cluster.processes["d1"].send_signal(signal.SIGCONT)
    send_and_compare(cluster.apis[:2])
    eventually(lambda: list(owners(cluster).values()) == [8, 8])


def test_sidecars_on_two_hosts_report_and_take_faults(cluster):
    other_host = ["unshare", "--uts", "--time", "--monotonic=500000", "--fork", "--kill-child"]
    other_host += ["sh", "-c", 'hostname far && exec "$@"', "sh"]
    if subprocess.run([*other_host, "true"], capture_output=True).returncode:
        missing("needs the right to make UTS and time namespaces")
    with App() as web, App() as quotes:
        quotes_door, _ = cluster.add_sidecar("quotes", quotes.port, prefix=other_host)
        door, web.exits = cluster.add_sidecar("shop", web.port, {"quotes": quotes_door})
        cluster.wait_until_ready()
        fault = cluster.inject(kind="abort", service="quotes", max_count=1)
        trace, headers = new_trace()

        assert fetch(door, headers=headers | planned(calls=[{"to": "quotes"}])).status == 502

        calls = cluster.transaction(trace, calls=2, verdict="fail")["calls"]
        assert [(call["link"], call["origin"]) for call in calls] == [
            ("entry", False),
            ("header", True),
        ]
        assert (
            "@far/"
            in next(s for s in cluster.get("services")["items"] if s["name"] == "quotes")[
                "instances"
            ][0]["instance"]
        )
        eventually(lambda: cluster.get(f"faults/{fault['id']}")["matched"] == 1)
        eventually(
            lambda: cluster.get("series?service=quotes&metric=requests_per_s&window=10s")["items"]
        )


def test_every_other_route_works_on_a_cluster(cluster):
    run = {"services": {"web": {"rss_bytes": [1, 2, 3]}}}
    assert (
        cluster.api("/api/v1/runs", "POST", {"version": 1, "build": "v1", "runs": [run]}).status
        < 300
    )
    assert cluster.api("/api/v1/baseline", "DELETE").status == 200
    assert cluster.api("/api/v1/faults", "DELETE").status == 200
    assert cluster.api("/api/v1/points?service=shop").status < 500
    assert cluster.cli("open", "--json").returncode == 0
    assert b"meshsleuth_redis_up 1.0" in cluster.api("/metrics").body
    for path, operations in cluster.api("/openapi.json").json["paths"].items():
        if "get" in operations and not any(p["required"] for p in operations["get"]["parameters"]):
            assert cluster.api(path).status == 200, path


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (PASSWORD, "wr0ng", "password"),
        ("ssl_ca_certs", "ssl_ca_cert", "has an option that Redis lacks"),
    ],
)
def test_a_wrong_url_is_one_message_without_the_password(cluster, old, new, words):
    url = cluster.redis_url.replace(old, new)

    done = run_cli("diagnoser", f"--listen=127.0.0.1:{free_port()}", f"--redis={url}")

    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1), done.stderr
    assert words in done.stderr
    assert PASSWORD not in done.stderr
    assert "wr0ng" not in done.stderr
