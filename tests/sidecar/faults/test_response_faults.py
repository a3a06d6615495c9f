"""The faults that spoil a response, in HTTP/1.1 and on a byte stream."""

import gzip
import http.client
import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.contracts.faults.actions import Rewrite
from meshsleuth.contracts.faults.registry import KINDS
from meshsleuth.sidecar.protocols.http1.response_rewriter import ResponseRewriter
from tests.support.harness import eventually, fetch, new_trace
from tests.support.servers import App, RawServer, connect, planned, read_all, read_until

BODY = {"items": [{"price": 5}, {"price": 7}], "name": "ré"}


def matched(mesh, fault):
    return mesh.get(f"faults/{fault['id']}")["matched"]


def rewrite(response, cuts, kind, **parameters):
    rewriter, sent = ResponseRewriter(KINDS[kind](**parameters).decide(Random()), "GET"), b""
    edges = [0, *sorted(set(cuts)), len(response)]
    for start, end in pairwise(edges):
        rewritten = rewriter.feed(response[start:end])
        sent += rewritten.data
        if rewritten.hit is not None:
            return sent + (b"" if kind == "truncate" and rewritten.hit else response[end:])
    return sent + rewriter.server_closed().data


@pytest.mark.parametrize("status", [b"200 OK\r\nContent-Length: 0", b"204 No Content"])
def test_a_rewrite_gives_no_body_to_a_response_that_has_none(status):
    response = b"HTTP/1.1 %b\r\n\r\n" % status

    rewritten = ResponseRewriter(Rewrite(lambda body: body + b"!"), "GET").feed(response)

    assert (rewritten.data, rewritten.hit) == (response, False)


def framed(body):
    head, packed = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n", gzip.compress(body)
    return [
        head + b"Content-Length: %d\r\n\r\n%b" % (len(body), body),
        head + b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" % (len(body), body),
        head + b"content-encoding: gzip\r\ncontent-length: %d\r\n\r\n%b" % (len(packed), packed),
        head + b"\r\n" + body,
    ]


RESPONSES = framed(json.dumps(BODY).encode())
CUTS = st.lists(st.integers(1, 85), max_size=4)


@given(st.sampled_from(RESPONSES), CUTS, st.sampled_from(["items[*].price", "$.items.*.price"]))
def test_replace_gives_the_same_response_however_it_is_framed_and_split(response, cuts, field):
    body = json.dumps(BODY | {"items": [{"price": None}] * 2}, separators=(",", ":")).encode()

    assert rewrite(response, cuts, kind="replace", field=field) == framed(body)[0]
    assert rewrite(response, cuts, kind="replace", field="items[2].price") == response


@given(st.sampled_from(RESPONSES), CUTS)
def test_truncate_keeps_the_head_and_so_many_bytes(response, cuts):
    body_start = response.index(b"\r\n\r\n", 30) + 4

    assert rewrite(response, cuts, kind="truncate", after_bytes=9) == response[: body_start + 9]
    assert rewrite(response, cuts, kind="truncate", after_bytes=900) == response


@pytest.mark.parametrize(("body", "error"), [(BODY, http.client.IncompleteRead), (None, None)])
def test_a_truncated_response_fails_for_its_client_and_in_the_record(chain, body, error):
    fault = chain.mesh.inject(kind="truncate", service="quotes")
    trace, headers = new_trace()

    if error:
        with pytest.raises(error):
            fetch(chain.quotes_door, headers=headers | planned(body=body))
    else:
        with connect(chain.quotes_door) as client:
            client.sendall(b"HEAD / HTTP/1.1\r\nHost: x\r\n%b: %b\r\n\r\n" % encoded(headers))
            assert b"\r\n\r\n" not in read_all(client)

    (call,) = chain.mesh.transaction(trace)["calls"]
    assert (call["reason"], matched(chain.mesh, fault)) == ("the response was cut short", 1)


def encoded(headers):
    return tuple(part.encode() for part in next(iter(headers.items())))


