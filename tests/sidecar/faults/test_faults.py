import asyncio
import re
import time
from contextlib import aclosing
from datetime import datetime
from random import Random

import pytest
from aiohttp import web

from meshsleuth.contracts.faults.delay import Delay
from meshsleuth.contracts.faults.spec import Fault
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.control.faults import FaultControl
from tests.support.harness import eventually, fetch, frozen, new_trace
from tests.support.servers import App, RawServer, connect, planned, read_until


def statuses(port, count, path="/", **plan):
    return [fetch(port, path, headers=planned(**plan)).status for _ in range(count)]


def matched(mesh, fault):
    return mesh.get(f"faults/{fault['id']}")["matched"]


def test_an_abort_acts_once_a_call_and_never_reaches_the_service(chain):
    fault = chain.mesh.inject(kind="abort", service="quotes")
    seen = len(chain.quotes.seen)

    assert statuses(chain.door, 3, calls=[{"to": "quotes"}]) == [502] * 3
    assert statuses(chain.quotes_door, 1) == [503]
    assert (matched(chain.mesh, fault), len(chain.quotes.seen)) == (4, seen)

    chain.mesh.api(f"/api/v1/faults/{fault['id']}", "DELETE")
    assert statuses(chain.quotes_door, 1) == [200]
    assert matched(chain.mesh, fault) == 4


def test_an_aborted_request_keeps_its_place_in_a_pipeline(chain):
    chain.mesh.inject(kind="abort", service="quotes", operation="POST /b", status=500)
    with connect(chain.quotes_door) as client:
        client.sendall(
            b"".join(
                b"POST /%b HTTP/1.1\r\nHost: x\r\nContent-Length: 4\r\n\r\nend%b" % (name, name)
                for name in (b"a", b"b", b"c")
            )
        )
        assert re.findall(rb"HTTP/1.1 (\d+)", read_until(client, b"endc")) == [
            b"200",
            b"500",
            b"200",
        ]


def test_a_fault_selects_by_operation_and_caller(chain):
    spec = {"operation": "GET /quotes/{id}", "from": "orders"}
    chain.mesh.inject(kind="abort", service="quotes", **spec)
    one, listing = {"to": "quotes", "path": "/quotes/1"}, {"to": "quotes", "path": "/quotes"}

    assert statuses(chain.door, 1, calls=[one]) == [200]
    assert statuses(chain.door, 1, calls=[{"to": "orders", "calls": [listing]}]) == [200]
    assert statuses(chain.door, 1, calls=[{"to": "orders", "calls": [one]}]) == [502]


def test_a_callee_with_no_sidecar_is_hit_at_its_caller(chain):
    fault = chain.mesh.inject(kind="abort", service="bank")
    assert statuses(chain.door, 2, calls=[{"to": "bank"}]) == [502, 502]
    assert matched(chain.mesh, fault) == 2


def test_zero_percent_hits_nothing(chain):
    fault = chain.mesh.inject(kind="abort", service="quotes", percent=0)
    assert set(statuses(chain.quotes_door, 30)) == {200}
    assert matched(chain.mesh, fault) == 0


def test_a_seed_repeats_its_choice(chain):
    def pattern(seed):
        chain.mesh.api("/api/v1/faults", "DELETE")
        chain.mesh.inject(kind="abort", service="quotes", percent=50, seed=seed)
        return statuses(chain.quotes_door, 40)

    first = pattern(0)
    assert pattern(0) == first != pattern(1)
    assert 10 < first.count(503) < 30


def test_a_delay_holds_the_answer_and_the_call_passes(chain):
    fault = chain.mesh.inject(kind="delay", service="quotes", delay_ms=300)
    trace, headers = new_trace()
    started = time.monotonic()

    assert fetch(chain.quotes_door, headers=headers | planned(body=1)).json == 1

    assert time.monotonic() - started >= 0.3
    (call,) = chain.mesh.transaction(trace)["calls"]
    assert (call["verdict"], call["faults"]) == ("pass", [fault["id"]])


def test_jitter_spreads_the_delay_both_ways_and_never_below_zero():
    fault, rng = Delay(delay_ms=100, jitter_ms=150), Random(1)
    delays = [fault.decide(rng).seconds for _ in range(500)]
    assert min(delays) == 0
    assert 0.24 < max(delays) <= 0.25


def test_a_reset_is_a_real_one(chain):
    chain.mesh.inject(kind="reset", service="quotes")
    with pytest.raises(ConnectionResetError) as caught:
        fetch(chain.quotes_door)
    assert type(caught.value) is ConnectionResetError


