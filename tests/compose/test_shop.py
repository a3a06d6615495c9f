"""One stack of software that we did not write, started by `meshsleuth up`. Tests share it."""

import asyncio
import subprocess
from urllib.parse import quote

import aiohttp
import pytest

from tests.support.harness import eventually, fetch, new_trace
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker

pytestmark = DOCKER_MARKS

TLS_AND_HTTP = """
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=x -keyout /tmp/key -out /tmp/cert
python -m http.server 80 & exec openssl s_server -www -accept 443 -key /tmp/key -cert /tmp/cert
"""


@pytest.fixture(scope="module")
def running_shop(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("shop"), "shop") as stack:
        stack.watch("up")
        stack.wait_for_answer("/greet")
        yield stack


@pytest.fixture
def shop(running_shop):
    yield running_shop
    if running_shop.ours("diagnoser"):
        running_shop.api("/api/v1/faults", "DELETE")


def visit(shop, path, calls=3):
    trace, headers = new_trace()
    reply = fetch(shop.port, path, headers=headers)
    return reply, shop.transaction(trace, calls)


def back_ends(transaction):
    return {(call["service"], call["operation"]) for call in transaction["calls"][2:]}


def origins(transaction):
    return [(call["service"], call["reason"]) for call in transaction["calls"] if call["origin"]]


@pytest.mark.parametrize(
    ("path", "reason"),
    [
        pytest.param("/logged?id={}", "KeyError: 'pear'", id="logged-with-its-trace-id"),
        pytest.param("/logged", "KeyError: 'pear'", id="logged-alone"),
        pytest.param("/exported?id={}", "an exception was reported", id="exported-to-no-collector"),
    ],
)
def test_an_exception_that_the_service_caught_is_found(shop, path, reason):
    trace, headers = new_trace()

    assert fetch(shop.port, path.format(trace), headers=headers).status == 200

    transaction = shop.transaction(trace, verdict="fail")
    assert (origins(transaction), len(transaction["calls"])) == ([("api", reason)], 2)


def test_services_with_no_sidecar_are_listed_with_the_reason(shop):
    counts = dict.fromkeys(["edge", "api", "db", "cache", "greeter"], 1) | {"mailer": 0, "agent": 0}
    assert shop.sidecar_counts() == counts
    status = shop.cli("status", "--project", shop.name).stdout
    assert "has no sidecar: --skip or meshsleuth.yaml leaves it out" in status
    assert "has no sidecar: it uses the host's network" in status


@pytest.mark.parametrize(
    ("path", "back_end"),
    [
        pytest.param("/cache", ("cache", ["INCRBY"]), id="a-connection-opened-at-boot"),
        pytest.param("/sql?password=secret", ("db", ["connect", "SELECT"]), id="psql"),
        pytest.param("/greet", ("greeter", ["/test.Greeter/Say"]), id="grpc"),
        pytest.param("/curl?url=http://mailer:25/", ("mailer", ["GET /"]), id="no-sidecar"),
    ],
)
def test_each_back_end_is_seen_and_can_be_blamed(shop, path, back_end):
    reply, transaction = visit(shop, path, calls=2 + len(back_end[1]))
    assert (reply.status, transaction["verdict"]) == (200, "pass")
    assert back_ends(transaction) == {(back_end[0], operation) for operation in back_end[1]}

    shop.inject(kind="reset", service=back_end[0])
    reply, transaction = visit(shop, path)
    assert reply.status == 500
    assert {service for service, _ in origins(transaction)} == {back_end[0]}


def test_postgresql_does_not_take_a_remote_client_for_a_local_one(shop):
    assert b"password authentication failed" in fetch(shop.port, "/sql?password=guess").body


def test_our_header_stays_out_of_the_application_and_checks_run_in_containers(shop):
    reply, transaction = visit(shop, "/odd", calls=2)
    assert "traceparent" in reply.json["headers"]
    assert "meshsleuth" not in reply.body.decode()
    assert origins(transaction) == [("api", "never() returned False")]


def test_a_websocket_works(shop):
    async def converse():
        url = f"http://127.0.0.1:{shop.port}/socket"
        async with aiohttp.ClientSession() as session, session.ws_connect(url) as socket:
            await socket.send_str("hello")
            return await socket.receive_str()

    assert asyncio.run(converse()) == "HELLO"


@pytest.mark.parametrize(
    ("target", "is_open"), [("db 5432", True), ("db 5433", False), ("mailer 26", False)]
)
def test_a_closed_port_still_refuses(shop, target, is_open):
    command = ["docker", "exec", *shop.containers("api"), "nc", "-z", *target.split()]
    assert (subprocess.run(command).returncode == 0) is is_open


