"""One stack runs twice, with and without us, and its services must see no difference."""

import json
import secrets
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import pytest

from tests.compose.observing import Observers, run_to_end
from tests.support.harness import eventually, fetch, require
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, docker, inspect, main_process

pytestmark = DOCKER_MARKS

each_client = pytest.mark.parametrize("client", ["client", "stranger"])
each_family = pytest.mark.parametrize("family", ["-4", "-6"], ids=["ipv4", "ipv6"])


class Twins(NamedTuple):
    plain: Observers
    attached: Observers

    def agree(self, observe):
        """Return what was observed, which must be the same in both."""
        with ThreadPoolExecutor() as pool:
            without_us, with_us = pool.map(observe, self)
        assert with_us == without_us
        return with_us


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("twins")
    with Observers(folder) as plain, Observers(folder) as attached:
        plain.compose("up", "-d")
        attached.watch("up")
        for stack in (plain, attached):
            stack.wait_until_healthy("web", "db")
        yield Twins(plain, attached)


def network_of(container):
    (network,) = inspect(container)["NetworkSettings"]["Networks"].values()
    return network


def named(stack, addresses):
    """Replace each address, which differs between the twins, by its owner and its family."""
    names = {"127.0.0.1": "loopback-4", "::1": "loopback-6"}
    for info in json.loads(docker("inspect", *stack.containers(None, "status=running"))):
        (network,) = info["NetworkSettings"]["Networks"].values()
        service = info["Config"]["Labels"]["com.docker.compose.service"]
        names[network["IPAddress"]] = f"{service}-4"
        names[network["GlobalIPv6Address"]] = f"{service}-6"
        names[network["Gateway"]] = "gateway-4"
    return [names.get(address, address) for address in addresses.split()]


@each_family
@pytest.mark.parametrize("client", ["client", "stranger", "web"])
def test_nginx_sees_its_client_and_its_own_address(twins, client, family):
    seen = twins.agree(lambda stack: named(stack, stack.curl(client, family, "http://web/address")))

    assert seen == [f"{client}{family}", f"web{family}"]


@each_family
@each_client
def test_a_server_that_speaks_first_on_one_socket_for_both_families_sees_its_client(
    twins, client, family
):
    def observe(stack):
        return named(stack, stack.run(client, "nc", family, "-d", "app", 7002).stdout)

    assert twins.agree(observe) == [f"{client}{family}", f"app{family}"]


def test_a_client_of_a_published_port_keeps_its_address(twins):
    seen = twins.agree(lambda stack: named(stack, fetch(stack.port, "/address").body.decode()))

    assert seen == ["gateway-4", "web-4"]


@each_family
@pytest.mark.parametrize(
    ("client", "statuses"), [("client", "200 403 200 503"), ("stranger", "403 200 200 503")]
)
def test_nginx_allows_denies_and_limits_by_address(twins, client, family, statuses):
    paths = ("only-client", "not-client", "once", "once")
    requests = [part for path in paths for part in ("-o/dev/null", f"http://web/{path}")]

    seen = twins.agree(lambda stack: stack.curl(client, family, "-w%{http_code} ", *requests))

    assert seen.strip() == statuses


def psql(stack, client, family, options=""):
    address = network_of(stack.id_of("db"))["IPAddress" if family == "-4" else "GlobalIPv6Address"]
    server = f"hostaddr={address} user=postgres {options}"
    done = stack.run(client, "psql", "-wAt", server, "-c", "select inet_client_addr()")
    return done.returncode, named(stack, done.stdout), done.stderr.rpartition(": ")[2].strip()


@each_family
@each_client
def test_postgresql_asks_another_container_for_its_password_under_samehost(twins, client, family):
    refused = twins.agree(lambda stack: psql(stack, client, family))
    admitted = twins.agree(lambda stack: psql(stack, client, family, "password=secret"))

    assert refused == (2, [], "no password supplied")
    assert admitted == (0, [f"{client}{family}"], "")


@each_family
def test_postgresql_still_trusts_its_own_container(twins, family):
    assert twins.agree(lambda stack: psql(stack, "db", family)) == (0, [f"db{family}"], "")


@each_family
@each_client
def test_bytes_closes_and_resets_are_the_same(twins, client, family):
    def observe(stack):
        return json.loads(stack.run(client, "python", "conversations.py", family).stdout)

    seen = twins.agree(observe)

    assert seen.pop("reset") == "ConnectionResetError"
    assert seen.pop("closed-port") == "ConnectionRefusedError"
    assert all(start.startswith("HTTP/1.1 200 Fine") for _, start, _ in seen.values())
    assert seen["large-body"][0] > seen["not-http"][0] > 1_000_000


