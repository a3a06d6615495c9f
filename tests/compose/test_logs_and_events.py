"""What the attacher reads from containers' logs and from Docker's events, as Redis then has it."""

import json

import pytest

from meshsleuth.compose.project import REDIS_SOCKET
from meshsleuth.contracts.redis import keys
from tests.support.harness import eventually, fetch, new_trace
from tests.support.stacks import DOCKER_MARKS, Stack, docker

pytestmark = DOCKER_MARKS

READ_PAIRS = f"""
import asyncio, json, time
from meshsleuth.contracts.redis import store
from meshsleuth.diagnoser.storage.windows import read_window
now_s = time.time()
window = asyncio.run(read_window(store.connect("unix://{REDIS_SOCKET}"), now_s - 600, now_s, now_s))
print(json.dumps(list(window.tally.histogram(("lines", "web", "GET /cart", None)))))
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), "logging_stack") as running:
        running.watch("up")
        running.wait_for_answer()
        yield running


def events_of(stack):
    (redis,) = stack.ours("redis")
    members = docker("exec", redis, "redis-cli", "-s", REDIS_SOCKET, "zrange", keys.EVENTS, 0, -1)
    events = map(json.loads, members.splitlines())
    return [(e["instance"].removeprefix(f"{stack.name}-"), e["kind"], e["text"]) for e in events]


def test_errors_are_counted_from_the_first_line_and_kept_with_their_call(stack):
    trace, headers = new_trace()
    assert fetch(stack.port, "/raise", headers=headers).status == 500
    for _ in range(3):
        assert fetch(stack.port, "/complain").status == 200

    def counted():
        fields = ("service", "type", "message", "frame", "count")
        groups = stack.get("errors?window=5m")["items"]
        assert {tuple(map(group.get, fields)) for group in groups} == {
            ("crasher", "KeyError", "'plum'", "app.py:12 in price", 1),
            ("web", "KeyError", "'pear'", "app.py:12 in price", 1),
            ("web", None, "cart ? is stale", None, 3),
        }
        (call,) = stack.transaction(trace)["calls"]
        assert (call["reason"], call["exception"]) == ("status 500", "KeyError: 'pear'")
        assert groups[0]["instances"] == [call["instance"]]
        return True

    eventually(counted, timeout_s=20)


def test_the_lines_of_lone_requests_are_counted_in_their_order(stack):
    pairs = {("", "opened cart *"), ("opened cart *", "closed cart"), ("closed cart", "")}
    (attacher,) = stack.ours("attacher")

    def counted():
        fetch(stack.port, "/cart")
        found = json.loads(docker("exec", attacher, "python3", "-c", READ_PAIRS))
        return set(map(tuple, found))

    assert eventually(counted, timeout_s=20) == pairs


def test_each_change_to_a_container_is_one_event(stack):
    fetch(stack.port, "/grow")
    stack.environment["RELEASE"] = "2"
    stack.compose("up", "-d", "--scale=idle=3", "web", "idle")
    stack.compose("restart", "web")
    eventually(lambda: any(kind == "scaled" for _, kind, _ in events_of(stack)))
    stack.compose("stop", "web")

    def recorded():
        events = events_of(stack)
        changes = [(name[:-2], kind, text) for name, kind, text in events if kind != "seen"]
        assert sorted(changes) == [
            ("crasher", "exited", "exited with status 1"),
            ("idle", "scaled", "was scaled from 1 to 3 replicas"),
            ("private", "exited", "exited with status 1"),
            ("web", "deployed", "was re-created"),
            ("web", "exited", "was stopped, and exited with status 137"),
            (
                "web",
                "memory_kill",
                "had a process killed for lack of memory, at its limit of 64 MiB",
            ),
            ("web", "restarted", "was restarted"),
        ]
        assert len(events) - len(changes) == len(stack.containers())
        return True

    eventually(recorded, timeout_s=20)
