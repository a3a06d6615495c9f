"""Which connections count as seen by the sidecar at their other end."""

from socket import AF_INET, AF_INET6

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import Container, Directory, VirtualService
from meshsleuth.contracts.fleet.heartbeats import Heartbeat, Unseen
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.missed_calls import stopped_service
from meshsleuth.sidecar.peers.refused_connects import refused_in
from meshsleuth.sidecar.peers.roster import Roster

OURS, THEIRS = "10.0.0.1", "10.0.0.2"


def is_meshed(route, **heartbeat):
    peer = Heartbeat("c", "peer", [], [], [], container="c", **{"transparent": True} | heartbeat)
    directory = Directory([Container("c", "peer-1", "peer", "running", [THEIRS], [80])])
    Roster([peer], directory).resolve(route)
    return route.meshed


@pytest.mark.parametrize(
    ("caller", "meshed"),
    [
        pytest.param({}, True, id="carried"),
        pytest.param({"unseen": [Unseen(f"{THEIRS}:40000", f"{OURS}:80")]}, False, id="missed"),
        pytest.param({"unseen": [Unseen(f"{THEIRS}:40001", f"{OURS}:80")]}, True, id="another"),
        pytest.param({"inbound_left_alone": "why"}, True, id="only-its-inbound-left-alone"),
        pytest.param({"transparent": False}, False, id="its-outbound-left-alone"),
    ],
)
def test_a_callee_records_what_its_caller_does_not_see(caller, meshed):
    assert is_meshed(Route(True, "us", Address(OURS, 80), THEIRS, 40000), **caller) is meshed


@pytest.mark.parametrize(
    ("callee", "meshed"),
    [
        pytest.param({}, True, id="carried"),
        pytest.param({"unseen": [Unseen(f"{THEIRS}:80", f"{OURS}:40000")]}, False, id="missed"),
        pytest.param({"inbound_left_alone": "why"}, False, id="inbound-left-alone"),
    ],
)
def test_our_header_goes_only_where_a_sidecar_removes_it(callee, meshed):
    route = Route(False, "", Address(THEIRS, 80), THEIRS, source=Address(OURS, 40000))
    assert is_meshed(route, **callee) is meshed


SERVICE, OTHER = "10.96.0.7", "10.0.0.3"


def cluster(covered, ready=(THEIRS, OTHER), ports=(8000,), outage=None):
    pods = [
        Container(address, f"quotes-{address[-1]}", "quotes", "running", [address], list(ports))
        for address in (THEIRS, OTHER)
    ]
    peers = [Heartbeat(a, "quotes", [], [], [], container=a, transparent=True) for a in covered]
    backends = {80: [f"{address}:8000" for address in ready]}
    unready = [] if ready else [THEIRS, OTHER]
    virtual = VirtualService("quotes-api", "quotes", [SERVICE], backends, unready, outage)
    return Roster(peers, Directory(pods, [], [virtual], ["10.96.0.0/16"]))


@pytest.mark.parametrize(
    ("covered", "ready", "meshed", "instance"),
    [
        pytest.param([THEIRS, OTHER], [THEIRS, OTHER], True, None, id="all-covered"),
        pytest.param([THEIRS], [THEIRS, OTHER], False, None, id="one-bare"),
        pytest.param([THEIRS], [THEIRS], True, "quotes-2", id="one-backend"),
        pytest.param([THEIRS, OTHER], [], True, None, id="old-connection-to-an-unready-pod"),
    ],
)
def test_a_call_to_a_service_goes_to_its_workload(covered, ready, meshed, instance):
    route, roster = Route(False, "", Address(SERVICE, 80), SERVICE), cluster(covered, ready)
    roster.resolve(route)
    assert (route.service, route.meshed) == ("quotes", meshed)
    assert roster.instance_of(route, "us") == instance


def test_an_outage_is_judged_by_the_pods_port_and_not_the_services():
    assert cluster([]).outage("quotes", 80) is None
    assert cluster([], ports=[]).outage("quotes", 80) == "nothing listens on port 8000"
    assert cluster([], ready=[], outage="it is gone").outage("quotes", 80) == "it is gone"


@pytest.mark.parametrize(("ports", "outage"), [([80], None), ([], "no pod is ready")])
def test_an_unready_pod_of_a_headless_service_is_up_while_it_listens(ports, outage):
    roster = cluster([], ready=[], ports=ports, outage="no pod is ready")
    roster.directory.virtual_services[0].addresses = []

    assert roster.outage("quotes", 80) == outage


def test_a_refused_connect_is_put_down_to_its_service():
    roster = cluster([], ready=[], outage="it is gone")
    assert stopped_service(SERVICE, roster) == ("quotes", "connect", None, "it is gone")
    assert "another namespace" in stopped_service("10.96.9.9", roster).cause
    assert stopped_service("10.97.0.1", roster) is stopped_service("quotes.io", roster) is None


@pytest.mark.parametrize(
    ("family", "packet", "address"),
    [
        (AF_INET, f"45{'00' * 19} 0303{'00' * 6} 45{'00' * 8}06{'00' * 6}0a600007", SERVICE),
        (AF_INET, f"45{'00' * 19} 0303{'00' * 6} 45{'00' * 8}11{'00' * 6}0a600007", None),
        (AF_INET, f"45{'00' * 19} 0303{'00' * 6} 45{'00' * 8}06", None),
        (AF_INET, f"45{'00' * 19} 0800{'00' * 6}", None),
        (AF_INET6, f"0104{'00' * 6} 60{'00' * 5}06{'00' * 17}fd{'00' * 14}07", "fd00::7"),
    ],
    ids=["tcp", "udp", "cut-short", "ping", "ipv6"],
)
def test_an_icmp_error_names_the_address_that_refused(family, packet, address):
    assert refused_in(bytes.fromhex(packet), family) == address
