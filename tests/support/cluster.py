"""Namespaces in the cluster of .ci/cluster, for tests and benchmarks."""

import http.client
import json
import os
import secrets
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path

import pytest

from meshsleuth.platforms.location import Location
from tests.support.harness import eventually, missing, run_cli
from tests.support.stacks import require_docker

ROOT = Path(__file__).parents[2]
DEMO = ROOT / "demo/meshsleuth/demo"
SMALL_STACK = ROOT / "tests/kubernetes/small_stack"
CLUSTER_MARKS = [pytest.mark.cluster, pytest.mark.slow, pytest.mark.timeout(420)]
NODES = ("node-1", "node-2")


def run(*command, given=None, check=True):
    done = subprocess.run(list(map(str, command)), input=given, capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done.stdout.strip()


def kubectl(*arguments, **options):
    return run("kubectl", *arguments, **options)


def on_node(node, *command):
    return run(ROOT / ".ci/cluster", "node", node, *command)


@cache
def require_cluster():
    """Return our image, which the nodes then have. A developer's own cluster is never used."""
    if os.environ.get("MESHSLEUTH_TEST_KUBECONFIG", "none") != os.environ.get("KUBECONFIG"):
        missing("needs the test cluster: run `make test-cluster`")
    run(ROOT / ".ci/cluster", "load", image := require_docker())
    return image


def call(address, path="/", timeout=10):
    """Return the status, or the name of the error."""
    connection = http.client.HTTPConnection(address, timeout=timeout)
    try:
        connection.request("GET", path)
        with connection.getresponse() as response:
            response.read()
            return response.status
    except (OSError, http.client.HTTPException) as error:
        return type(error).__name__
    finally:
        connection.close()


@contextmanager
def traffic(address, *paths, users=2, pause_s=0.02):
    """Give the outcomes, which go on being counted until the block ends."""
    outcomes, stop = Counter(), threading.Event()

    def user():
        while not stop.wait(pause_s):
            outcomes.update(call(address, path) for path in paths)

    threads = [threading.Thread(target=user) for _ in range(users)]
    for thread in threads:
        thread.start()
    try:
        yield outcomes
    finally:
        stop.set()
        for thread in threads:
            thread.join()


class Namespace:
    def __init__(self, folder):
        self.image = require_cluster()
        self.name = f"test-{secrets.token_hex(3)}"
        self.own = f"meshsleuth-{self.name}"
        self.folder = folder

    def __enter__(self):
        kubectl("create", "namespace", self.name)
        return self

    def __exit__(self, *_):
        kubectl("delete", "namespace", self.name, self.own, "--wait=false", "--ignore-not-found")

    def kubectl(self, *arguments, **options):
        return kubectl("--namespace", self.name, *arguments, **options)

    def start_demo(self):
        kubectl("label", "namespace", self.name, "pod-security.kubernetes.io/enforce=baseline")
        self.kubectl("apply", "-f", DEMO / "kubernetes.yaml")
        self.settle()
        # Each node learns of a Service's endpoints up to a second after its pods are ready.
        web = self.address_of("web")
        eventually(lambda: all(call(web, "/market") == 200 for _ in range(50)))

    def start_small_stack(self):
        self.kubectl("create", "configmap", "app", f"--from-file={SMALL_STACK / 'app.py'}")
        self.kubectl("apply", "-f", SMALL_STACK / "stack.yaml")
        self.settle()

    def settle(self):
        """Wait until each workload has exactly its pods, all of them ready."""

        def is_settled():
            time.sleep(0.3)  # Or kubectl takes a whole core.
            workloads = json.loads(self.kubectl("get", "deploy,statefulset", "-o=json"))["items"]
            for one in workloads:
                assert one["status"]["observedGeneration"] == one["metadata"]["generation"]
                for count in ("replicas", "readyReplicas", "updatedReplicas"):
                    assert one["status"].get(count, 0) == one["spec"]["replicas"], one["status"]
            return not any("deletionTimestamp" in pod["metadata"] for pod in self.pods())

        eventually(is_settled, 120)

    def pods(self, app=None):
        chosen = [f"--selector=app={app}"] if app else []
        return json.loads(self.kubectl("get", "pods", "-o=json", *chosen))["items"]

    def address_of(self, service):
        spec = json.loads(self.kubectl("get", "service", service, "-o=json"))["spec"]
        return f"{spec['clusterIP']}:{spec['ports'][0]['port']}"

    def environment(self, **more):
        return {"MESHSLEUTH_IMAGE": self.image, "MESHSLEUTH_TOKEN": "", **more}

    def cli(self, *arguments, expect=0, last=(), **variables):
        command = [*arguments, f"--namespace={self.name}", *last]
        done = run_cli(*command, env=self.environment(**variables), cwd=self.folder, timeout=300)
        assert done.returncode == expect, done.stdout + done.stderr
        return done

    @cached_property
    def client(self):
        return Location(namespace=self.name).connect()

    def get(self, path, **query):
        return self.client.get(f"/api/v1/{path}", **query)

    def now(self):
        """The nodes share our clock."""
        return datetime.now(UTC).isoformat()

    def services(self, **query):
        return {one["name"]: one for one in self.get("services", **query)["items"]}

    def wait_for_sidecars(self):
        def is_covered():
            listed = {c["name"]: c for s in self.services().values() for c in s["containers"]}
            found = [listed[pod["metadata"]["name"]] for pod in self.pods()]
            return all(
                one["skipped"] or (one["sidecar"] == "live" and one["ports"]) for one in found
            )

        eventually(is_covered)

    def top_suspect(self, start, service, check=lambda _: True, **query):
        def found():
            first = self.get("ranking", start=start, **query)["ranking"][0]
            assert (first["service"], bool(check(first))) == (service, True), first
            return first

        return eventually(found, 40)

    def leftovers(self):
        """Name our objects, and our tables in any pod's network."""
        kinds = "namespace,role,rolebinding,clusterrole,clusterrolebinding,persistentvolume"
        found = kubectl("get", kinds, "-A", "-o=name", f"-l=meshsleuth.namespace={self.name}")
        named = self.kubectl("get", "all,role,rolebinding,secret,configmap,sa", "-o=name")
        return [
            *found.split(),
            *(one for one in named.split() if "meshsleuth" in one),
            *self.tables(),
        ]

    def tables(self):
        addresses = {pod["status"].get("podIP") for pod in self.pods()}
        script = """for net in /run/netns/*; do
            echo $(nsenter --net=$net ip -o -4 addr show eth0 | grep -o '10[0-9.]*' | head -1) \
                $(nsenter --net=$net nft list tables); done"""
        lines = (line for node in NODES for line in on_node(node, "sh", "-c", script).splitlines())
        return [line for line in lines if "meshsleuth" in line and line.split()[0] in addresses]


def evidence_of(entry):
    return " | ".join([entry["why"], *(fact["text"] for fact in entry["evidence"])])