def test_a_connection_made_the_moment_its_port_opens_is_seen(shop):
    (api,), (greeter,) = shop.containers("api"), shop.containers("greeter")
    knock = "until curl -sf http://greeter:7777/api.py; do sleep 0.01; done"
    with subprocess.Popen(["docker", "exec", api, "timeout", "30", "sh", "-c", knock]) as client:
        docker("exec", "-d", greeter, "python", "-m", "http.server", "-d", "/shop", "7777")

    assert client.returncode == 0
    # Left half open, our probe would get a later connection from the same port refused.
    half_open = ["grep", "-hE", r"^ *\S+ \S+ \S+ 03 ", "/proc/net/tcp"]
    eventually(lambda: not docker("exec", greeter, *half_open, check=False), 3)

    def seen_by_the_caller():
        found = shop.get("transactions?background=true&service=greeter")["items"]
        return [call for item in found for call in item["calls"] if call["caller_duration_ms"]]

    assert "GET /api.py" in [call["operation"] for call in eventually(seen_by_the_caller)]


def test_outside_hosts_appear_by_name(shop):
    network = [f"--network={shop.name}_default", "--network-alias=pay.partner.test"]
    partner = docker("run", "-d", *network, SERVERS_IMAGE, "sh", "-c", TLS_AND_HTTP)
    try:
        for scheme, operation in (("http", "GET /"), ("https", "tcp 443")):
            path = f"/curl?url={quote(f'{scheme}://pay.partner.test/')}"
            eventually(lambda path=path: fetch(shop.port, path).status == 200)
            _, transaction = visit(shop, path)
            assert (back_ends(transaction), transaction["verdict"]) == (
                {("pay.partner.test", operation)},
                "pass",
            )
    finally:
        docker("rm", "-f", partner)


def latest(shop, service, metric):
    def value():
        points = shop.get(f"series?service={service}&metric={metric}&window=5s")["items"]
        return points and points[-1]["value"] is not None and [points[-1]["value"]]

    return eventually(value)[0]


def test_resources_are_the_services_own(shop):
    # Redis is smaller than a sidecar, so these would show if the sidecar were counted.
    assert 1e6 < latest(shop, "cache", "rss_bytes") < 30e6
    assert 1e5 < latest(shop, "cache", "memory_bytes") < 30e6
    assert 2 <= latest(shop, "cache", "threads") <= 8
    assert latest(shop, "cache", "cpu_cores") < 0.1
    assert latest(shop, "api", "open_files") >= 5

    before = latest(shop, "api", "disk_bytes")
    docker("exec", *shop.containers("api"), "sh", "-c", "head -c 5000000 /dev/zero > /tmp/leak")
    eventually(lambda: latest(shop, "api", "disk_bytes") - before == 5_000_000)


def test_each_role_has_only_what_it_needs(shop):
    for info in shop.inspect_ours():
        role, host = info["Config"]["Labels"]["meshsleuth.role"], info["HostConfig"]
        assert (host["CapDrop"], host["Privileged"], host["ReadonlyRootfs"]) == (
            ["ALL"],
            False,
            True,
        )
        assert bool(host["CapAdd"]) is (role in ("attacher", "launcher"))
        assert any("docker.sock" in m["Source"] for m in info["Mounts"]) is (role == "attacher")
        assert (host["PidMode"] == "host") is (role == "attacher")
        assert f"{shop.name}_default" not in info["NetworkSettings"]["Networks"]


def test_a_container_killed_for_memory_is_blamed_though_its_name_is_gone(shop):
    for _ in range(4):
        fetch(shop.port, "/cache")
    docker(
        "exec",
        *shop.containers("cache"),
        "redis-cli",
        "setrange",
        "big",
        400_000_000,
        "x",
        check=False,
    )
    eventually(lambda: shop.service("cache")["containers"][0]["state"] == "exited")
    fetch(shop.port, "/cache")

    _, transaction = visit(shop, "/cache")

    assert origins(transaction) == [("cache", "its container was killed for lack of memory")]
    assert "was killed for lack of memory" in shop.cli("status", "-p", shop.name).stdout
    assert shop.get("ranking")["quality"]["silent_services"] == []


def test_replicas_are_covered_through_scaling_restarts_and_re_creation(shop):
    scale = ["up", "-d", "--no-deps", "--scale", "greeter=3"]
    for step in (scale, ["restart", "--no-deps"], [*scale, "--force-recreate"]):
        shop.compose(*step, "greeter")
        eventually(lambda: shop.is_covered("greeter", 3) and shop.sidecar_counts()["greeter"] == 3)
    shop.compose("up", "-d", "--no-deps", "--scale", "greeter=1", "greeter")
    # `mailer` is skipped, and `agent` is on the host's network.
    eventually(lambda: len(shop.sidecars()) == len(shop.containers(None, "status=running")) - 2)


def test_the_stack_outlives_redis_and_the_diagnoser_and_attach_brings_them_back(shop):
    docker("kill", *shop.ours("redis"), *shop.ours("diagnoser"))
    assert fetch(shop.port, "/sql?password=secret").body == b"42\n"

    shop.watch("attach")
    assert visit(shop, "/sql?password=secret")[1]["verdict"] == "pass"


def test_down_leaves_nothing_but_the_recorded_data(shop, tmp_path):
    shop.cli("down", "--project", shop.name, cwd=tmp_path)

    assert (shop.ours(), shop.containers()) == ([], [])
    assert docker("network", "ls", "-q", f"--filter=name={shop.name}") == ""
    assert (
        docker("volume", "ls", "-q", f"--filter=name={shop.name}") == f"meshsleuth-{shop.name}-data"
    )
