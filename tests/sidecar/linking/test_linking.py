import random

import pytest
from mitmproxy.connection import Client
from mitmproxy.options import Options
from mitmproxy.proxy.context import Context

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.records import BACKGROUND
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.protocols.decoded.layer import DecoderLayer
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for, replay


class Service:
    """A monitor with a clock that the test moves."""

    def __init__(self):
        self.now = 0.0
        self.outbox = Outbox("boot")
        self.monitor = monitor_for("web", self.outbox, lambda: self.now)

    def request(self, path="/", **headers):
        fields = {
            name.replace("_", "-").encode(): value.encode() for name, value in headers.items()
        }
        return self.monitor.begin_request(
            Route(True, "web", Address("web", 80)), "GET", path, fields
        )[0]

    def answer(self, call, status=200):
        call.status = status
        self.monitor.answered(call)

    def call_out(self, path="/", fields=None, status=200):
        """Make a call, and return the request that it was linked to."""
        route = Route(False, "db", Address("db", 80), "db")
        call = self.monitor.begin_request(route, "GET", path, fields or {})[0]
        parent = call.parent
        self.answer(call, status)
        return parent

    def db_is(self, state, ports=(), **details):
        container = Container("id", "db-1", "db", state, [], list(ports), **details)
        self.monitor.roster = Roster((), Directory([container]))

    def reasons(self):
        records = [r for batch in self.outbox.batches(0).values() for r in batch.records]
        return [record.reason for record in records if record.service == "db" and record.phase]


def own_trace(number):
    return {b"uber-trace-id": b"%x:1:0:1" % number}


def test_with_no_id_the_newest_request_is_the_parent_but_never_a_health_check():
    service = Service()
    _, newest, _ = service.request(), service.request(), service.request("/healthz")
    assert service.call_out() is newest


def test_each_request_claims_one_trace_of_the_services_own():
    service = Service()
    first, second = service.request(), service.request()

    parents = [service.call_out(fields=own_trace(number)) for number in (1, 2, 2, 1)]

    assert parents == [first, second, second, first]
    assert first.linking.own_trace == f"{1:032x}"


def test_a_service_that_forwards_its_trace_does_not_adopt_a_timers():
    service = Service()
    request = service.request()
    assert service.call_out(fields={b"traceparent": request.linking.traceparent}) is request
    assert (
        service.call_out(fields={b"traceparent": b"00-%b-%b-01" % (b"1" * 32, b"1" * 16)}) is None
    )


def test_a_call_that_carries_the_id_is_linked_after_the_response_but_not_for_ever():
    service = Service()
    request = service.request()
    service.answer(request)
    service.now = 10
    assert service.call_out(fields={b"traceparent": request.linking.traceparent}) is request
    service.now = 30
    assert service.call_out(fields={b"traceparent": request.linking.traceparent}) is None


def test_a_late_call_is_linked_at_a_thousand_requests_a_second():
    service = Service()
    first = service.request()
    service.answer(first)
    for _ in range(15_000):
        service.now += 0.001
        service.answer(service.request())

    parent = service.call_out(fields={b"traceparent": first.linking.traceparent})
    assert (parent.trace, parent.root, parent.id) == (first.trace, first.root, first.id)
    service.now = 30
    assert service.call_out(fields={b"traceparent": first.linking.traceparent}) is None


def test_a_timer_stays_background_while_requests_are_in_flight():
    service = Service()
    parents = []
    for second in range(30):
        service.now = second - 0.01
        if second == 5:
            request = service.request()
        service.now = second
        parents.append(service.call_out("/poll"))

    assert parents == [None] * 30
    assert service.call_out("/other") is request


def test_a_call_that_both_a_timer_and_requests_make_stays_with_its_requests():
    service = Service()
    for second in range(20):
        service.now = second
        assert service.call_out() is None
        if second > 3:
            service.now += 0.4
            request = service.request()
            service.now += 0.005
            assert service.call_out() is request
            service.answer(request)


@pytest.mark.parametrize(
    ("path", "agent", "background"),
    [
        ("/healthz", "", True),
        ("/actuator/health/liveness", "", True),
        ("/", "kube-probe/1.30", True),
        ("/patients/7/health", "", False),
        ("/ping", "curl/8", False),
    ],
)
def test_health_checks(path, agent, background):
    assert bool(Service().request(path, user_agent=agent).flags & BACKGROUND) is background


