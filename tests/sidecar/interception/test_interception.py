"""A transparent sidecar's rules, in real network namespaces. `web` calls `db`."""

import errno
import socket

import pytest
import redis

from meshsleuth.common.addresses import Address, is_loopback
from meshsleuth.contracts.redis import keys
from meshsleuth.sidecar.interception.kernel import conntrack
from meshsleuth.sidecar.interception.kernel.socket_table import ESTABLISHED, tcp_sockets
from meshsleuth.sidecar.proxy.sockets import unsent_bytes
from tests.support.harness import eventually, frozen, require
from tests.support.namespaces import Network

pytestmark = pytest.mark.slow

REFUSING = """
from meshsleuth.sidecar.interception.kernel import nftables
real_run = nftables.Nftables.run
nftables.Nftables.run = lambda self, text: real_run(self, text.replace({!r}, " unsupported "))
"""
"""Stands for a kernel that lacks one expression."""
SLOW_SCANS = """
from meshsleuth.sidecar.interception import interceptor
interceptor._BOOT_SCAN_S = 3600
"""
"""Leaves it to the rules alone to notice a new port."""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Network(tmp_path_factory.mktemp("network")) as both:
        yield both


def seen_client(served):
    return served.getpeername()[0].removeprefix("::ffff:")


@pytest.mark.parametrize(
    ("host", "options", "open_on", "closed_on"),
    [
        pytest.param("0.0.0.0", {}, ["ipv4"], ["ipv6"], id="ipv4"),
        pytest.param("::", {}, ["ipv6"], ["ipv4"], id="ipv6-only"),
        pytest.param("::", {"dualstack_ipv6": True}, ["ipv4", "ipv6"], [], id="dual-stack"),
        pytest.param("10.77.0.2", {}, ["ipv4"], ["ipv6"], id="one-address"),
        pytest.param("127.0.0.1", {}, [], ["ipv4", "ipv6"], id="loopback"),
    ],
)
def test_a_port_is_open_where_it_would_be_and_shows_the_real_client(
    network, host, options, open_on, closed_on
):
    server = network.listen(host, **options)
    for version in open_on:
        listed = f". {server.getsockname()[1]}"
        eventually(lambda: listed in network.db.set_elements(f"listening{version[-1]}"))  # noqa: B023
        client, served = network.exchange(getattr(network.db, version), server)
        assert seen_client(served) == getattr(network.web, version)
        assert network.carriers(client) == ["web", "db"]
    for version in closed_on:
        with pytest.raises(ConnectionRefusedError):
            network.connect(getattr(network.db, version), server)


def test_a_port_that_has_closed_refuses_again(network):
    server = network.listen("0.0.0.0")
    port = server.getsockname()[1]
    network.exchange(network.db.ipv4, server)
    server.close()

    def attempt():
        with network.web.call(socket.socket) as client:
            return client.connect_ex((network.db.ipv4, port))

    eventually(lambda: attempt() == errno.ECONNREFUSED)


def test_the_sidecars_own_port_is_closed_to_others(network):
    assert ":61338" in network.db.run("ss", "-Htln", "src 0.0.0.0")
    with pytest.raises(ConnectionRefusedError):
        network.connect(network.db.ipv4, 61338)


def test_an_ipv6_host_that_cannot_be_reached_fails_the_connect(network):
    """Only then does a client fall back to IPv4."""
    network.web.run("ip", "-6", "route", "add", "fd99::/64", "via", network.db.ipv6)
    with pytest.raises(OSError, match=r"unreachable|timed out"):
        network.connect("fd99::1", 80, timeout=0.5)


def test_carried_connections_are_never_listed_as_unseen(network):
    for _ in range(5):
        network.exchange(network.db.ipv4, server := network.listen("0.0.0.0"))
    eventually(lambda: f". {server.getsockname()[1]}" in network.db.set_elements("listening4"))
    version = network.heartbeat(network.db).version
    with redis.Redis(port=network.mesh.redis_port) as stored:
        stored.incr(keys.VERSION)
    eventually(lambda: network.heartbeat(network.db).version > version)
    assert network.heartbeat(network.db).unseen == network.heartbeat(network.web).unseen == []


