import socket
import struct
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.protocols.messaging.amqp import Amqp
from meshsleuth.contracts.protocols.parts import Delivered, Message
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.peers.dns_packets import event_in, open_dns_socket, read_events
from meshsleuth.sidecar.peers.failed_lookups import FailedLookups
from meshsleuth.sidecar.peers.roster import Roster
from tests.sidecar.monitors import monitor_for
from tests.support.harness import eventually
from tests.support.namespaces import wired_pair

A, PTR, AAAA, SRV = 1, 12, 28, 33
NO_RECORD, SERVFAIL, NXDOMAIN, REFUSED = 0, 2, 3, 5


def message(name, record_type=A, flags=0x0100, answers=0):
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    head = struct.pack("!6H", 7, flags, 1, answers, 0, 0)
    return head + labels + struct.pack("!BHH", 0, record_type, 1)


def failed(name, record_type=A, code=NXDOMAIN):
    return message(name, record_type, 0x8180 | code)


def found(name, record_type=A):
    return message(name, record_type, 0x8180, answers=1)


class Service:
    """A sidecar's core, whose DNS packets and clock the test supplies."""

    def __init__(self, *containers):
        self.now, self.records, self._packets = 100.0, [], []
        self.lookups = FailedLookups(self._read, lambda: self.now)
        self.monitor = monitor_for("api", self, lambda: self.now)
        self.monitor._recorder._lookups = self.lookups
        self.monitor.roster = Roster(directory=Directory(list(containers)))

    def add(self, _, record):
        self.records.append(record)

    def _read(self):
        packets, self._packets = self._packets, []
        return filter(None, map(event_in, packets))

    def hear(self, *packets):
        self._packets += packets
        self.lookups.catch_up()

    def request(self, *packets, status=500, path="/orders", takes_s=0.01):
        """Return the reason for which it failed."""
        self.now += 0.01
        call, _ = self.monitor.begin_request(Route(True, "api", Address("x", 80)), "GET", path, {})
        self.hear(*packets)
        self.now += takes_s
        call.status = status
        self.monitor.answered(call)
        return self.records[-1].reason


@pytest.mark.parametrize(
    ("packets", "name"),
    [
        *(([failed("dbb", code=c)], "dbb") for c in (NO_RECORD, SERVFAIL, NXDOMAIN, REFUSED)),
        pytest.param([failed("dbb"), failed("dbb.corp.test")], "dbb", id="search-domain-last"),
        pytest.param([failed("dbb.corp.test"), failed("dbb")], "dbb", id="search-domain-first"),
        pytest.param([failed("dbb"), found("cache")], "dbb", id="another-name-resolves"),
        pytest.param([found("db"), failed("db.prod")], "db.prod", id="wrong-domain"),
        pytest.param([failed("db"), found("db.corp.test")], None, id="found-in-a-domain"),
        pytest.param([failed("db.a.test"), found("db.b.test")], None, id="found-in-the-next"),
        pytest.param([failed("db", code=SERVFAIL), found("db")], None, id="second-server"),
        pytest.param([found("db"), failed("db", AAAA)], None, id="ipv4-only"),
        pytest.param([failed("db"), found("db", AAAA)], None, id="ipv6-only"),
        pytest.param([found("db", AAAA), failed("db")], None, id="ipv6-only-answered-first"),
        pytest.param([failed("_grpclb._tcp.db", SRV), failed("1.arpa", PTR)], None, id="no-host"),
        pytest.param([message("db", flags=0x8380)], None, id="continued-over-tcp"),
        pytest.param([message("db")], None, id="only-just-asked"),
        pytest.param([failed("postgres://app:hunter.2@db:5432")], "db:5432", id="password"),
        pytest.param([failed("a\x1b[2Jb")], "a?[2Jb", id="control-character"),
        pytest.param([failed("shop." * 40 + "x")], "shop." * 20 + "...", id="long"),
    ],
)
def test_a_failure_names_what_did_not_resolve(packets, name):
    expected = f"cannot resolve '{name}' (status 500)" if name else "status 500"
    assert Service().request(*packets) == expected


def test_a_random_label_is_not_stored():
    assert "x7k2q9zj" not in Service().request(failed("x7k2q9zj4w8v5b3n.hooks.test"))


