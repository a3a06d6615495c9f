"""Requests that ask their server to wait for news are neither slow, stalled nor late."""

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.config import Config
from meshsleuth.contracts.protocols.long_polls import is_long_poll
from meshsleuth.contracts.records import WAITED
from meshsleuth.sidecar.calls.open_call import Route
from tests.sidecar.layers import converse
from tests.sidecar.verdicts.test_waiting import Http2User, Shop, User

POLL = "/orders?index=7&wait=60s"
LONG_POLLS = """
GET /socket.io/?EIO=4&transport=polling&t=P1x&sid=abc
GET /v1/health/service/web?index=17
GET /v1/jobs?index=17&wait=5m
GET /v2/keys/config?wait=true&waitIndex=7
POST /v3/watch
GET /api/v1/namespaces/shop/pods?watch=1&resourceVersion=7
GET /apis/apps/v1/watch/deployments
GET /shop/_changes?feed=longpoll&since=now
POST /shop/_changes?feed=continuous
POST /echo/123/abcd1234/xhr?t=1
GET /chathub?id=Zl3-Qx8vT0aUu1c9kPq_7w&_=1
POST /signalr/poll?transport=longPolling&connectionToken=a
POST /cometd/connect
GET /bot1:A/getUpdates?offset=3&timeout=30
GET /_matrix/client/v3/sync?timeout=30000
GET /000/orders?Action=ReceiveMessage&WaitTimeSeconds=20
GET /events?since=7&timeout=30
GET /jobs/7?wait_seconds=20
GET /messages/poll/
GET /rooms/3/poll
POST /messages/poll?timeout=30
POST /api/long-poll
POST /longpolling/poll
"""
ORDINARY = """
POST /socket.io/?EIO=4&transport=polling&sid=abc
GET /socket.io/?EIO=4&transport=polling
GET /v1/kv/config?index=0
GET /v1/products?index=2
GET /orders?wait=false
POST /orders?wait=true
GET /search?q=watch&timeout=5s
GET /events?offset=20&timeout=5
GET /watch?v=7
GET /products?watch=rolex
GET /polls/3
GET /poll/3
GET /posts/3/poll
POST /poll
DELETE /messages/poll
GET /pollution
GET /waitlist
POST /echo/123/abcd1234/xhr_send
POST /signalr/send?transport=longPolling&connectionToken=a
GET /github?id=7
GET /bot1:A/getUpdates?timeout=0
GET /shop/_changes?feed=normal
"""


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (line, lines is LONG_POLLS)
        for lines in (LONG_POLLS, ORDINARY)
        for line in lines.strip().splitlines()
    ],
)
def test_by_the_target(line, expected):
    assert is_long_poll(*line.split(), {}) is expected


@pytest.mark.parametrize(
    ("method", "header", "body", "expected"),
    [
        ("GET", b"Prefer: wait=30", b"", True),
        ("GET", b"Prefer: wait=0", b"", False),
        ("POST", b"Prefer: respond-async, wait=30", b"", False),
        ("POST", b"X-Amz-Target: AmazonSQS.ReceiveMessage", b"{}", True),
        ("POST", b"X-Amz-Target: AmazonSQS.SendMessage", b"{}", False),
        ("POST", b"Host: a", b'[{"channel": "/meta/connect"}]', True),
        ("POST", b"Host: a", b'[{"channel": "/meta/handshake"}]', False),
    ],
)
@pytest.mark.parametrize("is_split", [False, True])
def test_by_a_header_or_the_body(method, header, body, expected, is_split):
    head = b"%b / HTTP/1.1\r\n%b\r\nContent-Length: %d\r\n" % (method.encode(), header, len(body))
    head += b"Content-Type: application/json\r\n\r\n"

    result = converse([head, body] if is_split else [head + body], [b"HTTP/1.1 204 X\r\n\r\n"])

    assert [bool(call.flags & WAITED) for call in result.calls] == [expected]


@pytest.mark.parametrize("user_of", [User, Http2User])
@pytest.mark.parametrize("inbound", [True, False])
@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        pytest.param(lambda shop, _: shop.monitor.enforce_deadlines(set), None, id="deadline"),
        pytest.param(lambda _, user: user.leaves(), None, id="its-caller-leaves"),
        pytest.param(lambda _, user: user.is_cut_off(), "no_response", id="its-server-closes"),
    ],
)
def test_waiting_is_no_stall_and_no_failure(user_of, inbound, ending, expected):
    shop = Shop()
    user = user_of(shop, POLL, Route(inbound, "shop", Address("shop", 80)))
    shop.now += 31
    assert shop.stalls() == []

    ending(shop, user)

    assert [(call.phase, call.flags & WAITED) for call in shop.records] == [(expected, WAITED)]


@pytest.mark.parametrize("waited_s", [1, 31])
def test_a_5xx_fails_also_after_the_deadline(waited_s):
    shop = Shop()
    user = User(shop, POLL)
    shop.now += waited_s
    shop.monitor.enforce_deadlines(set)

    user.gets(b"HTTP/1.1 503 X\r\nContent-Length: 0\r\n\r\n")

    assert shop.verdicts() == ["exception"]


def test_its_wait_does_not_count_against_a_latency_check():
    shop = Shop()
    config = Config.model_validate({"checks": [{"service": "shop", "max_latency": "1s"}]})
    shop.monitor.policies.configure(config, None, lambda: shop.now)

    for path in (POLL, "/orders"):
        shop.answers(1, 20, path)

    assert [bool(phase) for phase in shop.verdicts()] == [False, True]


def test_long_polls_leave_the_usual_time_of_their_path_alone():
    shop = Shop()
    shop.answers(5, 0.005, "/orders")
    shop.answers(9, 20, POLL)
    User(shop, "/orders")
    shop.now += 5

    assert shop.stalls() == [("shop", "GET /orders", 1, 5)]
