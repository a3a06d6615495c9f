"""Responses that stall, streams that pause, and users who leave, on a clock that the test moves."""

import pytest
from hpack import Encoder
from mitmproxy.connection import Client
from mitmproxy.proxy import events
from mitmproxy.proxy.context import Context

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.protocols.parts import Exchange
from meshsleuth.contracts.protocols.sql.postgres import Postgres
from meshsleuth.contracts.protocols.tcp import ByteRelay
from meshsleuth.contracts.records import Call
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.sessions import Session
from meshsleuth.sidecar.protocols.http1.layer import Http1Layer
from meshsleuth.sidecar.protocols.http2 import frames as h2
from meshsleuth.sidecar.protocols.http2.layer import Http2Layer
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.layers import OPTIONS
from tests.sidecar.monitors import monitor_for

CHUNKED = b"Transfer-Encoding: chunked"
JSON, HTML = b"application/json", b"text/html; charset=utf-8"


class Shop:
    def __init__(self):
        self.now, self.records = 100.0, []
        outbox = Outbox("boot")
        outbox.add = lambda _, record: self.records.append(record)
        self.monitor = monitor_for("shop", outbox, lambda: self.now)

    def verdicts(self):
        latest = {record.id: record for record in self.records if isinstance(record, Call)}
        return [record.phase for record in latest.values()]

    def answers(self, count, seconds, path="/"):
        for _ in range(count):
            user = User(self, path)
            self.now += seconds
            user.gets(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    def loses(self, count, seconds):
        for _ in range(count):
            user = User(self)
            self.now += seconds
            user.leaves()

    def stalls(self):
        stalls = self.monitor.stalls(set)
        return [(s.service, s.operation, s.calls, s.usual_ms and round(s.usual_ms)) for s in stalls]


class User:
    def __init__(self, shop, path="/", route=None):
        self.context = Context(Client(peername=("", 0), sockname=("", 0)), OPTIONS)
        self.open(shop, path, route or Route(True, "shop", Address("shop", 80)))

    def open(self, shop, path, route):
        self.layer = Http1Layer(self.context, route, shop.monitor)
        self.sends(b"GET %b HTTP/1.1\r\n\r\n" % path.encode())

    def sends(self, data):
        list(self.layer.handle_event(events.DataReceived(self.context.client, data)))

    def gets(self, data):
        list(self.layer.handle_event(events.DataReceived(self.context.server, data)))

    def gets_head(self, content_type, framing):
        self.chunked = framing == CHUNKED
        self.gets(b"HTTP/1.1 200 OK\r\nContent-Type: %b\r\n%b\r\n\r\n" % (content_type, framing))

    def gets_piece(self, piece):
        self.gets(b"%x\r\n%b\r\n" % (len(piece), piece) if self.chunked else piece)

    def is_cut_off(self):
        list(self.layer.handle_event(events.ConnectionClosed(self.context.server)))

    def leaves(self):
        list(self.layer.handle_event(events.ConnectionClosed(self.context.client)))


def frame(kind, flags, stream, content):
    return len(content).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + content


class Http2User(User):
    def open(self, shop, path, route):
        self.layer = Http2Layer(self.context, route, shop.monitor, greeted=True)
        block = Encoder().encode([(":method", "GET"), (":path", path)])
        self.sends(h2.PREFACE + frame(h2.HEADERS, 5, 1, block))

    def gets_head(self, content_type, framing):
        length = [("content-length", "999")] * framing.startswith(b"Content-Length")
        headers = [(":status", "200"), ("content-type", content_type), *length]
        self.gets(frame(h2.HEADERS, 4, 1, Encoder().encode(headers)))

    def gets_piece(self, piece):
        self.gets(frame(h2.DATA, 0, 1, piece))


@pytest.mark.parametrize("user_of", [User, Http2User])
@pytest.mark.parametrize("ending", ["the user leaves", "the deadline passes"])
@pytest.mark.parametrize(
    ("content_type", "framing", "pieces", "expected"),
    [
        (JSON, b"Content-Length: 999", [], "no_response"),
        (JSON, b"Content-Length: 999", [b"{", b'"a"'], "no_response"),
        (JSON, CHUNKED, [], "no_response"),
        (b"text/plain", CHUNKED, [], "no_response"),
        (HTML, b"Connection: close", [], "no_response"),
        (JSON, CHUNKED, [b'{"items": ['], "no_response"),
        (b"text/event-stream", CHUNKED, [], None),
        (b"application/x-ndjson", CHUNKED, [], None),
        (b"application/json;stream=watch", CHUNKED, [], None),
        (b"multipart/x-mixed-replace; boundary=x", b"Connection: close", [], None),
        (b"text/plain", CHUNKED, [b"tick"], None),
        (JSON, CHUNKED, [b'{"type": "ADDED"}\n'], None),
        (JSON, CHUNKED, [b"[1", b",2"], None),
    ],
)
def test_a_body_that_stops_fails_unless_it_is_a_stream(
    user_of, ending, content_type, framing, pieces, expected
):
    shop = Shop()
    user = user_of(shop)
    user.gets_head(content_type, framing)
    for piece in pieces:
        shop.now += 0.1
        user.gets_piece(piece)

    if ending == "the user leaves":
        shop.now += 1
        user.leaves()
    else:
        shop.now += 31
        shop.monitor.enforce_deadlines(set)

    assert shop.verdicts() == [expected]


def test_a_page_that_usually_ends_is_no_stream():
    shop = Shop()
    shop.answers(3, 0.005)
    user = User(shop)
    user.gets_head(HTML, CHUNKED)
    user.gets_piece(b"<html>\n")
    shop.now += 1
    user.leaves()

    assert shop.verdicts()[-1] == "no_response"


def test_a_download_that_flows_outlasts_its_deadline_and_may_be_cancelled():
    shop = Shop()
    user = User(shop)
    user.gets_head(b"application/zip", b"Content-Length: 999")
    for _ in range(5):
        shop.now += 20
        user.gets_piece(b"x")
        shop.monitor.enforce_deadlines(set)
    assert shop.verdicts() == []

    user.leaves()

    assert shop.verdicts() == [None]


def test_a_user_who_leaves_sooner_than_the_usual_answer_is_no_failure():
    shop = Shop()
    shop.answers(3, 0.3)
    shop.loses(1, 0.12)
    shop.loses(1, 1)

    assert shop.verdicts()[3:] == [None, "no_response"]


@pytest.mark.parametrize(("after_s", "phase"), [(0.001, None), (0.2, "no_response")])
def test_a_server_that_hangs_up_right_after_its_user_has_not_failed(after_s, phase):
    shop = Shop()
    shop.answers(3, 0.3)
    user = User(shop)

    for connection in (user.context.client, user.context.server):
        list(user.layer.handle_event(events.ConnectionClosed(connection)))
        shop.now += after_s

    assert shop.verdicts()[3:] == [phase]


def test_the_first_users_to_leave_are_judged_again_once_the_usual_time_is_known():
    shop = Shop()
    shop.loses(1, 0.12)
    shop.loses(1, 1)
    assert shop.verdicts() == ["no_response", "no_response"]

    shop.answers(3, 0.3)
    assert shop.verdicts()[:2] == [None, "no_response"]

    shop.answers(10, 0.005)
    assert shop.verdicts()[:2] == ["no_response", "no_response"]


def test_a_service_that_gives_up_on_its_callee_has_met_a_failure():
    shop, route = Shop(), Route(False, "stock", Address("stock", 80))
    for _ in range(3):
        caller = User(shop, route=route)
        shop.now += 0.3
        caller.gets(b"HTTP/1.1 204 No Content\r\n\r\n")
    caller = User(shop, route=route)
    shop.now += 0.12
    caller.leaves()

    assert shop.verdicts()[-1] == "no_response"


def test_open_calls_are_stalled_only_far_beyond_their_usual_time():
    shop = Shop()
    shop.answers(5, 0.005)
    shop.answers(5, 8, "/report")
    for path in ("/", "/", "/report", "/health"):
        User(shop, path)
    User(shop).gets_head(b"application/x-ndjson", CHUNKED)

    shop.now += 2
    assert shop.stalls() == []
    shop.now += 13
    assert shop.stalls() == [("shop", "GET /", 2, 5)]


def test_one_late_call_among_answered_ones_is_left_to_its_deadline():
    shop = Shop()
    User(shop)
    shop.now += 15
    shop.answers(5, 0.005)

    assert shop.stalls() == []


def test_a_stalled_request_is_put_down_to_the_call_that_it_waits_for():
    shop = Shop()
    shop.answers(5, 0.005)
    User(shop)
    route = Route(False, "db", Address("db", 5432))
    shop.monitor.begin_call(route, ByteRelay, Exchange("tcp 5432"), Session())
    shop.now += 15

    assert shop.stalls() == [("db", "tcp 5432", 1, 5)]


def test_a_stall_names_its_oldest_statement_and_its_instances():
    shop = Shop()
    for number in (1, 2):
        User(shop)
        exchange, route = Exchange("SELECT orders"), Route(False, "db", Address("db", 5432))
        exchange.statement = f"SELECT column_{number} FROM orders"
        shop.monitor.begin_call(route, Postgres, exchange, Session())
        route.instance = f"db-{number}"
        shop.now += 15

    (stall,) = shop.monitor.stalls(set)

    assert stall.statement == "SELECT column_1 FROM orders"
    assert sorted(stall.instances) == ["db-1", "db-2"]
