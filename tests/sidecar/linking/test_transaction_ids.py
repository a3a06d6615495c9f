import pytest

from tests.support.harness import eventually, fetch, new_trace
from tests.support.servers import planned

HEX = "4bf92f3577b34da6a3ce929d0e0e4736"


def outline(transaction):
    names = {call["id"]: call["service"] for call in transaction["calls"]}
    return [(names.get(c["parent"]), c["service"], c["link"]) for c in transaction["calls"]]


def test_a_valid_traceparent_is_kept_and_our_header_reaches_no_application(chain):
    trace, headers = new_trace()
    plan = planned(calls=[{"to": "orders", "calls": [{"to": "quotes"}]}, {"to": "bank"}])
    fetch(chain.door, headers=headers | plan)

    for app in (chain.web, chain.orders, chain.quotes, chain.bank):
        assert app.seen[-1].getall("traceparent") == [headers["traceparent"]]
        assert not [name for name in app.seen[-1] if "meshsleuth" in name.lower()]
    assert outline(chain.mesh.transaction(trace, calls=4, verdict="pass")) == [
        (None, "web", "entry"),
        ("web", "orders", "header"),
        ("orders", "quotes", "header"),
        ("web", "bank", "header"),
    ]


@pytest.mark.parametrize(
    ("name", "value", "trace"),
    [
        ("b3", f"{HEX}-00f067aa0ba902b7-1", HEX),
        ("X-B3-TraceId", HEX[:16], HEX[:16].zfill(32)),
        ("uber-trace-id", "abc123:1:0:1", "abc123".zfill(32)),
        ("X-Request-Id", "5BF92F35-77b3-4da6-a3ce-929d0e0e4736", "5" + HEX[1:]),
    ],
)
def test_other_headers_give_the_id_and_link_the_calls(chain, name, value, trace):
    fetch(chain.door, headers={name: value} | planned(forward=[name], calls=[{"to": "quotes"}]))

    assert chain.web.seen[-1]["traceparent"].split("-")[1] == trace
    assert outline(chain.mesh.transaction(trace, calls=2))[1] == ("web", "quotes", "header")


@pytest.mark.parametrize(
    "invalid", ["junk", f"00-{'0' * 32}-{'1' * 16}-01", f"ff-{HEX}-{'1' * 16}-01"]
)
def test_an_invalid_traceparent_is_replaced_by_a_sampled_one(chain, invalid):
    fetch(chain.door, headers={"traceparent": invalid})

    (given,) = chain.web.seen[-1].getall("traceparent")
    assert given != invalid
    assert given.endswith("-01")
    assert chain.mesh.transaction(given.split("-")[1])["verdict"] == "pass"


def test_a_service_that_forwards_nothing_is_linked_and_the_guess_stays_out_of_traceparent(chain):
    trace, headers = new_trace()
    calls = [{"to": "orders", "calls": [{"to": "quotes"}]}, {"to": "bank"}]
    fetch(chain.door, headers=headers | planned(forward=[], calls=calls))

    assert trace not in chain.orders.seen[-1]["traceparent"]
    assert "traceparent" not in chain.bank.seen[-1]
    links = [link for *_, link in outline(chain.mesh.transaction(trace, calls=4, verdict="pass"))]
    assert links == ["entry", "inferred", "header", "inferred"]


def test_a_service_with_no_sidecar_in_the_middle_does_not_split_the_transaction(chain):
    trace, headers = new_trace()
    plan = planned(calls=[{"to": "bank", "calls": [{"to": "quotes", "status": 500}]}])
    fetch(chain.door, headers=headers | plan)

    transaction = chain.mesh.transaction(trace, calls=3)
    assert [call["service"] for call in transaction["calls"] if call["origin"]] == ["quotes"]


def test_two_requests_with_one_trace_id_are_two_transactions(chain):
    trace, headers = new_trace()
    for status in (200, 500):
        fetch(chain.door, headers=headers | planned(calls=[{"to": "quotes", "status": status}]))

    def both():
        found = [t for t in chain.mesh.get("transactions")["items"] if t["id"] == trace]
        return sorted((t["verdict"], len(t["calls"])) for t in found) == [("fail", 2), ("pass", 2)]

    eventually(both)


def test_a_call_that_no_request_caused_is_background(chain):
    trace, headers = new_trace()
    fetch(chain.web.exits["quotes"], headers=headers | planned(status=500))

    assert chain.mesh.transaction(trace)["background"]
