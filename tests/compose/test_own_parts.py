"""What a sidecar can reach, and what the stack sees when a part of ours is slow or is killed."""

import random
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from meshsleuth.compose.project import DOCKER_SOCKET
from meshsleuth.platforms.paths import LAUNCHER_SOCKET
from tests.compose.observing import Observers
from tests.support.harness import eventually, fetch, new_trace
from tests.support.stacks import DOCKER_MARKS, docker, inspect, main_process, nftables_tables

pytestmark = DOCKER_MARKS

MESHED = ("web", "app", "client")
NET_ADMIN = 1 << 12


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Observers(tmp_path_factory.mktemp("parts")) as stack:
        stack.watch("up", "--", *MESHED)
        stack.wait_for_answer("/address")
        yield stack


@pytest.fixture
def stack(running):
    yield running
    docker("rm", "-f", *running.containers("job"), check=False)
    wait_until_covered(running)


def wait_until_covered(stack):
    """Traffic passes the sidecars at both ends, and their records arrive."""

    def is_recorded():
        trace, headers = new_trace()
        stack.curl("client", f"-Htraceparent: {headers['traceparent']}", "http://web/address")

        def has_both_views():
            calls = stack.get(f"transactions/{trace}")["calls"]
            return any(call["caller_duration_ms"] and call["service"] == "web" for call in calls)

        return eventually(has_both_views, 3)

    eventually(lambda: all(map(stack.sidecar_of, MESHED)))
    eventually(lambda: all(map(stack.is_covered, MESHED)))
    eventually(lambda: stack.route("app", "web", 80) == "proxied")
    eventually(is_recorded)


def part(stack, role):
    (container,) = stack.ours(role)
    return main_process(container)


def our_tables(stack, service):
    return [table for table in nftables_tables(stack.id_of(service)) if "meshsleuth" in table]


def status_of(process):
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def test_a_sidecar_keeps_only_net_admin(stack):
    for sidecar in map(stack.sidecar_of, MESHED):
        for thread in sidecar.threads():
            status = status_of(psutil.Process(thread.id))
            rights = {name: int(value[0], 16) for name, value in status.items() if "Cap" in name}
            assert rights["CapEff"] == rights["CapPrm"] == NET_ADMIN
            assert not any(mask & ~NET_ADMIN for mask in rights.values()), rights
            assert status["NoNewPrivs"] == ["1"]
            assert "0" not in status["Uid"] + status["Gid"] + status["Groups"]


def test_a_sidecar_sees_no_process_but_the_launchers(stack):
    launcher = part(stack, "launcher")
    family = {status_of(one)["NSpid"][-1] for one in (launcher, *launcher.children(True))}

    for sidecar in map(stack.sidecar_of, MESHED):
        seen = {entry.name for entry in Path(f"/proc/{sidecar.pid}/root/proc").glob("[0-9]*")}
        assert seen == family
    assert status_of(launcher)["NSpid"][-1] == "1"


def test_a_sidecar_has_no_way_to_the_engines_socket_or_the_launchers(stack):
    def descriptors(process):
        found = set()
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(FileNotFoundError):
                found.add(str(link.readlink()))
        return found

    launcher = part(stack, "launcher")
    # The launcher's end of the control socket, and of each connection to it, bears its path.
    table = Path(f"/proc/{launcher.pid}/net/unix").read_text().splitlines()
    control = {f"socket:[{line.split()[6]}]" for line in table if line.endswith(LAUNCHER_SOCKET)}
    assert control & descriptors(launcher)

    for sidecar in map(stack.sidecar_of, MESHED):
        mounts = Path(f"/proc/{sidecar.pid}/mountinfo").read_text()
        assert Path(DOCKER_SOCKET).name not in mounts
        folder = Path(f"/proc/{sidecar.pid}/root{LAUNCHER_SOCKET}").parent.stat()
        assert (folder.st_uid, folder.st_mode & 0o077) == (0, 0)
        assert not control & descriptors(sidecar)
        # A namespace's descriptor would lead into another container, and keep it alive.
        own = str(Path(f"/proc/{sidecar.pid}/ns/net").readlink())
        assert {one for one in descriptors(sidecar) if one.startswith("net:")} <= {own}


@contextmanager
def slow_launcher(stack):
    launcher = part(stack, "launcher")
    launcher.suspend()
    try:
        yield
    finally:
        launcher.resume()