def test_replicas_share_max_count(mesh):
    with App() as app:
        one, two = (mesh.add_sidecar("quotes", app.port, name=name)[0] for name in "ab")
        mesh.wait_until_ready()
        fault = mesh.inject(kind="abort", service="quotes", max_count=3)

        assert statuses(one, 2) + statuses(two, 2) + statuses(one, 1) == [503] * 3 + [200] * 2
        ended = mesh.get(f"faults/{fault['id']}")
        assert (ended["state"], ended["matched"]) == ("spent", 3)


def length_s(fault):
    start, end = (datetime.fromisoformat(fault[name]) for name in ("started_at", "ends_at"))
    return (end - start).total_seconds()


@pytest.mark.parametrize(
    ("spec", "least_s"), [({"kind": "abort"}, 0), ({"kind": "delay", "delay_ms": 900}, 0.9)]
)
def test_a_spent_fault_ends_with_its_last_hit(chain, spec, least_s):
    fault = chain.mesh.inject(service="quotes", max_count=1, ttl_s=3600, **spec)
    fetch(chain.quotes_door)

    assert least_s < length_s(chain.mesh.get(f"faults/{fault['id']}")) < 60


def test_a_spent_throttle_ends_when_it_is_cleared(chain):
    spec = {"kind": "throttle", "bytes_per_s": 1e6, "max_count": 1, "ttl_s": 3600}
    fault = chain.mesh.inject(service="quotes", **spec)
    fetch(chain.quotes_door)
    assert length_s(chain.mesh.get(f"faults/{fault['id']}")) == pytest.approx(3600)

    chain.mesh.api("/api/v1/faults", "DELETE")

    ended = chain.mesh.get(f"faults/{fault['id']}")
    assert (ended["state"], length_s(ended) < 60) == ("spent", True)


def test_a_fault_that_expires_just_before_it_is_cleared_stays_expired(chain):
    fault = chain.mesh.inject(service="quotes", kind="abort", ttl_s=1)
    eventually(lambda: chain.mesh.get(f"faults/{fault['id']}")["state"] == "expired")

    async def clear_as_first_read():
        async with aclosing(store.connect(chain.mesh.redis_url)) as connection:
            return await FaultControl(connection).clear([Fault.model_validate(fault)])

    assert [answer.state for answer in asyncio.run(clear_as_first_read())] == ["expired"]


def test_a_fault_expires_in_a_sidecar_that_has_lost_redis(mesh):
    with App() as app:
        door, _ = mesh.add_sidecar("quotes", app.port)
        mesh.wait_until_ready()
        mesh.inject(kind="abort", service="quotes", ttl_s=5)
        mesh.kill("redis")

        assert statuses(door, 1) == [503]
        eventually(lambda: statuses(door, 1) == [200])


def test_an_unconfirmed_fault_is_withdrawn_and_names_the_sidecar(mesh):
    with App() as app:
        awake, asleep = (mesh.add_sidecar("quotes", app.port, name=name)[0] for name in "ab")
        mesh.wait_until_ready()
        with frozen(mesh.processes["b"].pid):
            reply = mesh.api("/api/v1/faults", "POST", {"kind": "abort", "service": "quotes"})

        assert reply.status == 504
        assert f":{asleep}" in reply.json["detail"]
        assert f":{awake}" not in reply.json["detail"]
        assert statuses(awake, 1) + statuses(asleep, 1) == [200, 200]
        assert mesh.get("faults?state=all")["items"] == []


def test_a_byte_stream_can_be_delayed_reset_and_blamed(mesh):
    async def query(_):
        try:
            with connect(exits["cache"]) as cache:
                cache.sendall(b"get a\r\n")
                return web.Response(status=200 if cache.recv(100) else 500)
        except ConnectionError:
            return web.Response(status=500)

    def call_cache():
        trace, headers = new_trace()
        fetch(door, "/query", headers=headers)
        return mesh.transaction(trace, calls=2)["calls"][1]

    with App() as app, RawServer(lambda client: client.sendall(client.recv(100))) as server:
        app.routes["/query"] = query
        door, exits = mesh.add_sidecar("web", app.port, {"cache": server.port})
        mesh.wait_until_ready()
        call = call_cache()
        assert (call["operation"], call["verdict"]) == (f"tcp {server.port}", "pass")

        refusal = mesh.api("/api/v1/faults", "POST", {"kind": "abort", "service": "cache"})
        assert (refusal.status, "only byte streams" in refusal.json["detail"]) == (422, True)
        mesh.inject(kind="delay", service="cache", delay_ms=100, max_count=1)
        assert call_cache()["duration_ms"] >= 100
        mesh.inject(kind="reset", service="cache")
        assert call_cache()["origin"]
