"""A second `attach` keeps the first one's flags, and replaces only what its own flags change."""

import socket

import pytest

from tests.support.harness import eventually, fetch, free_port, listens, new_trace
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker, inspect, main_process

pytestmark = DOCKER_MARKS

COMPOSE_FILE = f"""
services:
  web:
    image: {SERVERS_IMAGE}
    command: python -m http.server 8000
    stop_signal: SIGKILL
    ports: ["127.0.0.1:${{PORT}}:8000"]
  idle: {{image: {SERVERS_IMAGE}, command: sleep infinity, stop_signal: SIGKILL}}
"""
UNDO = ("--all", "--default-config", "--no-expose", "--workers=1")


@pytest.fixture(scope="module")
def attached(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("again")) as stack:
        stack.write("compose.yaml", COMPOSE_FILE)
        stack.watch("up")
        yield stack


@pytest.fixture
def stack(attached):
    yield attached
    attached.watch("attach", *UNDO)


def processes(stack, *roles):
    ours = [main_process(one).pid for role in roles for one in stack.ours(role)]
    return [*ours, stack.sidecar_of("web").pid]


def verdict(stack):
    trace, headers = new_trace()
    assert fetch(stack.port, headers=headers).status == 200
    return stack.transaction(trace)["verdict"]


def test_flags_hold_until_they_are_changed(stack):
    before = processes(stack, "launcher", "attacher", "redis", "diagnoser")
    stack.watch("attach", "--only=web", "--expose", "--workers=2")
    extras = stack.ours("intake") + stack.ours("worker")

    for command in ("attach", "up"):
        assert "Keeping the earlier --only web --expose --workers 2." in stack.cli(command).stderr
        assert stack.sidecar_of("idle") is None
        assert len(extras) == 2
        assert stack.ours("intake") + stack.ours("worker") == extras

    assert "Keeping" not in stack.cli("attach", *UNDO).stderr
    assert stack.sidecar_of("idle")
    assert stack.ours("intake") + stack.ours("worker") == []
    stack.cli("attach", "--skip=idle")
    assert "Keeping the earlier --skip idle." in stack.cli("attach").stderr
    eventually(lambda: stack.sidecar_of("idle") is None)
    assert processes(stack, "launcher", "attacher", "redis", "diagnoser") == before


def test_a_new_config_restarts_nothing(stack):
    before = processes(stack, "launcher", "attacher", "redis", "diagnoser")
    with socket.create_connection(("127.0.0.1", stack.port), timeout=20) as held:
        held.sendall(b"GET / HTTP/1.0\r\n")

        stack.write("checks.yaml", "checks: [{service: web, status: 418}]")
        stack.watch("attach", "--config=checks.yaml")
        assert verdict(stack) == "fail"
        stack.write("checks.yaml", "checks: [{service: web, status: 200}]")
        stack.watch("attach")
        assert verdict(stack) == "pass"

        held.sendall(b"\r\n")
        assert held.recv(100).startswith(b"HTTP/1.0 200")

    stack.write("checks.yaml", "checks: [{service: web, staus: 418}]")
    assert "staus" in stack.cli("attach", expect=2).stderr
    (stack.folder / "checks.yaml").unlink()
    assert "--default-config" in stack.cli("attach", expect=2).stderr
    assert processes(stack, "launcher", "attacher", "redis", "diagnoser") == before


def test_port_moves_the_api_and_nothing_else(stack):
    before, old, new = processes(stack, "launcher", "attacher", "redis"), stack.url, free_port()
    with socket.create_server(("127.0.0.1", new)):
        assert f"{new} is in use" in stack.cli("attach", f"--port={new}", expect=2).stderr
    assert stack.watch("attach")["url"] == old

    assert stack.watch("attach", f"--port={new}")["url"] == f"http://127.0.0.1:{new}"
    assert stack.watch("attach")["url"] == f"http://127.0.0.1:{new}"
    assert f":{new}." in stack.cli("status", "--project", stack.name).stdout

    stack.watch("attach", "--port=0")
    assert not listens(new)
    assert processes(stack, "launcher", "attacher", "redis") == before


def test_docker_restarts_a_dead_part_and_attach_a_stopped_one(stack):
    for role in ("attacher", "launcher"):
        (part,) = stack.ours(role)
        main_process(part).kill()
        eventually(lambda part=part: inspect(part)["RestartCount"])
        eventually(lambda part=part: inspect(part)["State"]["Pid"])
        eventually(lambda: stack.sidecar_of("web"))
    before = processes(stack, "launcher", "redis", "diagnoser")

    docker("stop", *stack.ours("attacher"))

    assert "Starting our attacher." in stack.cli("attach").stderr
    assert processes(stack, "launcher", "redis", "diagnoser") == before


def test_a_container_with_only_its_images_labels_is_no_part_of_the_stack(stack, tmp_path):
    def run(project):
        labels = [f"--label=com.docker.compose.{one}" for one in (project, "service=stray")]
        return docker("run", "-d", *labels, SERVERS_IMAGE, "sleep", "300")

    other = f"{stack.name}-other"
    strays = [run(f"project={stack.name}"), run(f"project={other}")]
    try:
        assert [one["name"] for one in stack.watch("attach")["services"]] == ["idle", "web"]
        assert "no service 'stray'" in stack.cli("attach", "--only=stray", expect=2).stderr
        said = stack.cli("attach", "--project", other, cwd=tmp_path, expect=2).stderr
        assert other not in said.partition("Running projects")[2]
    finally:
        docker("rm", "-f", *strays)
