"""Connections that go past a sidecar must outlive its coming and its going.

Both sides have only forty ports, so that the sidecar soon uses each port of the client's.
"""

from contextlib import suppress
from itertools import chain

import pytest

from tests.support.harness import eventually
from tests.support.namespaces import Network
from tests.support.servers import reset

pytestmark = pytest.mark.slow

FIRST_PORT, PORTS = 40000, 40
ANSWER = b"HTTP/1.1 204 No Content\r\n\r\n"
BOTH_VERSIONS = pytest.mark.parametrize("network", ["ipv4", "ipv6"], indirect=True)


@pytest.fixture
def network(tmp_path, request):
    with Network(tmp_path, sides=[]) as network:
        network.host = getattr(network.db, getattr(request, "param", "ipv4"))
        network.server = network.listen(network.host)
        for side in (network.web, network.db):
            ports = f"{FIRST_PORT} {FIRST_PORT + PORTS - 1}"
            side.run("sh", "-c", f"echo {ports} > /proc/sys/net/ipv4/ip_local_port_range")
        yield network


def connections(network, count):
    return [network.exchange(network.host, network.server) for _ in range(count)]


def send_request(network, source_port=0):
    client = network.connect(network.host, network.server, source_port=source_port)
    client.sendall(b"GET / HTTP/1.1\r\nHost: db\r\n\r\n")
    served = network.enter_context(network.server.accept()[0])
    served.recv(1000)
    return client, served


def come_and_go(network, count):
    """The server closes first, so that the client's ports are free again at once."""
    for _ in range(count):
        client, served = send_request(network)
        served.sendall(ANSWER)
        served.close()
        while client.recv(1000):
            pass
        client.close()


def assert_alive(pairs):
    for client, served in pairs:
        client.sendall(b"still")
        assert served.recv(5) == b"still"
        served.sendall(b"here")
        assert client.recv(4) == b"here"
        assert served.getpeername()[:2] == client.getsockname()[:2]


def begin_leaving(network):
    """Return the server's end of a request, which holds the sidecar until it is answered."""
    _, served = send_request(network, FIRST_PORT - 1)
    network.mesh.processes["db"].terminate()
    listing = ("nft", "list", "chain", "inet", "meshsleuth", "inbound")
    eventually(lambda: "jump" not in network.db.run(*listing))
    return served


@BOTH_VERSIONS
def test_connections_made_while_a_sidecar_leaves_outlive_it(network):
    network.start_sidecars(sides=["db"])
    come_and_go(network, PORTS)
    request = begin_leaving(network)
    ports = set(range(FIRST_PORT, FIRST_PORT + PORTS)) - {request.getpeername()[1]}
    pairs = [network.exchange(network.host, network.server, port) for port in ports]

    request.sendall(ANSWER)

    assert network.mesh.processes["db"].wait(60) == 0
    assert_alive(pairs)


def test_a_sidecar_outstays_a_connection_that_needs_its_nat(network):
    network.start_sidecars(sides=["db"])
    request = begin_leaving(network)
    client, served = network.exchange(network.host, network.server, request.getpeername()[1])

    request.sendall(ANSWER)
    eventually(lambda: "1 renumbered connection" in network.mesh.log("db"))

    served.sendall(b"late")
    assert client.recv(4) == b"late"
    client.close()
    served.close()
    assert network.mesh.processes["db"].wait(60) == 0


@pytest.mark.parametrize("way", ["stop", "kill"])
def test_connections_made_between_two_sidecars_outlive_the_seconds_start(network, way):
    network.start_sidecars(sides=["db"])
    come_and_go(network, PORTS)
    carried = connections(network, PORTS // 4) if way == "kill" else []
    getattr(network.mesh, way)("db")
    for client, served in carried:
        for end in (served, client):
            reset(end)
    pairs = connections(network, PORTS // 2)

    network.start_sidecars(sides=["db"])

    assert_alive(pairs)


@BOTH_VERSIONS
def test_an_idle_older_connection_keeps_its_port(network):
    pairs = connections(network, PORTS // 4)
    network.start_sidecars(sides=["db"])

    come_and_go(network, PORTS)

    assert_alive(pairs)


def test_a_connection_that_ended_between_two_sidecars_does_not_hide_the_next(network):
    ends = network.exchange(network.host, network.server, FIRST_PORT)
    network.start_sidecars(sides=["db"])
    network.mesh.stop("db")
    for end in ends:
        reset(end)
    network.start_sidecars(sides=["db"])

    client, _ = network.exchange(network.host, network.server, FIRST_PORT)

    assert network.carriers(client) == ["db"]
    assert "retrans" not in network.web.run("ss", "-Htni")


@pytest.mark.parametrize("side", ["web", "db"])
def test_both_ends_hear_that_a_killed_sidecars_connection_has_ended(network, side):
    network.start_sidecars(sides=[side])
    pairs = [send_request(network) for _ in range(10)]

    network.mesh.kill(side)

    for end in chain.from_iterable(pairs):
        with suppress(ConnectionResetError):
            assert end.recv(1) == b""
