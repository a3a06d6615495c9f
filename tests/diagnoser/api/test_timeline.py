import asyncio
import time

import pytest
from redis import Redis

from meshsleuth.contracts.fleet.events import Event, record_events
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.storage.timeline import step_starts
from tests.diagnoser.dashboard.traffic import send
from tests.diagnoser.records import records_of, tree
from tests.support.harness import Mesh

NOW_S = 1_800_000_000


def order(db_ms, **failure):
    query = tree("db", operation="SELECT orders", own_ms=db_ms, gap_ms=db_ms, **failure)
    return tree("web", query, query, query, operation="GET /orders", own_ms=0, **failure)


@pytest.fixture(scope="module")
def incident(tmp_path_factory):
    """Ten quick requests, ten that fail 6 s later, and a slow one to another page."""
    with Mesh(tmp_path_factory.mktemp("mesh")) as mesh:
        mesh.wait_until_ready()
        mesh.good_s = int(time.time()) - 10.9
        failure = {"phase": "exception", "reason": "42P01 No Such Table"}
        sent = [records_of(order(10), mesh.good_s + n / 100) for n in range(10)]
        sent += [records_of(order(n + 1, **failure), mesh.good_s + 6 + n / 100) for n in range(10)]
        sent.append(records_of(tree("web", operation="GET /slow", own_ms=900), mesh.good_s + 3))
        with Redis.from_url(mesh.redis_url) as redis:
            send(redis, sent, time.time())
        mesh.totals_reach(passed=11, failed=10)
        yield mesh


@pytest.mark.parametrize(
    ("ago_s", "length_s", "step_s"),
    [
        (60, 60, 1),
        (300, 300, 2),
        (301, 301, 2),
        (900, 900, 10),
        (86400, 86400, 600),
        pytest.param(3600, 60, 10, id="the-seconds-are-no-longer-kept"),
        pytest.param(60, 86400, 1, id="the-future-is-left-out"),
        pytest.param(NOW_S, NOW_S, 7200, id="only-a-week-is-kept"),
    ],
)
def test_the_step_suits_the_window_and_what_is_kept(ago_s, length_s, step_s):
    starts = step_starts(NOW_S - ago_s, NOW_S - ago_s + length_s, NOW_S)
    assert starts.step == step_s
    assert 0 < len(starts) <= 161


def test_each_step_has_its_transactions_and_their_latency(incident):
    timeline = incident.get("timeline?window=1m")

    good = timeline["passed"].index(10)
    assert timeline["failed"][good + 6] == sum(timeline["failed"]) == 10
    assert timeline["latency_p50_ms"][good] == pytest.approx(60, rel=0.05)
    assert timeline["latency_p95_ms"][good + 3] == pytest.approx(900, rel=0.05)
    assert timeline["latency_p50_ms"][good + 1] is None


@pytest.mark.parametrize("window", ["5m", "1h", "24h"])
def test_the_steps_add_up_to_the_rankings_totals(incident, window):
    timeline = incident.get(f"timeline?window={window}")
    assert (sum(timeline["passed"]), sum(timeline["failed"])) == (11, 10)


def test_events_of_the_window_are_marked(incident):
    events = [
        Event(incident.good_s - 600, "deployed", "web", "shop-web-1", "was created"),
        Event(incident.good_s, "seen", "db", "shop-db-1", "", "postgres"),
        Event(incident.good_s + 1, "restarted", "db", "shop-db-1", "was restarted"),
        Event(incident.good_s + 5, "deployed", "web", "shop-web-1", "was re-created"),
    ]

    async def record():
        async with store.connect(incident.redis_url) as redis:
            await record_events(redis, events, time.time())

    asyncio.run(record())

    marks = incident.get("timeline")["marks"]
    assert [mark["text"] for mark in marks] == ["shop-db-1 was restarted", "web was re-created"]


def test_an_edge_has_the_latency_that_its_caller_saw(incident):
    [edge] = [edge for edge in incident.get("topology")["edges"] if edge["callee"] == "db"]
    assert edge["latency_p50_ms"] == pytest.approx(20, rel=0.05)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("operation=SELECT+orders", 20),
        ("operation=SELECT+orders&service=web", 0),
        ("min_ms=59", 12),
        ("error=no+such+table", 10),
        ("error=deadlock", 0),
        ("error=42P01&min_ms=50", 2),
    ],
)
def test_transactions_are_filtered(incident, query, count):
    assert len(incident.get(f"transactions?{query}")["items"]) == count


def test_the_slowest_transactions_come_first_on_all_pages(incident):
    times_ms, cursor = [], ""
    while cursor is not None:
        page = incident.get(f"transactions?sort=slowest&limit=4{cursor}")
        times_ms += [one["calls"][0]["duration_ms"] for one in page["items"]]
        cursor = page["next"] and f"&cursor={page['next']}"

    assert times_ms == [900, *[60] * 11, *range(54, 0, -6)]


def test_a_waterfall_says_which_calls_repeat(incident):
    [listed] = incident.get("transactions?verdict=fail&limit=1")["items"]
    assert [len(row) for row in incident.get(f"waterfalls/{listed['id']}")["rows"]] == [1, 3]