@pytest.mark.parametrize(
    ("sides", "kernel"),
    [
        pytest.param(["web", "db"], "", id="both"),
        pytest.param(["web"], "", id="caller"),
        pytest.param(["web", "db"], REFUSING.format(" socket "), id="both-without-socket"),
        pytest.param(["db"], REFUSING.format(" socket "), id="callee-without-socket"),
    ],
)
def test_a_connection_made_the_moment_its_port_opens_is_seen(tmp_path, sides, kernel):
    with Network(tmp_path, SLOW_SCANS + kernel, sides) as network:
        for host, address in (("0.0.0.0", network.db.ipv4), ("::", network.db.ipv6)):
            server = network.listen(host)
            client, served = network.exchange(address, server)
            assert network.carriers(client) == sides
            assert seen_client(served) in (network.web.ipv4, network.web.ipv6)
        assert network.db.run("ss", "-Htn", "state", "syn-recv") == ""


def test_a_port_that_has_just_opened_takes_the_first_syn(tmp_path):
    with Network(tmp_path, SLOW_SCANS, ["db"]) as network:
        for host, address in (("0.0.0.0", network.db.ipv4), ("::", network.db.ipv6)):
            client, _ = network.exchange(address, network.listen(host))
            assert network.carriers(client) == ["db"]
        assert "retrans" not in network.web.run("ss", "-Htni")


def test_a_connection_to_another_host_is_not_taken_for_an_open_port(tmp_path):
    with Network(tmp_path, SLOW_SCANS, ["db"]) as network:
        port = network.listen("0.0.0.0").getsockname()[1]
        network.web.run("ip", "route", "add", "10.78.0.0/24", "via", network.db.ipv4)
        with pytest.raises(OSError, match=r"unreachable|timed out"):
            network.connect("10.78.0.9", port, timeout=0.5)


def test_where_no_packet_may_be_changed_a_new_port_is_still_seen(tmp_path):
    with Network(tmp_path, REFUSING.format(" xor ")) as network:
        client, served = network.exchange(network.db.ipv4, network.listen("0.0.0.0"))
        assert network.carriers(client) == ["web", "db"]
        assert seen_client(served) == network.web.ipv4


def test_without_source_nat_inbound_traffic_is_left_alone(tmp_path):
    with Network(tmp_path, REFUSING.format(" snat ")) as network:
        client, served = network.exchange(network.db.ipv4, network.listen("0.0.0.0"))
        assert network.carriers(client) == ["web"]
        assert seen_client(served) == network.web.ipv4
        assert "refuses the source NAT" in network.heartbeat(network.db).inbound_left_alone


def test_more_clients_than_marks_each_keep_their_address(tmp_path):
    few_marks = "from meshsleuth.sidecar.interception import redirects; redirects.MAX_CLIENTS = 2"
    with Network(tmp_path, few_marks, ["db"]) as network:
        server = network.listen("0.0.0.0")
        sources = [f"10.77.0.{last}" for last in (11, 12, 13, 14)]
        for source in sources:
            network.web.run("ip", "address", "add", f"{source}/24", "dev", "eth0")
        address, accepted = (network.db.ipv4, server.getsockname()[1]), []
        for source in sources * 2:
            client = network.web.call(socket.create_connection, address, 10, (source, 0))
            network.enter_context(client)
            accepted.append(network.enter_context(server.accept()[0]))
        assert list(map(seen_client, accepted)) == sources * 2
        assert network.carriers(client) == ["db"]


def test_a_client_never_gets_the_address_of_one_that_the_service_has_reset(tmp_path):
    """The kernel remembers a reset connection's NAT for 10 s, and ports are used again."""
    with Network(tmp_path, sides=["db"]) as network:
        server = network.listen("0.0.0.0")
        network.db.run("sh", "-c", "echo 40000 40039 > /proc/sys/net/ipv4/ip_local_port_range")
        network.web.run("ip", "address", "add", "10.77.0.11/24", "dev", "eth0")
        address, seen = (network.db.ipv4, server.getsockname()[1]), []
        sources = ["10.77.0.11"] * 6 + [network.web.ipv4] * 10
        for source in sources:
            client = network.web.call(socket.create_connection, address, 10, (source, 0))
            network.enter_context(client).sendall(b"?")
            served = network.enter_context(server.accept()[0])
            seen.append(seen_client(served))
            if source != network.web.ipv4:
                served.recv(1, socket.MSG_PEEK)
                served.close()  # With unread bytes, that is a reset.
                with pytest.raises(ConnectionResetError):
                    client.recv(1)
        assert seen == sources


