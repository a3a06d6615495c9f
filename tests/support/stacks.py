"""Compose stacks on the real Docker engine, for tests and benchmarks."""

import json
import os
import secrets
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

from tests.support.harness import Api, eventually, fetch, free_port, missing, run_cli

TESTS = Path(__file__).parents[1]
BASE_IMAGE, SERVERS_IMAGE = "meshsleuth-ci-base", "meshsleuth-ci-servers"
POSTGRES_IMAGE = "meshsleuth-ci-postgres"
COMPOSE = {
    "legacy": "/usr/bin/docker-compose",
    "current": TESTS.parent / ".tools/compose/bin/docker-compose",
}


def docker(*arguments, check=True):
    done = subprocess.run(["docker", *map(str, arguments)], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def log_of(container):
    return subprocess.run(["docker", "logs", container], capture_output=True, text=True).stderr


def started_at(container):
    return docker("inspect", "--format={{.State.StartedAt}}", container)


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def main_process(container):
    return psutil.Process(inspect(container)["State"]["Pid"])


def network_namespace(process):
    return Path(f"/proc/{process.pid}/ns/net").readlink()


def nftables_tables(container):
    inside = [f"--network=container:{container}", "--cap-add=NET_ADMIN", SERVERS_IMAGE]
    return docker("run", "--rm", *inside, "nft", "list", "tables").splitlines()


def require_images():
    if not shutil.which("docker") or not docker("images", "-q", SERVERS_IMAGE, check=False):
        missing("needs Docker, and the images that .ci/make-base-images makes")


@cache
def require_docker():
    require_images()
    built = run_cli("image", env={"MESHSLEUTH_BASE_IMAGE": BASE_IMAGE}, timeout=900)
    assert built.returncode == 0, built.stderr
    return built.stdout.strip()


class Stack(Api):
    def __init__(self, folder: Path, source: str | None = None, compose="current", **environment):
        self.image = require_docker()
        if not Path(COMPOSE[compose]).exists():
            missing(f"needs {COMPOSE[compose]}")
        self.name = f"test{secrets.token_hex(4)}"
        self.folder = folder / self.name
        self.port = free_port()
        if source:
            shutil.copytree(TESTS / "compose" / source, self.folder)
            shutil.copy(TESTS / "support/greeter.py", self.folder)
        self.environment = {
            "MESHSLEUTH_BASE_IMAGE": BASE_IMAGE,
            "MESHSLEUTH_COMPOSE": str(COMPOSE[compose]),
            "PORT": str(self.port),
            "DEMO_PORT": str(self.port),
            **environment,
        }

    def write(self, name, text):
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_text(text)

    def cli(self, *arguments, expect=0, cwd=None):
        done = run_cli(*arguments, env=self.environment, cwd=cwd or self.folder, timeout=400)
        assert done.returncode == expect, done.stderr
        return done

    def watch(self, command, *arguments):
        """Run `up` or `attach`."""
        result = json.loads(self.cli(command, "--json", *arguments).stdout)
        super().__init__(int(result["url"].rpartition(":")[2]))
        return result

    def compose(self, *arguments, expect=0):
        command = [self.environment["MESHSLEUTH_COMPOSE"], *arguments]
        done = subprocess.run(
            command,
            env=os.environ | self.environment,
            cwd=self.folder,
            capture_output=True,
            text=True,
        )
        assert done.returncode == expect, done.stderr
        return done

    @contextmanager
    def events(self, *actions):
        """Fill the list, when the block ends, with the (action, service) of each such event."""
        filters = [f"label=com.docker.compose.project={self.name}", "type=container"]
        filters += [f"event={action}" for action in actions]
        command = ["docker", "events", f"--since={time.time()}", "--format={{json .}}"]
        command += [f"--filter={one}" for one in filters]
        found = []
        # The engine keeps only its last 256 events, so they are followed as they come.
        with subprocess.Popen(command, stdout=subprocess.PIPE) as follower:
            try:
                yield found
            finally:
                follower.terminate()
            for event in map(json.loads, follower.stdout):
                labels = event["Actor"]["Attributes"]
                found.append((event["Action"], labels.get("com.docker.compose.service")))

    def containers(self, service=None, *filters):
        labels = [f"project={self.name}", f"service={service}" if service else "service"]
        wanted = [f"label=com.docker.compose.{label}" for label in labels] + list(filters)
        return docker("ps", "-aq", "--no-trunc", *(f"--filter={one}" for one in wanted)).split()

    def container(self, service):
        (only,) = self.containers(service)
        return only

    def ours(self, role=None):
        labels = [f"project={self.name}", f"role={role}" if role else "role"]
        return docker("ps", "-aq", *(f"--filter=label=meshsleuth.{one}" for one in labels)).split()

    def inspect_ours(self):
        return json.loads(eventually(lambda: docker("inspect", *self.ours())))

    def sidecars(self):
        """Return the launcher's sidecar processes, by the network namespace that each is in."""
        found = {}
        for launcher in self.ours("launcher"):
            try:
                children = main_process(launcher).children()
            except psutil.NoSuchProcess:  # It is created, and has not started yet.
                continue
            for child in children:
                with suppress(psutil.Error, OSError):
                    if child.name() == "sidecar":
                        found[network_namespace(child)] = child
        return found

    def sidecar_of(self, service):
        return self.sidecars().get(network_namespace(main_process(self.container(service))))

    def service(self, name):
        return next(item for item in self.get("services")["items"] if item["name"] == name)

    def unseen(self, service):
        found = [u for c in self.service(service)["containers"] for u in c["unseen_connections"]]
        return [(one["direction"], one["peer"], one["port"]) for one in found]

    def is_covered(self, service, replicas=1):
        found = [c for c in self.service(service)["containers"] if c["state"] == "running"]
        return sum(c["sidecar"] == "live" and not c["held"] for c in found) == replicas

    def wait_for_answer(self, path="/"):
        eventually(lambda: fetch(self.port, path).status == 200)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        crashes = [log for log in map(log_of, self.ours()) if "Traceback" in log]
        for _ in range(2):  # The attacher may start a sidecar while it is being removed.
            docker("rm", "-f", "-v", *self.ours(), *self.containers(), check=False)
        for kind in ("network", "volume"):
            names = docker(kind, "ls", "-q", f"--filter=name={self.name}").split()
            docker(kind, "rm", *names, check=False)
        assert not crashes, crashes[0]


# The first test that uses Docker also builds our image.
DOCKER_MARKS = [pytest.mark.docker, pytest.mark.timeout(900)]
