"""When a sidecar that leaves may close a connection."""

from math import inf

import pytest

from meshsleuth.sidecar.shutdown.drain_policy import Connection, may_close

NO_REQUEST = inf
FROM_A_SIDECAR = {"inbound": True, "caller_has_sidecar": True}


def row(name, use, last_bytes_at, closes_at, request=NO_REQUEST, **facts):
    return pytest.param(Connection(use, last_bytes_at, **facts), request, closes_at, id=name)


@pytest.mark.parametrize(
    ("connection", "oldest_request_at", "closes_at"),
    [
        row("request", "request", -30, None),
        row("idle-http", "idle http/1", 0, 0),
        row("idle-http-beside-a-request", "idle http/1", 0, 0, request=-1),
        row("response-still-going-out", "idle http/1", -5, None, is_sending=True),
        row("http/2-pauses", "idle http/2", 0, 0.1),
        row("client-has-not-spoken", "unused", 0, 0.5),
        row("request-has-connected", "unused", -5, None, request=-6),
        row("stream", "stream", 0, 10),
        row("stream-with-a-slow-reader", "stream", 0, 10, is_sending=True),
        row("idle-websocket", "stream", -30, 0),
        row("stream-that-a-request-reads", "stream", -30, None, request=-31),
        row("pool-long-idle", "opaque", -30, 0),
        row("pool-whose-request-is-over", "opaque", -1, 0.1, user_ends_at=0),
        row("request-pauses", "opaque", -30, None, request=-31),
        row("request-has-not-used-it-yet", "opaque", -30, None, request=-1),
        row("request-began-in-the-grace-period", "opaque", -30, None, request=9),
        row("late-request-holds-no-idle-one", "opaque", -30, 0, request=11),
        row("late-request-used-it", "opaque", -30, None, request=11, user_ends_at=inf),
        row("inbound-is-held-by-no-request", "opaque", -30, 0, request=-1, inbound=True),
        row("open-transaction", "opaque", -30, None, transaction="open"),
        row("transaction-of-an-outsider", "opaque", -30, None, transaction="open", inbound=True),
        row("between-transactions", "opaque", 0, 0.1, transaction="none"),
        row("request-between-two", "opaque", -5, None, request=-6, transaction="none"),
        row("encrypted-pause", "opaque", -3, 7),
        row("encrypted-query", "opaque", -30, None, awaits_reply=True),
        row("encrypted-polling", "opaque", 11, 11.1, awaits_reply=True),
        row("worker-awaits-a-job", "opaque", 0, 0.5, awaits_reply=True, transaction="none"),
        row("caller-closes-a-database's", "opaque", -30, 60, transaction="none", **FROM_A_SIDECAR),
        row("caller-closes-a-stream", "stream", -30, 60, **FROM_A_SIDECAR),
        row("caller-closes-idle-http", "idle http/1", -30, 10, **FROM_A_SIDECAR),
    ],
)
def test_the_first_moment_to_close(connection, oldest_request_at, closes_at):
    moments = (tenth / 10 + 1e-6 for tenth in range(615))
    allowed = (now for now in moments if may_close(connection, now, oldest_request_at))

    assert next(allowed, None) == pytest.approx(closes_at, abs=1e-3)


@pytest.mark.parametrize(
    ("use", "facts", "closes_at"),
    [
        ("idle http/2", {}, 10),
        ("opaque", {"transaction": "none"}, 10),
        ("opaque", {"user_ends_at": 0}, 10),
        ("opaque", {}, 20),
    ],
)
def test_a_connection_that_never_pauses_is_closed_between_two_calls(use, facts, closes_at):
    def may_close_at(now):
        return may_close(Connection(use, now - 0.01, **facts), now, NO_REQUEST)

    assert next(filter(may_close_at, range(60))) == closes_at
