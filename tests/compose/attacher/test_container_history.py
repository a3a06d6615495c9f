"""Docker's events, in the orders that Compose 1 and 2 were seen to cause."""

from datetime import UTC, datetime

import pytest

from meshsleuth.compose.attacher.container_history import ContainerHistory
from meshsleuth.compose.attacher.inventory import name_of

START_S = 2e9


def inspection(container, created_s, started_s):
    """`1b` is the second container of replica 1. With a capital, it has a new image."""
    created, started = (datetime.fromtimestamp(s, UTC).isoformat() for s in (created_s, started_s))
    return {
        "Id": container,
        "Name": f"/web-{container[0]}",
        "Created": created,
        "Image": "sha256:" + ("b" if container.isupper() else "a") * 64,
        "Config": {"Image": "shop", "Labels": {"com.docker.compose.service": "web"}},
        "HostConfig": {},
        "State": {"StartedAt": started, "Running": True, "Status": "running", "ExitCode": 0},
    }


def texts_after(steps):
    history, created, events, at_s = ContainerHistory(), {}, [], START_S
    for step in steps.split(", "):
        action, container, *status = step.split()
        at_s += 0.1
        if action == "create":
            created[container] = at_s
            history.created(container, name_of(f"0123456789ab_web-{container[0]}"))
        elif action == "start":
            history.started(inspection(container, created[container], at_s), at_s)
        elif action == "stop":
            history.signalled(container, "15", at_s)
            history.died(container, 0, at_s, has_listened=True)
        elif action == "oom":
            history.ran_out_of_memory(container, 0, at_s)
        elif action == "reload":
            history.signalled(container, "1", at_s)
        elif action in ("exit", "quit"):
            history.died(container, int(status[0]), at_s, has_listened=action == "quit")
        else:
            history.removed(container, at_s)
        events += history.take(at_s)
    return [event.text for event in events + history.take(at_s + 60) if event.kind != "seen"]


@pytest.mark.parametrize(
    ("steps", "texts"),
    [
        ("create 1b, stop 1a, destroy 1a, start 1b", ["was re-created"]),
        ("stop 1a, create 1b, start 1b, destroy 1a", ["was re-created"]),
        (
            "create 1B, stop 1a, destroy 1a, start 1B",
            ["was re-created with the new image shop (bbbbbbbbbbbb)"],
        ),
        ("stop 1a, start 1a", ["was restarted"]),
        ("exit 1a 1, start 1a", ["exited with status 1", "was restarted"]),
        ("reload 1a, exit 1a 2", ["exited with status 2"]),
        ("exit 1a 0, start 1a, exit 1a 0", []),
        ("oom 1a, oom 1a", ["had a process killed for lack of memory"]),
        ("quit 1a 0", ["exited with status 0"]),
        ("create 3a, create 4a, start 3a, start 4a", ["was scaled from 2 to 4 replicas"]),
        ("stop 2a, destroy 2a", ["was scaled from 2 to 1 replica"]),
        ("stop 1a, stop 2a, destroy 1a, destroy 2a", ["was stopped, and exited with status 0"] * 2),
    ],
)
def test_composes_steps_add_up_to_what_the_user_did(steps, texts):
    assert texts_after(f"create 1a, create 2a, start 1a, start 2a, {steps}") == texts
