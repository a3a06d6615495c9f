"""What `up` says of servers that are slow or crash, and what Ctrl-C leaves behind."""

import os
import signal
import socket
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.harness import MESHSLEUTH, TOKEN, eventually, fetch
from tests.support.stacks import DOCKER_MARKS, SERVERS_IMAGE, Stack, docker

pytestmark = DOCKER_MARKS

COMMON = f"image: {SERVERS_IMAGE}, stop_signal: SIGKILL"
PUBLISHED = 'ports: ["127.0.0.1:${PORT}:8000"]'

UNEVEN = f"""
services:
  slow: {{{COMMON}, {PUBLISHED}, command: sh -c "sleep 13; exec python -m http.server 8000"}}
  backend: {{{COMMON}, expose: [9000], command: sleep infinity}}
  looping: {{{COMMON}, restart: always, command: sh -c "sleep 1; exit 3"}}
  stopped: {{{COMMON}, command: sh -c "exit 7"}}
"""


def test_up_waits_for_a_slow_server_and_gives_the_exit_status_of_a_crashed_one(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", UNEVEN)
        assert "docker compose up" in stack.cli("up", "--", "--watch", expect=2).stderr
        assert stack.ours() + stack.containers() == []

        done = stack.cli("up", "--", "--progress", "plain")

        assert fetch(stack.port).status == 200
        assert f"for {stack.name}-slow-1 (port 8000) to listen" in done.stderr
        assert f"Not listening yet: {stack.name}-backend-1 (port 9000)." in done.stderr
        assert "Once your servers listen" in done.stdout
        for said in (done.stdout, *(status(stack) for _ in range(4))):
            assert "stopped-1 exited with status 7" in said
            assert "looping-1 exited with status 3" in said
            assert "stopped reporting" not in said


def status(stack):
    return stack.cli("status", "--project", stack.name).stdout


def test_compose_1_says_that_it_lacks_a_flag(tmp_path):
    with Stack(tmp_path, compose="legacy") as stack:
        stack.write("compose.yaml", UNEVEN)
        assert "has no --progress" in stack.cli("up", "--", "--progress=plain", expect=2).stderr


@contextmanager
def in_terminal(stack, command):
    """Yield the process, and a function that presses Ctrl-C once it has said some words."""
    with subprocess.Popen(
        [*MESHSLEUTH, command],
        env=os.environ | stack.environment | {"MESHSLEUTH_TOKEN": TOKEN},
        cwd=stack.folder,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:

        def interrupt_after(words):
            assert any(words in line for line in process.stderr)
            os.killpg(process.pid, signal.SIGINT)

        try:
            yield process, interrupt_after
        finally:
            process.kill()


def leftovers(stack):
    prefix = f"--filter=name=meshsleuth-{stack.name}"
    found = docker("network", "ls", "-q", prefix) + docker("volume", "ls", "-q", f"{prefix}-run")
    return [*stack.ours(), *found.split()]


NEVER_HEALTHY = f"""
services:
  db: {{{COMMON}, command: sleep infinity, healthcheck: {{test: "false", interval: 1h}}}}
  web: {{{COMMON}, command: sleep infinity, depends_on: {{db: {{condition: service_healthy}}}}}}
"""


@pytest.mark.parametrize("moment", ["Starting our", "Waiting"], ids=["our-start", "composes"])
def test_ctrl_c_twice_in_up_leaves_nothing_of_ours(tmp_path, moment):
    with Stack(tmp_path) as stack:
        stack.write("compose.yaml", NEVER_HEALTHY)
        with in_terminal(stack, "up") as (up, interrupt_after):
            interrupt_after(moment)
            interrupt_after("Taking meshsleuth out again")
            assert "Traceback" not in up.communicate()[1]
        assert up.returncode == 130
        assert leftovers(stack) == []


HOLDS_A_REQUEST = """
import http.server, pathlib, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        pathlib.Path("/tmp/asked").touch()
        while not pathlib.Path("/tmp/answer").exists():
            time.sleep(0.05)
        self.send_response(200)
        self.end_headers()
http.server.HTTPServer(("", 8000), Handler).serve_forever()
"""


def test_ctrl_c_in_detach_finishes_or_says_what_is_left(tmp_path):
    with Stack(tmp_path) as stack:
        stack.write("server.py", HOLDS_A_REQUEST)
        server = 'volumes: ["./server.py:/server.py"], command: python /server.py'
        stack.write("compose.yaml", f"services: {{web: {{{COMMON}, {PUBLISHED}, {server}}}}}")
        stack.watch("up")
        web = stack.container("web")
        with socket.create_connection(("127.0.0.1", stack.port), timeout=60) as user:
            user.sendall(b"GET / HTTP/1.0\r\n\r\n")
            eventually(lambda: docker("exec", web, "ls", "/tmp/asked"))

            with in_terminal(stack, "detach") as (detach, interrupt_after):
                interrupt_after("requests that are under way")
                interrupt_after("Ctrl-C again")
                said = detach.stderr.read()
                assert detach.wait() == 130
            assert "diagnoser, launcher, redis" in said
            assert f"`meshsleuth detach --project {stack.name}`" in said

            with in_terminal(stack, "detach") as (detach, interrupt_after):
                interrupt_after("requests that are under way")
                docker("exec", web, "touch", "/tmp/answer")
                assert user.recv(100).startswith(b"HTTP/1.0 200")
                user.close()
                assert detach.wait() == 0
        assert leftovers(stack) == []
