"""Take over a stack that the version with sidecar containers attached, using its real code."""

import io
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import time
from contextlib import contextmanager

import pytest

from tests.support.harness import TOKEN, Api, eventually, fetch, new_trace
from tests.support.stacks import (
    DOCKER_MARKS,
    SERVERS_IMAGE,
    TESTS,
    Stack,
    docker,
    inspect,
    nftables_tables,
    started_at,
)

pytestmark = DOCKER_MARKS

RELEASE = "1fc0093"
IDLE = f"{{image: {SERVERS_IMAGE}, command: sleep infinity, stop_signal: SIGKILL}}"
COMPOSE_FILE = f"""
services:
  web:
    image: {SERVERS_IMAGE}
    command: python -m http.server 8000
    stop_signal: SIGKILL
    ports: ["127.0.0.1:${{PORT}}:8000"]
  booting: {IDLE}
  left-out: {IDLE}
"""


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    command = ["git", "-C", TESTS.parent, "archive", RELEASE]
    archived = subprocess.run(command, capture_output=True) if shutil.which("git") else None
    if not archived or archived.returncode:
        pytest.skip(f"needs git, and the commit {RELEASE} in this clone")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archived.stdout)) as tar:
        tar.extractall(folder, filter="data")
    # The base image has wheels only for the versions that are locked today.
    shutil.copy(TESTS.parent / "requirements/runtime.txt", folder / "requirements")
    return folder


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", COMPOSE_FILE)
        stack.compose("up", "-d")
        stack.wait_for_answer()
        yield stack


def attach_with(release, stack, *flags):
    """With -S, today's folders stay out of the namespace package."""
    path = [str(portion.parent) for portion in release.glob("*/meshsleuth")]
    path.append(sysconfig.get_path("purelib"))
    variables = {"PYTHONPATH": os.pathsep.join(path), "MESHSLEUTH_TOKEN": TOKEN}
    done = subprocess.run(
        [sys.executable, "-S", "-m", "meshsleuth.cli", "attach", "--json", *flags],
        env=os.environ | stack.environment | variables,
        cwd=stack.folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return Api(int(json.loads(done.stdout)["url"].rpartition(":")[2]))


def record(stack, api):
    trace, headers = new_trace()
    assert fetch(stack.port, headers=headers).status == 200
    return trace, api.transaction(trace)["verdict"]


def is_paused(container):
    return inspect(container)["State"]["Paused"]


def kill_the_attacher_during_a_pause(stack, container):
    """The warden is frozen first, or it would end the pause."""
    (attacher,) = stack.ours("attacher")

    def caught():
        docker("restart", container)
        eventually(lambda: is_paused(container), 5)
        docker("pause", attacher)
        if is_paused(container):
            return True
        docker("unpause", attacher)
        return False

    eventually(caught)
    docker("pause", *stack.ours("warden"))
    docker("kill", attacher)
    assert is_paused(container)


@contextmanager
def claims_on(url):
    """Fill the list, when the block ends, with how many containers' labels have named the URL."""
    wanted = f"--filter=label=meshsleuth.url={url}"
    command = ["docker", "events", f"--since={time.time()}", "--format={{.Action}}", wanted]
    counts = [len(docker("ps", "-aq", wanted).split())]
    with subprocess.Popen([*command, "--filter=type=container"], stdout=subprocess.PIPE) as events:
        try:
            yield counts
        finally:
            events.terminate()
        for action in events.stdout:
            counts.append(counts[-1] + {b"create": 1, b"destroy": -1}.get(action.strip(), 0))


def test_attach_takes_over_with_the_data_and_the_flags(release, stack):
    stack.write("checks.yaml", "checks: [{service: web, status: 418}]")
    flags = ["--only=web", "--only=booting", "--config=checks.yaml", "--expose"]
    old = attach_with(release, stack, *flags)
    trace, verdict = record(stack, old)
    web, booting = stack.container("web"), stack.container("booting")
    started = started_at(web)
    assert len(stack.ours("sidecar")) == 2
    kill_the_attacher_during_a_pause(stack, booting)

    with claims_on(old.url) as claims:
        assert stack.watch("attach")["url"] == old.url

    assert max(claims) > min(claims) > 0, "for a moment, another project could have taken the port"
    assert stack.ours("sidecar") + stack.ours("warden") + stack.ours("reservation") == []
    assert not is_paused(booting)
    assert started_at(web) == started
    assert stack.sidecar_counts() == {"web": 1, "booting": 1, "left-out": 0}
    assert stack.ours("intake")
    assert stack.transaction(trace)["verdict"] == verdict == record(stack, stack)[1] == "fail"


def test_detach_removes_it_all_but_the_data_and_the_users_own_pause(release, stack):
    trace, _ = record(stack, attach_with(release, stack))
    docker("pause", stack.container("left-out"))

    stack.cli("detach")

    assert stack.ours() == []
    assert not any("meshsleuth" in table for table in nftables_tables(stack.container("web")))
    assert fetch(stack.port).status == 200
    assert is_paused(stack.container("left-out"))
    stack.watch("attach")
    assert stack.transaction(trace)["verdict"] == "pass"
