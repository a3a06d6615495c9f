"""Other engines than this machine's, for real. `.ci/private-engine` starts them."""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from meshsleuth.platforms.engine.client import docker_engine
from meshsleuth.platforms.engine.image import build
from tests.support.harness import eventually, fetch, missing
from tests.support.stacks import (
    DOCKER_MARKS,
    TESTS,
    Stack,
    docker,
    inspect,
    main_process,
    require_docker,
)

pytestmark = DOCKER_MARKS

SCRIPT = TESTS.parent / ".ci/private-engine"

SERVER = """
import http.server, sys, urllib.request
open("/written", "wb").write(bytes(8_000_000))
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = urllib.request.urlopen(sys.argv[1]).read() if sys.argv[1:] else b""
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body or self.client_address[0].encode())
http.server.ThreadingHTTPServer(("", 8000), Handler).serve_forever()
"""


@contextmanager
def private_engine(kind):
    """In the block, Docker's commands go to that engine, and loopback is that engine's.

    It yields the environment in which they still go to this machine's.
    """
    require_docker()
    if os.geteuid() or not docker("images", "-q", "meshsleuth-ci-engines"):
        missing("needs root, and the image that `.ci/private-engine image` makes")
    with ExitStack() as undo:
        folder = undo.enter_context(tempfile.TemporaryDirectory())
        undo.callback(subprocess.run, [SCRIPT, "down", folder], check=True)
        container = subprocess.check_output([SCRIPT, "up", kind, folder], text=True).strip()
        ours = undo.enter_context(Path("/proc/thread-self/ns/net").open())
        with Path(f"/proc/{main_process(container).pid}/ns/net").open() as theirs:
            os.setns(theirs, os.CLONE_NEWNET)
        undo.callback(os.setns, ours, os.CLONE_NEWNET)
        outside = dict(os.environ)
        patch = undo.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("DOCKER_HOST", f"unix://{folder}/engine.sock")
        yield outside


def load(image, environment_outside):
    command = ["docker", "save", image]
    with subprocess.Popen(command, env=environment_outside, stdout=subprocess.PIPE) as archive:
        subprocess.run(["docker", "load"], stdin=archive.stdout, check=True)


def write_stack(stack, image):
    common = {"image": image, "stop_signal": "SIGKILL"}
    services = {
        "web": common | {"command": ["python3", "-c", SERVER, "http://quotes:8000/price"]},
        "quotes": common | {"command": ["python3", "-c", SERVER]},
    }
    services["web"]["ports"] = [f"127.0.0.1:{stack.port}:8000"]
    stack.write("compose.yaml", json.dumps({"services": services}))


def highest(stack, metric):
    points = stack.get(f"series?service=quotes&metric={metric}")["items"]
    return max((point["value"] or 0 for point in points), default=0)


def calls(stack):
    edges = stack.get("topology")["edges"]
    return {(e["caller"], e["callee"], one["name"]) for e in edges for one in e["operations"]}


@pytest.mark.parametrize(
    ("kind", "trait"),
    [("containerd", "io.containerd.snapshotter.v1"), ("userns-remap", "name=userns")],
)
def test_a_stack_on_docker_26_is_watched_and_measured(tmp_path, kind, trait):
    image = require_docker()
    with private_engine(kind) as outside, Stack(tmp_path, MESHSLEUTH_IMAGE=image) as stack:
        assert trait in docker("info", "--format={{.DriverStatus}} {{.SecurityOptions}}")
        assert docker("info", "--format={{.CgroupVersion}}") == "2"
        load(image, outside)
        with docker_engine() as api:
            built = build(api, {"Dockerfile": f"FROM {image}\nRUN touch /built".encode()})
        write_stack(stack, built)

        checks = json.loads(stack.cli("doctor", "--json").stdout)["items"]
        assert [one for one in checks if one["status"] != "ok"] == []

        stack.watch("up")
        stack.wait_for_answer()
        (network,) = inspect(stack.container("web"))["NetworkSettings"]["Networks"].values()
        assert fetch(stack.port).body.decode() == network["IPAddress"]
        eventually(
            lambda: calls(stack) == {(None, "web", "GET /"), ("web", "quotes", "GET /price")}
        )
        eventually(lambda: highest(stack, "disk_bytes") >= 8_000_000)
        eventually(lambda: fetch(stack.port) and highest(stack, "cpu_cores") > 0)
        assert 1e6 < highest(stack, "memory_bytes") < 1e8

        stack.cli("detach")
        assert stack.ours() == []
        assert fetch(stack.port).body.decode() == network["IPAddress"]


def test_podman_is_refused_before_anything_changes(tmp_path):
    with private_engine("podman"), Stack(tmp_path) as stack:
        write_stack(stack, stack.image)

        for command in (["up"], ["up", "--augment=web"], ["doctor"]):
            assert "This engine is Podman 5" in stack.cli(*command, expect=2).stderr

        assert docker("ps", "-aq") + docker("images", "-q") + docker("volume", "ls", "-q") == ""
