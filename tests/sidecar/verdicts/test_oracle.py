import http.client
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from aiohttp import web
from mitmproxy.net.encoding import encode

from tests.support.harness import Mesh, fetch, new_trace
from tests.support.servers import App, connect, planned, read_all

CONFIG = """
services:
  shop: {routes: ["GET /echo/{word}"]}
  slow: {deadline: 2s}
checks:
  - {service: shop, operation: "GET /quotes/{id}", status: [200, 404],
     holds: "response.status == `404` || response.body.price > `0`"}
  - {service: shop, operation: "GET /busy", status: [200, 503]}
  - {service: shop, operation: "GET /truthy", holds: "response.body"}
  - {service: shop, operation: "GET /echo/{word}",
     holds: "response.body == [request.params.word, request.query.q]"}
  - {service: shop, operation: "POST /same", holds: "response.body.a == request.body.b"}
  - {service: shop, operation: "GET /typed", schema: {type: object, required: [a]}}
  - {service: shop, operation: "GET /remote", schema: {$ref: "urn:nowhere"}}
  - {service: shop, operation: "GET /quick", max_latency: 0.001ms}
  - {service: shop, operation: "GET /even", python: "rules.py:is_even"}
  - {service: shop, operation: "POST /wallets/{id}", state: "/wallets/{id}/balance",
     holds: "state.body == request.body.balance"}
"""
RULES = """
def is_even(request, response):
    assert response["body"] != 0
    return response["body"] % 2 == 0
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("oracle")) as mesh, App() as app:
        (mesh.folder / "rules.py").write_text(RULES)
        shop, slow = (
            mesh.add_sidecar(name, app.port, config=CONFIG)[0] for name in ("shop", "slow")
        )
        mesh.wait_until_ready()
        yield SimpleNamespace(mesh=mesh, app=app, shop=shop, slow=slow)


def judge(rig, path, method="GET", sent=None, **plan):
    trace, headers = new_trace()
    fetch(rig.shop, path, method, sent, headers | planned(**plan))
    (call,) = rig.mesh.transaction(trace)["calls"]
    return "skipped" if call["skipped_checks"] else call["phase"]


@pytest.mark.parametrize(
    ("path", "plan", "expected"),
    [
        ("/plain", {"status": 404}, None),
        ("/plain", {"status": 500}, "exception"),
        ("/quotes/1", {"body": {"price": 3}}, None),
        ("/quotes/1", {"status": 404}, None),
        ("/quotes/1", {"status": 400}, "content"),
        ("/quotes/1", {"status": 500}, "exception"),
        ("/quotes/1", {"body": {"price": -3}}, "content"),
        ("/quotes/1", {"body": {"price": -3}, "gzip": True}, "content"),
        ("/quotes/1", {"body": {"price": 3}, "gzip": True}, None),
        ("/quotes/1", {"body": {"price": "3"}}, "content"),
        ("/busy", {"status": 503}, None),
        ("/truthy", {"body": True}, None),
        ("/truthy", {"body": 1}, "content"),
        ("/echo/a%20b?q=c", {"body": ["a b", "c"]}, None),
        ("/typed", {"body": {"a": 1}}, None),
        ("/typed", {"body": {"b": 1}}, "content"),
        ("/typed", {"status": 404}, None),
        ("/remote", {"body": 1}, "skipped"),
        ("/quick", {}, "content"),
        ("/even", {"body": 2}, None),
        ("/even", {"body": 3}, "content"),
        ("/even", {"body": 0}, "content"),
        ("/even", {"body": None}, "skipped"),
    ],
)
def test_verdicts(rig, path, plan, expected):
    assert judge(rig, path, **plan) == expected


def test_a_check_may_compare_the_response_with_the_request(rig):
    assert judge(rig, "/same", "POST", {"a": 1, "b": 1}) is None
    assert judge(rig, "/same", "POST", {"a": 1, "b": 2}) == "content"


@pytest.mark.parametrize("encoding", ["gzip", "deflate", "br", "zstd"])
def test_a_compressed_body_is_read(rig, encoding):
    async def quote(_):
        body = encode(b'{"price": -3}', encoding)
        return web.Response(body=body, headers={"Content-Encoding": encoding})

    rig.app.routes["/quotes/99"] = quote
    assert judge(rig, "/quotes/99") == "content"


def test_a_body_past_the_limit_is_skipped_not_passed(rig):
    assert judge(rig, "/same", "POST", {"a": 1, "b": 2, "pad": "x" * 2**20}) == "skipped"


def test_a_state_probe_sees_what_the_call_stored(rig):
    async def balance(_):
        return web.json_response(5)

    rig.app.routes["/wallets/7/balance"] = balance
    assert judge(rig, "/wallets/7", "POST", {"balance": 5}) is None
    assert judge(rig, "/wallets/7", "POST", {"balance": 6}) == "content"


def test_a_probe_that_races_with_another_write_is_skipped(rig):
    arrived = threading.Event()

    async def balance(_):
        return web.json_response("changed by the other request")

    async def announce(_):
        arrived.set()
        return web.Response()

    rig.app.routes |= {"/wallets/8/balance": balance, "/announce": announce}
    rig.app.exits["self"] = rig.app.port
    rig.app.release.clear()
    other = planned(calls=[{"to": "self", "path": "/announce"}], hang=True)
    with ThreadPoolExecutor() as pool:
        pool.submit(fetch, rig.shop, "/transfers", "POST", {"to": 8}, other)
        assert arrived.wait(10)
        assert judge(rig, "/wallets/8", "POST", {"balance": 5}) == "skipped"
        rig.app.release.set()


def test_a_hanging_call_fails_at_its_deadline_and_is_still_relayed(rig):
    trace, headers = new_trace()
    rig.app.release.clear()
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(fetch, rig.slow, headers=headers | planned(hang=True, body="late"))
        assert rig.mesh.transaction(trace)["calls"][0]["phase"] == "no_response"
        rig.app.release.set()
        assert reply.result().json == "late"


def test_a_caller_that_gives_up_fails_the_call(rig):
    trace, headers = new_trace()
    rig.app.release.clear()
    with pytest.raises(TimeoutError):
        fetch(rig.shop, headers=headers | planned(hang=True), timeout=0.3)
    assert "gave up" in rig.mesh.transaction(trace)["calls"][0]["reason"]
    rig.app.release.set()


def test_a_client_that_stops_reading_does_not_fail_the_server(rig):
    body = bytes(30_000_000)

    async def download(request):
        # In pieces, since copying it whole takes a busy machine longer than the deadline.
        response = web.StreamResponse(headers={"Content-Length": str(len(body))})
        await response.prepare(request)
        for start in range(0, len(body), 2**16):
            await response.write(body[start : start + 2**16])
        return response

    rig.app.routes["/download"] = download
    trace, headers = new_trace()
    connection = http.client.HTTPConnection("127.0.0.1", rig.slow)
    connection.request("GET", "/download", headers=headers)
    response = connection.getresponse()
    # Another call's deadline shows that this one's has passed too.
    test_a_hanging_call_fails_at_its_deadline_and_is_still_relayed(rig)

    assert response.read() == body
    assert rig.mesh.transaction(trace)["verdict"] == "pass"


def test_a_cancelled_upload_is_no_failure_of_the_server(rig):
    (cancelled, first), (later, second) = new_trace(), new_trace()
    with connect(rig.shop) as client:
        head = f"POST / HTTP/1.1\r\nHost: x\r\ntraceparent: {first['traceparent']}\r\n"
        client.sendall(f"{head}Content-Length: 99\r\n\r\npart".encode())
        client.shutdown(1)
        read_all(client)
    fetch(rig.shop, headers=second)

    rig.mesh.transaction(later)
    assert cancelled not in [
        item["id"] for item in rig.mesh.get("transactions?verdict=fail")["items"]
    ]
