"""Attach to a stack that Compose 1.29 started, and leave it as it was."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from meshsleuth.contracts.redis.keys import CONSUMERS
from tests.support.harness import eventually, fetch, new_trace, run_cli
from tests.support.stacks import DOCKER_MARKS, Stack, docker, nftables_tables, started_at

pytestmark = DOCKER_MARKS


@contextmanager
def under_load(port):
    """Fail if any request on a new connection fails meanwhile."""
    stop = threading.Event()

    def user():
        statuses = []
        while not stop.wait(0.01) and len(statuses) < 20_000:
            reply = fetch(port, "/plain")
            statuses.append("leaked" if b"meshsleuth" in reply.body else reply.status)
        return set(statuses)

    with ThreadPoolExecutor() as pool:
        users = [pool.submit(user) for _ in range(3)]
        try:
            yield
        finally:
            stop.set()
    assert [finished.result() for finished in users] == [{200}] * 3


def test_attach_restart_and_detach(tmp_path):
    with Stack(tmp_path, "shop", compose="legacy") as shop:
        shop.compose("up", "-d", "edge")
        shop.wait_for_answer("/cache")
        files = {path: path.read_bytes() for path in shop.folder.iterdir() if path.is_file()}
        (api,) = shop.containers("api")

        with under_load(shop.port):
            shop.watch("attach")
        assert fetch(shop.port, "/cache").status == 200
        # A request that was under way is listed too, until the sidecar looks again.
        eventually(lambda: shop.unseen("api") == [("outbound", "cache", 6379)])
        assert "1 unseen connection to cache:6379" in shop.cli("status", "-p", shop.name).stdout

        said = shop.cli("attach", "--restart").stderr
        assert f"Restarting {shop.name}_api_1." in said
        assert "cache" not in said
        shop.wait_for_answer("/cache")
        trace, headers = new_trace()
        fetch(shop.port, "/cache", headers=headers)
        assert shop.transaction(trace, calls=3)["calls"][2]["service"] == "cache"

        with under_load(shop.port):
            shop.cli("detach")
        assert shop.ours() == []
        assert not any("meshsleuth" in table for table in nftables_tables(api))
        assert files == {
            path: path.read_bytes() for path in shop.folder.iterdir() if path.is_file()
        }

        # A request that is only under way is no reason to restart. The counts outlive a detach.
        (edge,) = shop.containers("edge")
        started = started_at(edge)
        with ThreadPoolExecutor() as pool, socket.create_connection(("127.0.0.1", shop.port)):
            attached = pool.submit(shop.watch, "attach", "--only", "edge", "--restart")
            eventually(lambda: shop.sidecars())
        attached.result()
        assert started_at(edge) == started
        assert shop.transaction(trace)["verdict"] == "pass"
        assert [name for name, count in shop.sidecar_counts().items() if count] == ["edge"]
        shop.cli("down", "--purge", "--project", shop.name, cwd=tmp_path)
        assert shop.containers() == []
        assert docker("volume", "ls", "-q", f"--filter=name={shop.name}") == ""


SMALL = (
    "services: {web: {image: meshsleuth-ci-servers, command: sleep infinity, stop_signal: SIGKILL}}"
)


@contextmanager
def small_stack(tmp_path, compose="current", text=SMALL):
    with Stack(tmp_path, compose=compose) as stack:
        stack.write("compose.yaml", text)
        yield stack


SEND_SPAN = """
import json, sys, time, urllib.request as http
span = {"traceId": sys.argv[1], "spanId": "b" * 16, "name": "job"}
span["startTimeUnixNano"] = span["endTimeUnixNano"] = time.time_ns()
export = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode()
headers = {"Content-Type": "application/json"}
http.urlopen(http.Request("http://meshsleuth:4318/v1/traces", export, headers))
print(http.urlopen("http://meshsleuth:4318/metrics").read().decode())
"""


def test_expose_opens_otlp_and_nothing_else_and_workers_share_the_reading(tmp_path):
    with small_stack(tmp_path) as stack:
        stack.watch("up", "--expose", "--workers=2")
        (web,), trace = stack.containers(), new_trace()[0]

        page = eventually(lambda: docker("exec", web, "python", "-c", SEND_SPAN, trace))

        assert 'meshsleuth_sidecars{state="live"} 1.0' in page
        assert stack.transaction(trace)["calls"][0]["operation"] == "job"
        (redis,), socket = stack.ours("redis"), "/run/meshsleuth/redis.sock"
        eventually(
            lambda: docker("exec", redis, "redis-cli", "-s", socket, "zcard", CONSUMERS) == "2"
        )
        joined = stack.inspect_ours()
        network = f"{stack.name}_default"
        assert [
            c["Config"]["Labels"]["meshsleuth.role"]
            for c in joined
            if network in c["NetworkSettings"]["Networks"]
        ] == ["intake"]

        assert "--no-such-flag" in stack.cli("down", "--", "--no-such-flag", expect=2).stderr
        assert docker("exec", web, "python", "-c", SEND_SPAN, trace)
        stack.cli("down", "--", "--progress", "plain")
        assert docker("network", "ls", "-q", f"--filter=name={stack.name}") == ""


def test_two_projects_side_by_side(tmp_path):
    with small_stack(tmp_path) as one, small_stack(tmp_path, "legacy") as two:
        assert one.watch("up")["url"] != two.watch("up", "--", "--scale", "web=2")["url"]
        two.cli("inject", "abort", "web", "--project", two.name)

        assert (one.sidecar_counts(), two.sidecar_counts()) == ({"web": 1}, {"web": 2})
        assert (len(one.get("faults")["items"]), len(two.get("faults")["items"])) == (0, 1)

        (web,) = one.containers()
        started = started_at(web)
        one.cli("record", "--build=v1", "--runs=1", "--seconds=2", "--restart", "-p", one.name)
        assert started_at(web) != started
        trace = one.get("runs/v1")["runs"][0]["services"]["web"]
        assert trace["image"] == docker("inspect", "--format={{.Image}}", web)
        assert trace["threads"][-1] == 1


@pytest.mark.parametrize("compose", ["legacy", "current"])
def test_a_broken_compose_file_gets_composes_own_message(tmp_path, compose):
    with small_stack(tmp_path, compose, SMALL.replace("command", "comand")) as stack:
        assert "comand" in stack.cli("up", expect=2).stderr
        assert stack.ours() == []


def test_a_sidecar_that_cannot_start_leaves_the_stack_as_it_was(tmp_path):
    with small_stack(tmp_path) as stack:
        assert "Running projects" in stack.cli("attach", expect=2).stderr
        stack.compose("up", "-d")
        assert "no service 'wbe'" in stack.cli("attach", "--only=wbe", expect=2).stderr
        broken = f"meshsleuth-without-nftables:{stack.name}"
        builder = docker("create", stack.image, "sh", "-c", "rm /usr/lib/*/libnftables*")
        docker("start", "-a", builder)
        docker("commit", builder, broken)
        docker("rm", builder)
        stack.environment["MESHSLEUTH_IMAGE"] = broken
        try:
            assert "nftables" in stack.cli("attach", expect=2).stderr
        finally:
            docker("rmi", broken, check=False)
        assert stack.ours() == []
        eventually(lambda: stack.containers("web", "status=running"))


@pytest.mark.parametrize("command", ["attach", "detach", "down", "doctor"])
def test_no_engine_is_one_message(tmp_path, command):
    done = run_cli(command, env={"DOCKER_HOST": f"unix://{tmp_path}/none.sock"})
    assert done.returncode == 2
    assert "Cannot reach the Docker engine" in done.stderr
    assert "Traceback" not in done.stderr