@each_client
@pytest.mark.parametrize(("port", "open_on", "closed_on"), [(81, "-4", "-6"), (82, "-6", "-4")])
def test_a_client_falls_back_to_the_family_that_the_server_listens_on(
    twins, client, port, open_on, closed_on
):
    def observe(stack):
        url = f"http://web:{port}/address"
        refused = stack.run(client, "nc", "-z", closed_on, "web", port).returncode
        return refused, named(stack, stack.curl(client, url))

    assert twins.agree(observe) == (1, [f"{client}{open_on}", f"web{open_on}"])


def ip_in(container, *arguments):
    enter = [require("nsenter"), "--net", f"--target={main_process(container).pid}"]
    subprocess.run([*enter, require("ip"), *arguments], check=True)


@contextmanager
def outside_host(stack, ipv6_rule):
    """Give the two addresses of a host outside the project. Its IPv6 one lies beyond a router."""
    script = f"""
        nft 'add table ip6 t; add chain ip6 t c {{ type filter hook input priority 0; }}'
        nft add rule ip6 t c tcp dport 80 {ipv6_rule}
        exec python -m http.server -b 0.0.0.0 80"""
    options = [f"--network={stack.name}_default", "--cap-add=NET_ADMIN", "--dns=127.0.0.1"]
    host = docker("run", "-d", *options, SERVERS_IMAGE, "sh", "-ec", script)
    try:
        network, far = network_of(host), f"{stack.ipv6_prefix}1::{secrets.token_hex(2)}"
        ip_in(host, "address", "add", far, "dev", "lo")
        ip_in(stack.id_of("client"), "route", "add", far, "via", network["GlobalIPv6Address"])
        eventually(
            lambda: stack.run("stranger", "nc", "-z", network["IPAddress"], 80).returncode == 0
        )
        yield far, network["IPAddress"]
    finally:
        docker("rm", "-f", host)


@pytest.mark.parametrize(
    "ipv6_rule",
    [
        pytest.param("reject with icmpv6 no-route", id="no-route"),
        pytest.param("accept", id="closed"),
        pytest.param("drop", id="no-answer"),
    ],
)
def test_a_client_falls_back_to_ipv4_for_an_outside_host(twins, ipv6_rule):
    def observe(stack):
        with outside_host(stack, ipv6_rule) as (ipv6, ipv4):
            both = ["--resolve", f"pay.partner.test:80:[{ipv6}],{ipv4}", "http://pay.partner.test"]
            status = stack.curl("client", "-o/dev/null", "-w%{http_code}", "-m10", *both)
            return status, stack.run("client", "nc", "-z", "-w1", ipv6, 80).returncode

    assert twins.agree(observe) == ("200", 1)


def test_health_states_are_the_same(twins):
    states = twins.agree(lambda stack: [stack.health(name) for name in ("web", "db", "app")])

    assert states == ["healthy", "healthy", "unhealthy"]


def test_a_container_has_the_same_processes(twins):
    def observe(stack):
        return stack.run("client", "sh", "-c", "cat /proc/[0-9]*/comm").stdout.split()

    assert twins.agree(observe) == ["sleep", "sh"]


def test_exit_statuses_are_the_same(twins):
    def observe(stack):
        route = "proxied" if stack is twins.attached else "any"
        statuses = run_to_end(stack.create_jobs(f"upload {route} 1000 3"))
        (job,) = stack.create_jobs("poll")
        docker("start", job)
        docker("stop", job)
        return [*statuses, inspect(job)["State"]["ExitCode"]]

    assert twins.agree(observe) == [3, 137]


@each_family
@each_client
def test_the_sidecars_do_carry_this_traffic(twins, client, family):
    """Leaving every connection alone would pass all the other tests."""
    stack = twins.attached
    fault = stack.inject(kind="abort", service="web", operation="GET /not-client", status=418)
    try:
        request = [family, "-o/dev/null", "-w%{http_code}", "http://web/not-client"]
        eventually(lambda: stack.curl(client, *request) == "418")
    finally:
        stack.api(f"/api/v1/faults/{fault['id']}", "DELETE")
    assert stack.route(client) == ("proxied" if client == "client" else "direct")


def test_no_service_is_blamed_for_a_fallback(twins):
    stack = twins.attached
    eventually(lambda: "pay.partner.test" in stack.sidecar_counts())

    failed = [
        *stack.get("transactions?verdict=fail&limit=200")["items"],
        *stack.get("transactions?verdict=fail&limit=200&background=true")["items"],
    ]
    calls = [call for one in failed for call in one["calls"] if call["verdict"] == "fail"]

    # `app` fails on purpose, and so do nginx's rate limit and the injected fault.
    others = {(call["service"], call["status"]) for call in calls if call["service"] != "app"}
    assert others <= {("web", 503), ("web", 418)}
