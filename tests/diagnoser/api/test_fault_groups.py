"""Groups of faults, which last only while their owner renews them."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from redis import Redis

from meshsleuth.contracts.api.fault_groups import MAX_ACTIVE
from meshsleuth.contracts.redis import keys
from tests.support.harness import eventually, fetch, frozen


def abort(path):
    return {"kind": "abort", "service": "quotes", "operation": f"GET {path}"}


def try_put(chain, label="run", **group):
    return chain.mesh.api(f"/api/v1/fault-groups/{label}", "PUT", {"ttl_s": 60} | group)


def put(chain, label="run", **group):
    reply = try_put(chain, label, **group)
    assert reply.status == 200, reply.body
    return reply.json["items"]


def statuses(chain, *paths):
    return [fetch(chain.quotes_door, path).status for path in paths]


def test_one_request_keeps_adds_and_forgets(chain):
    put(chain, "other", add=[abort("/d")])
    first, second = put(chain, add=[abort("/a"), abort("/b")])
    assert statuses(chain, "/a", "/b", "/c") == [503, 503, 200]

    kept, added = put(chain, keep=[first["id"], "unknown"], add=[abort("/c")])

    assert statuses(chain, "/a", "/b", "/c", "/d") == [503, 200, 503, 503]
    assert (kept["id"], added["operation"], added["label"]) == (first["id"], "GET /c", "run")
    assert chain.mesh.api(f"/api/v1/faults/{second['id']}").status == 404
    assert put(chain) == []
    assert statuses(chain, "/a", "/c", "/d") == [200, 200, 503]


def test_a_renewal_sets_the_end_and_an_ended_fault_stays_ended(chain):
    (fault,) = put(chain, add=[abort("/a")], ttl_s=30)
    keep = [fault["id"]]

    assert put(chain, keep=keep, ttl_s=600)[0]["remaining_s"] > 500
    assert statuses(chain, "/a") == [503]

    put(chain, keep=keep, ttl_s=0.2)
    eventually(lambda: chain.mesh.get(f"faults/{fault['id']}")["state"] == "expired", 10)
    assert put(chain, keep=keep)[0]["state"] == "expired"
    assert statuses(chain, "/a") == [200]


def test_a_renewal_does_not_bring_back_what_the_user_has_cleared(chain):
    (fault,) = put(chain, add=[abort("/a")])

    chain.mesh.api("/api/v1/faults", "DELETE")

    assert put(chain, keep=[fault["id"]])[0]["state"] == "cleared"
    assert statuses(chain, "/a") == [200]


def test_a_spent_fault_is_renewed_since_it_may_still_hold_calls(chain):
    (fault,) = put(chain, add=[abort("/a") | {"entry": "web GET /pay", "max_count": 1}], ttl_s=30)
    fetch(chain.door, "/pay")

    (renewed,) = put(chain, keep=[fault["id"]], ttl_s=600)

    assert (renewed["state"], renewed["chosen"]) == ("spent", 1)
    assert renewed["ttl_s"] >= 600


def test_the_dashboard_sees_a_change_at_once(chain):
    def shown():
        return chain.mesh.api("/api/v1/faults", headers={"Cache-Control": "max-stale"}).json[
            "items"
        ]

    put(chain)
    assert shown() == []
    put(chain, add=[abort("/a")])
    assert len(shown()) == 1


def test_a_fault_that_can_hit_nothing_says_so(chain):
    (fault,) = put(chain, add=[abort("/a") | {"service": "qoutes"}])

    assert "no sidecar sees 'qoutes'" in fault["warning"]


def test_the_limit_counts_faults_outside_the_group(chain):
    chain.mesh.inject(**abort("/a"))

    refusal = try_put(chain, add=[abort("/b")] * MAX_ACTIVE)

    assert (refusal.status, statuses(chain, "/b")) == (422, [200])
    assert "the limit" in refusal.json["detail"]
    assert len({one["id"] for one in put(chain, add=[abort("/b")] * 99)}) == 99
    put(chain)


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ({"ttl_s": 0}, "ttl_s: "),
        ({"keep": "all"}, "keep: "),
        ({"add": [abort("/b"), abort("/b") | {"nth": 2}]}, "'nth' needs it"),
        ({"add": [{"kind": "exception", "service": "quotes", "point": "A.b"}]}, "point: "),
    ],
)
def test_a_bad_group_changes_nothing(chain, group, message):
    put(chain, add=[abort("/a")])

    refusal = try_put(chain, **group)

    assert (refusal.status, statuses(chain, "/a", "/b")) == (422, [503, 200])
    assert message in refusal.json["detail"]


def withdraw(mesh, label):
    return mesh.api(f"/api/v1/fault-groups/{label}", "DELETE").json["items"]


def test_a_withdrawn_label_ends_its_faults_and_bars_every_later_start(chain):
    chain.mesh.inject(**abort("/other"), label="other")
    fault = chain.mesh.inject(**abort("/a"), label="gone")
    assert statuses(chain, "/a") == [503]
    assert [one["id"] for one in chain.mesh.get("faults?label=gone")["items"]] == [fault["id"]]

    for _ in range(2):
        (ended,) = withdraw(chain.mesh, "gone")
        assert (ended["state"], ended["matched"]) == ("cleared", 1)

    refusals = [
        chain.mesh.api("/api/v1/faults", "POST", abort("/a") | {"label": "gone"}),
        chain.mesh.api(f"/api/v1/faults/{fault['id']}", "PATCH", {"remaining_s": 60}),
        try_put(chain, "gone", keep=[fault["id"]], add=[abort("/b")]),
    ]
    assert [refusal.status for refusal in refusals] == [409, 409, 409]
    assert "Use another label" in refusals[0].json["detail"]
    assert statuses(chain, "/a", "/b", "/other") == [200, 200, 503]


def test_a_fault_that_is_withdrawn_while_it_awaits_confirmation_stays_ended(chain):
    with ThreadPoolExecutor() as pool:
        with frozen(chain.mesh.processes["quotes"].pid):
            start = pool.submit(chain.mesh.inject, **abort("/a"), label="early")
            eventually(lambda: chain.mesh.get("faults?label=early")["items"])
            pool.submit(withdraw, chain.mesh, "early")
            eventually(lambda: not chain.mesh.get("faults?label=early")["items"])

        assert start.result()["state"] == "cleared"
    assert statuses(chain, "/a") == [200]


def test_a_label_is_withdrawn_even_while_redis_takes_no_writes(chain):
    chain.mesh.inject(**abort("/a"), label="full")
    with Redis(port=chain.mesh.redis_port, host="127.0.0.1") as redis:
        redis.config_set("min-replicas-to-write", 1)
        try:
            assert [one["state"] for one in withdraw(chain.mesh, "full")] == ["cleared"]
        finally:
            redis.config_set("min-replicas-to-write", 0)

        eventually(lambda: try_put(chain, "full", add=[abort("/a")]).status != 503)
        assert statuses(chain, "/a") == [200]
        eventually(lambda: redis.ttl(keys.withdrawn("full")) > 0)
