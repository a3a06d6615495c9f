"""Which connections count as seen by the sidecar at their other end."""

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.heartbeats import Heartbeat, Unseen
from meshsleuth.sidecar.calls.open_call import Route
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