@pytest.mark.parametrize("status", [200, 404])
def test_a_pass_stays_a_pass(status):
    assert Service().request(failed("dbb"), status=status) is None


def test_a_lookup_from_before_the_request_does_not_count():
    api = Service()
    api.hear(failed("dbb"))
    assert api.request() == "status 500"


def test_a_lookup_that_gets_no_answer_counts():
    api = Service()
    assert api.request(message("db"), found("db"), takes_s=2) == "status 500"
    assert api.request(message("dbb"), takes_s=2) == "cannot resolve 'dbb' (status 500)"
    assert api.request(path="/quick") == "status 500"
    api.now += 60
    assert api.request(takes_s=2) == "status 500"


@pytest.mark.parametrize(("later_s", "is_named"), [(9, True), (11, False)])
def test_a_runtime_may_remember_the_failure(later_s, is_named):
    api = Service()
    api.request(failed("dbb"))
    api.now += later_s
    assert api.request(path="/other") == "status 500"
    assert ("dbb" in api.request()) is is_named


def test_a_name_that_an_operation_does_without_is_left_out():
    api = Service()
    for _ in range(3):
        api.request(failed("statsd"), status=200)
        api.now += 1
    assert api.request(failed("statsd")) == "status 500"
    assert api.request(failed("statsd"), failed("dbb")) == "cannot resolve 'dbb' (status 500)"
    assert "statsd" in api.request(failed("statsd"), path="/stats")


def test_passes_among_failures_do_not_excuse_a_name():
    api = Service()
    for _ in range(10):
        api.request(failed("dbb"), status=200)
        api.now += 1
        assert "dbb" in api.request(failed("dbb"))


def test_a_work_that_fails_names_it_too():
    api, broker = Service(), Route(False, "broker", Address("broker", 5672))
    work = api.monitor.begin_work(broker, Amqp, Delivered(Message("orders"), tag=1), None)
    api.now += 0.01
    api.hear(failed("smpt"))
    api.monitor.end_work(work, "rejected")
    assert api.records[-1].reason == "cannot resolve 'smpt' (rejected)"


@pytest.mark.parametrize("host", ["db", "shop-db-1"])
def test_a_service_that_has_been_down_from_the_start_is_blamed_with_its_fate(host):
    api = Service(Container("1", "shop-db-1", "db", "exited", [], [], exit_code=3))
    assert api.request(failed(host), failed(f"{host}.corp.test")) == "status 500"
    missed, request = api.records
    assert (missed.service, missed.parent) == ("db", request.id)
    assert missed.reason == "its container exited with status 3"


def test_a_service_that_runs_on_another_network_is_not_blamed():
    api = Service(Container("1", "shop-db-1", "db", "running", [], [5432]))
    assert api.request(failed("db")) == "cannot resolve 'db' (status 500)"


def test_only_so_many_names_are_kept_and_shown():
    api = Service()
    reason = api.request(*(failed(f"host{number}") for number in range(1000)))
    assert reason == "cannot resolve 'host999' or 'host998' (status 500)"
    assert len(api.lookups._names) == 64


@given(st.integers(0, 30), st.binary(max_size=40))
def test_no_packet_breaks_the_parser(length, rest):
    event_in(failed("db.corp.test")[:length] + rest)


def test_the_socket_sees_only_dns_and_its_filter_is_locked(processes):
    inside, _ = wired_pair(processes)
    server, other = (inside.call(socket.socket, type=socket.SOCK_DGRAM) for _ in range(2))
    with server, other, closing(inside.call(open_dns_socket)) as sock:
        server.bind(("127.0.0.1", 53))
        other.bind(("127.0.0.1", 5000))
        server.settimeout(10)
        other.settimeout(10)

        other.sendto(failed("not-dns"), server.getsockname())
        other.sendto(message("db"), ("127.0.0.11", 5001))
        server.sendto(failed("db"), other.getsockname())

        assert (server.recv(512), other.recv(512)) == (failed("not-dns"), failed("db"))
        events = []
        eventually(lambda: events.extend(read_events(sock)) or len(events) >= 2)
        assert events == [("db", "asked"), ("db", "failed")]
        with pytest.raises(PermissionError):
            sock.setsockopt(socket.SOL_SOCKET, 27, 0)  # SO_DETACH_FILTER


def test_without_the_capability_there_is_no_socket(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(socket, "socket", refuse)
    assert open_dns_socket() is None