def test_an_older_connection_goes_on_and_is_listed_until_it_ends(tmp_path):
    with Network(tmp_path, sides=[]) as network:
        client, served = network.exchange(network.db.ipv4, network.listen("0.0.0.0"))
        network.start_sidecars()
        client.sendall(b"more")
        assert served.recv(4) == b"more"
        ends = tuple("{}:{}".format(*end) for end in (client.getsockname(), client.getpeername()))
        eventually(lambda: network.heartbeat(network.web).unseen == [ends])
        eventually(lambda: network.heartbeat(network.db).unseen == [ends[::-1]])
        client.close()
        eventually(lambda: network.heartbeat(network.db).unseen == [])


def test_the_containers_own_port_forwarding_still_works(tmp_path):
    with Network(tmp_path) as network:
        server = network.listen("0.0.0.0")
        chain = "chain forward_80 { type nat hook prerouting priority dstnat; %s; }"
        rule = f"tcp dport 80 redirect to :{server.getsockname()[1]}"
        network.db.run("nft", f"table ip own {{ {chain % rule}; }}")
        network.connect(network.db.ipv4, 80)
        assert seen_client(network.enter_context(server.accept()[0])) == network.web.ipv4


@pytest.mark.parametrize("iptables", ["iptables-nft", "iptables-legacy"])
def test_the_containers_own_firewall_decides_as_without_us(tmp_path, iptables):
    iptables = require(iptables)
    with Network(tmp_path) as network:
        allowed, denied = network.listen("0.0.0.0"), network.listen("0.0.0.0")
        port, reject = allowed.getsockname()[1], ["-j", "REJECT", "--reject-with", "tcp-reset"]
        network.db.run(iptables, "--list")
        client, _ = network.exchange(network.db.ipv4, allowed)
        assert network.carriers(client) == ["web", "db"]

        others = ["-p", "tcp", "--syn", "!", "--dport", port]
        network.db.run(iptables, "-A", "INPUT", "!", "-i", "lo", *others, *reject)
        eventually(lambda: "firewall" in (network.heartbeat(network.db).inbound_left_alone or ""))
        assert network.heartbeat(network.db).transparent
        network.exchange(network.db.ipv4, allowed)
        with pytest.raises(ConnectionRefusedError):
            network.connect(network.db.ipv4, denied)

        network.web.run(iptables, "-A", "OUTPUT", *others, *reject)
        eventually(lambda: not network.heartbeat(network.web).transparent)
        network.exchange(network.db.ipv4, allowed)


def test_a_killed_sidecar_leaves_no_rule(tmp_path):
    with Network(tmp_path) as network:
        server = network.listen("0.0.0.0")
        network.exchange(network.db.ipv4, server)
        for side in (network.web, network.db):
            network.mesh.kill(side.name)
            assert side.run("nft", "list", "ruleset") == ""
        network.exchange(network.db.ipv4, server)


@pytest.mark.parametrize("family", ["ipv4", "ipv6"])
def test_little_waits_in_a_writers_own_buffer(network, family):
    """What waits there when its container exits must leave before the interface is removed."""
    host = getattr(network.db, family)
    client, _ = network.exchange(host, network.listen(host))
    client.settimeout(0.5)

    with pytest.raises(TimeoutError):
        client.sendall(bytes(50_000_000))

    assert 0 < unsent_bytes(client) < 2_000_000, "Linux would allow 4 MB."


def test_bytes_leave_their_writer_while_the_other_ends_sidecar_is_busy(network):
    client, _ = network.exchange(network.db.ipv4, network.listen(network.db.ipv4))

    with frozen(network.mesh.processes["db"].pid):
        client.sendall(bytes(2_000_000))
        eventually(lambda: not unsent_bytes(client))


@pytest.mark.parametrize("version", ["ipv4", "ipv6"])
def test_a_client_s_socket_is_found_though_nat_has_changed_its_port(tmp_path, version):
    with Network(tmp_path, sides=("web",)) as network:
        own, host = getattr(network.web, version), getattr(network.db, version)
        ends = []
        for server in (network.listen(host), network.listen(host)):
            client = network.enter_context(network.web.call(socket.socket, server.family))
            client.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            client.bind((own, 40000))
            client.connect(server.getsockname())
            ends.append((Address(own, 40000), Address(*server.getsockname()[:2])))

        sockets = network.web.call(tcp_sockets, ESTABLISHED)
        accepted = [(one.local, one.remote) for one in sockets if is_loopback(one.local.host)]

        assert len({remote.port for _, remote in accepted}) == 2
        assert {network.web.call(conntrack.other_socket, ours) for ours in accepted} == set(ends)
