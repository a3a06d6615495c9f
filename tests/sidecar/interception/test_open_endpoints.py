"""Which addresses a sidecar redirects without first probing them."""

import pytest

from meshsleuth.contracts.fleet.directory import Container, Directory, VirtualService
from meshsleuth.sidecar.interception.redirects import known_open_endpoints

IPV4, IPV6 = "10.0.0.2:8000", "[fd00::2]:8000"


@pytest.mark.parametrize(
    ("listening", "open_at_service"),
    [
        pytest.param([], [], id="not-yet"),
        pytest.param([IPV4], ["10.96.0.7:80"], id="only-ipv4"),
        pytest.param([IPV4, IPV6], ["10.96.0.7:80", "[fd01::7]:80"], id="both"),
    ],
)
def test_a_dual_stack_service_is_open_in_each_family_that_listens(listening, open_at_service):
    pod = Container("a", "web-1", "web", "running", [], [8000], endpoints=listening)
    service = VirtualService("web", "web", ["10.96.0.7", "fd01::7"], {80: [IPV4, IPV6]})

    found = known_open_endpoints(Directory([pod], virtual_services=[service]))

    assert found == {*listening, *open_at_service}