def test_a_hang_lasts_until_the_fault_is_cleared(chain):
    fault = chain.mesh.inject(kind="hang", service="quotes")
    with pytest.raises(TimeoutError):
        fetch(chain.quotes_door, timeout=0.3)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(fetch, chain.quotes_door)
        eventually(lambda: matched(chain.mesh, fault) == 2)
        assert not waiting.done()

        chain.mesh.api("/api/v1/faults", "DELETE")

        assert waiting.result().status == 200


def test_a_throttled_response_arrives_whole_and_no_faster_than_its_rate(chain):
    chain.mesh.inject(kind="throttle", service="quotes", bytes_per_s=20_000)
    started = time.monotonic()

    assert fetch(chain.quotes_door, headers=planned(body="x" * 6000)).json == "x" * 6000
    assert time.monotonic() - started >= 0.29


def test_replace_hits_only_responses_with_the_field_and_keeps_a_pipeline_in_order(chain):
    injected = chain.mesh.cli(
        "inject", "replace", "quotes", "--field=price", "--value=-1", "--json"
    )
    bodies = (b'{"price":1}', b'{"other":2}', b'{"price":3,"end":0}')
    with connect(chain.quotes_door) as client:
        head = b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n"
        client.sendall(b"".join(head % len(body) + body for body in bodies))
        answers = re.findall(rb"{.*?}", read_until(client, b'"end":0}'))

    assert answers == [b'{"price":-1}', b'{"other":2}', b'{"price":-1,"end":0}']
    assert matched(chain.mesh, json.loads(injected.stdout)) == 2


def test_the_oracle_judges_a_replaced_value_and_a_byte_stream_can_be_spoiled(mesh):
    def echo(connection):
        while data := connection.recv(100):
            connection.sendall(data)

    check = "checks: [{service: quotes, holds: 'response.body.price > `0`'}]"
    with App() as quotes, RawServer(echo) as db:
        door, exits = mesh.add_sidecar("quotes", quotes.port, {"db": db.port}, config=check)
        mesh.wait_until_ready()
        mesh.inject(kind="replace", service="quotes", field="price", value=0)
        trace, headers = new_trace()
        headers |= planned(body={"price": 5}, gzip=True)
        assert fetch(door, headers=headers).json == {"price": 0}
        assert mesh.transaction(trace)["calls"][0]["phase"] == "content"

        mesh.inject(kind="throttle", service="db", bytes_per_s=100, max_count=1)
        mesh.inject(kind="truncate", service="db", after_bytes=3)
        with connect(exits["db"]) as client:
            client.sendall(b"\0first query")
            assert read_until(client, b"query") == b"\0first query"
            client.sendall(b"\0second")
            assert read_all(client) == b"\0se"


def test_clearing_lets_go_of_the_call_that_spent_a_hang(mesh):
    with App() as quotes, ThreadPoolExecutor(1) as pool:
        door, _ = mesh.add_sidecar("quotes", quotes.port)
        mesh.wait_until_ready()
        fault = mesh.inject(kind="hang", service="quotes", max_count=1, ttl_s=600)
        held = pool.submit(fetch, door, timeout=30)
        eventually(lambda: mesh.get(f"faults/{fault['id']}")["state"] == "spent")
        mesh.inject(kind="delay", service="quotes", delay_ms=1)
        assert fetch(door).status == 200
        assert not held.done()

        assert mesh.cli("faults", "--clear").returncode == 0

        assert held.result().status == 200


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"kind": "throttle"}, "bytes_per_s: a fault of kind 'throttle' needs it"),
        ({"kind": "replace", "field": "a..b"}, "field: write a path"),
        ({"kind": "replace", "field": "a", "operation": "/shop.Cart/Add"}, "gRPC calls, which"),
        ({"kind": "hang", "after_bytes": 1}, "only a fault of kind 'truncate'"),
    ],
)
def test_a_fault_that_cannot_work_is_refused(chain, spec, words):
    reply = chain.mesh.api("/api/v1/faults", "POST", spec | {"service": "quotes"})

    assert (reply.status, words in reply.json["detail"]) == (422, True)