def test_a_client_that_connects_before_its_sidecar_is_recorded_by_its_callee_and_listed(stack):
    def calls():
        web = stack.service("web")
        return web["calls"] + web["background_calls"]

    def answers():
        return docker("logs", job).count("answered")

    (job,), before = stack.create_jobs("poll"), calls()

    with stack.events("start", "pause", "die") as events:
        with slow_launcher(stack):
            docker("start", job)
            eventually(lambda: answers() >= 5)
        eventually(lambda: stack.is_covered("job"))
        eventually(lambda: stack.unseen("job") == [("outbound", "web", 80)])
        sent = answers()
        eventually(lambda: answers() > sent and calls() - before >= sent)

    assert events == [("start", "job")]
    assert "1 unseen connection to web:80" in stack.cli("status", "-p", stack.name).stdout
    assert stack.get("ranking")["ranking"] == []


@contextmanager
def open_connection(stack):
    """Give a function that sends a line to `app` and back, on one and the same connection."""
    command = ["docker", "exec", "-i", stack.id_of("client"), "nc", "-N", "app", "7003"]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True, bufsize=1) as netcat:

        def echoes():
            print("hello", file=netcat.stdin)
            return netcat.stdout.readline() == "hello\n"

        assert echoes()
        yield echoes


def assert_new_connections_work(stack):
    assert fetch(stack.port, "/address", timeout=5).status == 200
    for family in ("-4", "-6"):
        stack.curl("client", family, "--fail", "-m5", "http://web/address")


@pytest.mark.parametrize("how", ["crash", "restart"])
def test_a_new_attacher_takes_over_with_no_effect_on_traffic(stack, how):
    (attacher,), sidecars = stack.ours("attacher"), stack.sidecars()
    first = main_process(attacher)

    with open_connection(stack) as echoes:
        if how == "crash":
            first.kill()
        else:
            docker("restart", attacher)
        assert echoes()
        assert_new_connections_work(stack)
        # A container that starts now proves that the new attacher has taken over.
        docker("start", *stack.create_jobs("covered"))
        eventually(lambda: stack.sidecar_of("job"))
        assert echoes()

    assert main_process(attacher) != first
    assert sidecars.items() <= stack.sidecars().items()
    assert stack.unseen("client") == []


@pytest.mark.parametrize("service", ["client", "web"])
def test_a_killed_sidecar_is_replaced_and_others_are_left_alone(stack, service):
    killed, others = stack.sidecar_of(service), stack.sidecar_of("app")

    killed.kill()
    killed.wait(10)
    assert_new_connections_work(stack)

    wait_until_covered(stack)
    assert stack.sidecar_of("app") == others
    assert len(our_tables(stack, service)) == 1


def test_a_killed_launcher_leaves_no_rule_and_no_process(stack):
    sidecars = list(stack.sidecars().values())

    docker("kill", *stack.ours("launcher"))

    assert psutil.wait_procs(sidecars, 10)[1] == []
    assert_new_connections_work(stack)
    assert stack.route("client") == "direct"
    assert [our_tables(stack, service) for service in MESHED] == [[], [], []]
    stack.watch("attach")


def test_kills_at_any_moment_never_stop_new_connections(stack):
    """Later kills hit parts that are still starting after earlier ones."""
    chance = random.Random(0)
    (launcher,), (attacher,) = stack.ours("launcher"), stack.ours("attacher")

    def processes_of(victim):
        pid = inspect(attacher if victim == "attacher" else launcher)["State"]["Pid"]
        with suppress(psutil.NoSuchProcess):
            if pid:
                process = psutil.Process(pid)
                return process.children() if victim == "sidecar" else [process]
        return []

    for victim in ("launcher", "attacher", "sidecar", "sidecar", "launcher", "sidecar", "attacher"):
        processes = eventually(lambda victim=victim: processes_of(victim))
        time.sleep(chance.uniform(0, 0.1))
        killed = chance.choice(processes)
        # The launcher's sidecars die with it, and so do the connections that they hold.
        with suppress(psutil.NoSuchProcess):
            killed.kill()
        killed.wait(10)
        assert_new_connections_work(stack)

    wait_until_covered(stack)
    assert [len(our_tables(stack, service)) for service in MESHED] == [1, 1, 1]
    assert len(stack.sidecars()) == len(part(stack, "launcher").children()) == len(MESHED)