@pytest.mark.parametrize(
    ("state", "details", "status", "expected"),
    [
        ("exited", {"exit_code": 3}, 502, ["its container exited with status 3"]),
        ("exited", {"oom_killed": True}, 200, ["its container was killed for lack of memory"]),
        ("running", {}, 502, ["nothing listens on port 80"]),
        ("running", {"ports": [80]}, 502, []),
        ("exited", {"exit_code": 3}, 404, []),
    ],
)
def test_a_usual_callee_that_is_down_is_blamed_with_no_connection(state, details, status, expected):
    service = Service()
    service.db_is("running", [80])
    for _ in range(5):
        request = service.request("/orders")
        service.call_out()
        service.answer(request)

    service.db_is(state, **details)
    service.answer(service.request("/orders"), status)
    service.answer(service.request("/static"), 500)

    assert service.reasons() == expected


def test_queries_at_boot_do_not_pass_for_a_timer():
    service = Service()
    for number in range(500):
        service.now = number * 0.1 if number < 5 else service.now + 0.002
        service.call_out()
    for number in range(500):
        service.now = 12 + number * 0.01
        request = service.request()
        assert service.call_out() is request
        service.answer(request)


class Pool:
    """One relayed connection to a database, whose server has said hello."""

    def __init__(self, service):
        context = Context(Client(peername=("", 0), sockname=("", 0)), Options())
        self.layer = DecoderLayer(context, Route(False, "db", Address("db", 3306)), service.monitor)
        list(self.layer.from_server(b"hello"))

    def send(self):
        list(self.layer.from_client(b"a message of some length"))

    def drop(self):
        list(self.layer.server_closed())


@pytest.mark.parametrize("status", [200, 500])
def test_a_message_that_needs_no_reply_is_never_a_failure(status):
    service = Service()
    pools = [Pool(service), Pool(service)]
    request = service.request()
    for pool in pools:
        pool.send()
    service.answer(request, status)

    service.now = 10
    if status == 200:
        pools[0].drop()
    service.now = 40
    service.monitor.enforce_deadlines(set)

    assert service.reasons() == []


def test_a_query_after_such_a_message_belongs_to_its_own_request():
    service = Service()
    pool, first = Pool(service), service.request()
    pool.send()
    service.answer(first)

    second = service.request()
    pool.send()
    pool.drop()

    assert (first.linking.child_failed, second.linking.child_failed) == (False, True)


def test_a_query_that_its_request_waited_for_in_vain_fails():
    service = Service()
    pool, request = Pool(service), service.request()
    pool.send()
    service.now = 5
    service.answer(request, 504)
    service.now = 31
    service.monitor.enforce_deadlines(set)

    assert service.reasons() == ["no response by the deadline of 30 s"]


def busy_service(chance, requests, after_response=False):
    """Each request calls /a and then /b. Return the spans, and each call's true parent."""
    spans, truth, arrival = [], {}, 0.0
    for number in range(requests):
        pause = chance.uniform(0.1, 0.3) if after_response else chance.expovariate(50)
        now = arrival = arrival + pause
        for path in ("/a", "/b"):
            start = now + chance.uniform(0.0002, 0.0004)
            now = start + chance.uniform(0.005, 0.03)
            spans.append((f"{number}{path}", False, path, start, now))
            truth[f"{number}{path}"] = str(number)
        spans.append((str(number), True, "/", arrival, now + 0.0003))
        if after_response:
            spans.append((f"{number}/mail", False, "/mail", now + 0.005, now + 0.02))
            truth[f"{number}/mail"] = str(number)
    return spans, truth


@pytest.mark.parametrize("after_response", [False, True], ids=["overlapping", "after-the-response"])
def test_the_order_of_calls_is_learned(after_response):
    spans, truth = busy_service(random.Random(1), 500, after_response)

    parents = replay(spans)

    assert sum(parents[call] == parent for call, parent in truth.items()) > 0.97 * len(truth)


def test_a_timer_is_not_taken_for_an_afterthought():
    requests = [(f"r{n}", True, "/", n * 0.07, n * 0.07 + 0.001) for n in range(1, 1000)]
    beats = [(f"t{n}", False, "/flush", n * 0.7 + 0.02, n * 0.7 + 0.03) for n in range(1, 99)]

    assert set(replay(requests + beats).values()) == {None}


def test_failed_calls_that_go_to_a_neighbour_do_not_hide_a_later_outage():
    web = Service()
    web.db_is("running", [80])
    for _ in range(20):
        request = web.request()
        web.call_out()
        web.answer(request)
    for _ in range(10):
        # Both call db and get by without it, but both calls may be taken for one request's.
        web.now += 1
        pair = [web.request(), web.request()]
        own_trace = {b"traceparent": b"00-%032x-00000000000000ab-01" % int(web.now)}
        for _ in pair:
            web.call_out(fields=own_trace, status=503)
        for request in pair:
            web.answer(request)

    web.now += 1
    web.db_is("exited")
    web.answer(last := web.request())

    assert last.children == 1
