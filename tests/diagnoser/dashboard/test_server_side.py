import asyncio
import json
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.api.app import make_app
from meshsleuth.diagnoser.api.response_cache import (
    IDLE_SHARE,
    LEAST_SHARE,
    Budget,
    ResponseCache,
    life_s,
)
from meshsleuth.diagnoser.api.routes.campaigns import MAX_CAMPAIGNS
from tests.support.harness import TOKEN, fetch


def log_in(mesh):
    code = mesh.api("/api/v1/login-codes", "POST").json["code"]
    secret = fetch(mesh.api_port, "/api/v1/sessions", "POST", {"code": code}).json["secret"]
    return {"Authorization": f"Bearer {secret}"}


def test_the_page_allows_only_its_own_files(shared_mesh):
    reply = fetch(shared_mesh.api_port, "/")
    policy = reply.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    again = fetch(shared_mesh.api_port, "/", headers={"If-None-Match": reply.headers["ETag"]})
    assert again.status == 304
    assert fetch(shared_mesh.api_port, "/dashboard/..%2Fprocess.py").status == 404


def test_the_image_carries_the_dashboard():
    from meshsleuth.platforms.engine.image import _build_context

    assert "diagnoser/meshsleuth/diagnoser/dashboard/index.html" in _build_context()


def test_a_code_works_once(shared_mesh):
    link = json.loads(shared_mesh.cli("open", "--json").stdout)["url"]
    login = {"code": link.partition("#login=")[2]}
    replies = [fetch(shared_mesh.api_port, "/api/v1/sessions", "POST", login) for _ in range(2)]
    assert [reply.status for reply in replies] == [201, 401]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("DELETE", "faults", 200),
        ("DELETE", "baseline", 401),
        pytest.param("POST", "login-codes", 401, id="it-cannot-renew-itself"),
    ],
)
def test_a_session_may_change_only_faults(shared_mesh, method, path, status):
    assert shared_mesh.api(f"/api/v1/{path}", method, headers=log_in(shared_mesh)).status == status


@pytest.mark.parametrize(
    ("token", "status"), [(TOKEN, 200), pytest.param("other", 401, id="a-new-token-ends-it")]
)
def test_beyond_loopback_only_the_files_are_public(shared_mesh, token, status):
    session, shared = log_in(shared_mesh), {"Cache-Control": "max-stale"}

    async def statuses():
        async with store.connect(shared_mesh.redis_url) as redis:
            app = make_app(redis, token, "0.0.0.0", [])
            async with TestClient(TestServer(app)) as client:
                asks = [("/", {}), ("/dashboard/app.js", {})]
                asks += [("/api/v1/overview", shared | session), ("/api/v1/overview", shared)]
                return [(await client.get(path, headers=h)).status for path, h in asks]

    assert asyncio.run(statuses()) == [200, 200, status, 401]


def test_only_the_newest_campaigns_are_kept(shared_mesh):
    for minute in range(MAX_CAMPAIGNS + 1):
        result = {"id": f"c{minute}", "name": "x", "verdict": "survived", "experiments": []}
        result["started_at"] = f"2030-01-01T00:{minute:02}:00Z"
        assert shared_mesh.api("/api/v1/campaigns", "POST", result).status == 201
    listed = [campaign["id"] for campaign in shared_mesh.get("campaigns")["items"]]
    assert listed == [f"c{minute}" for minute in range(MAX_CAMPAIGNS, 0, -1)]
    assert shared_mesh.api("/api/v1/campaigns/c0").status == 404


@pytest.mark.parametrize("costs_s", [[0.001], [0.5], [0.1] * 10, [2.0, 0.001, 0.03]])
def test_all_watched_questions_together_stay_within_the_budget(costs_s):
    assert (
        sum(cost / life_s(cost, costs_s, LEAST_SHARE) for cost in costs_s) <= LEAST_SHARE * 1.0001
    )


@pytest.mark.parametrize(
    ("busy", "share"), [(0, IDLE_SHARE), (0.1, IDLE_SHARE - 0.1), (0.9, LEAST_SHARE)]
)
def test_the_budget_shrinks_as_ingest_gets_busy_whatever_the_answers_cost(busy, share):
    now_s = cpu_s = 0.0
    budget = Budget(lambda: now_s, lambda: cpu_s)
    now_s, cpu_s = 60.0, 60 * busy
    with budget.spending():
        now_s, cpu_s = now_s + 5, cpu_s + 5
    assert budget.share() == pytest.approx(share)


def on_a_busy_diagnoser(clock):
    return ResponseCache(clock, Budget(clock, cpu_clock=clock))


def burn(seconds):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def test_ten_askers_share_one_answer_which_lives_longer_if_it_was_costly():
    now_s, made = [0.0], []
    answers = on_a_busy_diagnoser(lambda: now_s[0])

    async def make():
        made.append(now_s[0])
        burn(0.05)
        await asyncio.to_thread(burn, 0.05)
        return web.Response(text="answer")

    async def ingest():
        await asyncio.sleep(0.01)
        burn(0.2)

    async def ask():
        for now_s[0] in (0.0, 0.08 / LEAST_SHARE, 0.2 / LEAST_SHARE):
            await asyncio.gather(*(answers.get("key", make) for _ in range(10)), ingest())

    asyncio.run(ask())
    assert made == [0.0, 0.2 / LEAST_SHARE]


def test_a_failure_is_not_kept():
    answers, outcomes = on_a_busy_diagnoser(lambda: 0.0), [web.Response(text="fine"), None]

    async def make():
        return outcomes.pop() or int("broken")

    async def ask():
        with pytest.raises(ValueError, match="broken"):
            await answers.get("key", make)
        return (await answers.get("key", make)).body

    assert asyncio.run(ask()) == b"fine"
