"""A container starts as it would without us: never paused, and with its hooks and health checks."""

import pytest

from tests.support.harness import eventually
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker

pytestmark = DOCKER_MARKS

STACK = """
x-service: &service {image: meshsleuth-ci-servers, stop_signal: SIGKILL}
services:
  cache:
    <<: *service
    command: redis-server --protected-mode no --save ""
    healthcheck: {test: [CMD, redis-cli, ping], interval: 3s}
  built: {build: ., command: sleep infinity, stop_signal: SIGKILL}
  tests:
    <<: *service
    command: sh -c 'redis-cli -h cache ping && exit 7'
    depends_on: {cache: {condition: service_healthy}}
    profiles: [tests]
"""
HOOKS = """
services:
  web:
    image: meshsleuth-ci-servers
    stop_signal: SIGKILL
    command: sleep infinity
    volumes: [".:/stack"]
    pre_start:
      - {command: [sh, -c, "sleep 1; echo pre_start >> /stack/hooks"]}
    post_start:
      - {command: [sleep, "1"]}
      - {command: [sh, -c, "echo post_start >> /stack/hooks"]}
"""


def listed(stack):
    services = stack.get("services")["items"]
    return {container["id"] for service in services for container in service["containers"]}


@pytest.fixture(scope="module", params=["legacy", "current"])
def stack(tmp_path_factory, request):
    with Stack(tmp_path_factory.mktemp("starting"), compose=request.param) as stack:
        stack.write("compose.yaml", STACK)
        stack.write("Dockerfile", f"FROM {SERVERS_IMAGE}\nLABEL made-for={stack.name}\n")
        yield stack
    docker(
        "rmi", *docker("images", "--format={{.Repository}}", f"{stack.name}*").split(), check=False
    )


def test_compose_run_finds_a_service_healthy_straight_after_up(stack):
    with stack.events("start", "pause", "health_status") as events:
        stack.watch("up")
        assert "PONG" in stack.compose("run", "--rm", "-T", "tests", expect=7).stdout

    assert sorted(events) == [
        ("health_status: healthy", "cache"),
        ("start", "built"),
        ("start", "cache"),
        ("start", "tests"),
    ]


def test_docker_run_of_an_image_that_compose_built_is_no_replica(stack):
    image = docker("inspect", "--format={{.Config.Image}}", stack.container("built"))
    by_hand = docker("run", "-d", f"--network={stack.name}_default", image, "sleep", "infinity")
    try:
        # Events come in order, so once a later container is covered, this one has been judged.
        stack.compose("up", "-d", "--force-recreate", "cache")
        eventually(lambda: stack.container("cache") in listed(stack) and stack.is_covered("cache"))

        assert by_hand not in listed(stack)
        assert stack.sidecar_counts()["built"] == 1
        eventually(lambda: len(stack.sidecars()) == 2)
    finally:
        docker("rm", "-f", by_hand)


def test_hooks_run_at_up_and_at_a_later_re_creation(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", HOOKS)

        with stack.events("start", "pause") as events:
            stack.watch("up")
            first = stack.container("web")
            stack.compose("up", "-d", "--force-recreate")
        second = stack.container("web")

        assert (stack.folder / "hooks").read_text().split() == ["pre_start", "post_start"] * 2
        assert {action for action, _ in events} == {"start"}
        eventually(lambda: second in listed(stack) and stack.is_covered("web"))
        assert listed(stack) <= {first, second}, "A hook's container was taken for a replica."
