import json
import secrets
import subprocess

import pytest

from tests.campaigns.plan_files import first_run, marker_fault, run_plan, write_plan
from tests.support.harness import MESHSLEUTH, eventually, run_cli
from tests.support.outside_servers import start_jaeger, start_sshd
from tests.support.stacks import SERVERS_IMAGE, docker, require_images, started_at

pytestmark = pytest.mark.docker

KINDS = {"kill": {}, "stop": {}, "pause": {}, "restart": {}, "partition": {}}
KINDS |= {"cpu": {"cpus": 0.1}, "memory": {"megabytes": 50}}
# Pumba's command line: it runs until SIGTERM, and then cleans up.
PUMBA = """#!/bin/sh
[ "$1" = --version ] && exit
echo "$@" > "$0.arguments"
trap 'touch "$0.cleaned"; exit 0' TERM
while :; do sleep .05; done
"""
TRACER = """
import json, os, secrets, time, urllib.request
endpoint = {"serviceName": "load"}
now_us = int(time.time() * 1e6)
spans = [
    {"traceId": secrets.token_hex(16), "id": secrets.token_hex(8), "name": "buy", "kind": "SERVER",
     "timestamp": now_us - 2000 * n, "duration": 900, "localEndpoint": endpoint}
    for n in range(40)
]
headers = {"Content-Type": "application/json"}
request = urllib.request.Request(os.environ["TO"], json.dumps(spans).encode(), headers)
urllib.request.urlopen(request)
"""


class Project:
    """Idle containers with compose's labels."""

    def __init__(self):
        self.name = f"test{secrets.token_hex(4)}"
        self.stacks = {"stacks": {"it": {"project": self.name}}}

    def add(self, service, number=1):
        name, labels = f"{self.name}-{service}-{number}", {"project": self.name, "service": service}
        flags = [f"--label=com.docker.compose.{key}={value}" for key, value in labels.items()]
        flags += [f"--network={self.name}", f"--network-alias={service}", "--stop-signal=KILL"]
        script = "while echo alive; do sleep .2; done"
        docker("run", "-d", f"--name={name}", *flags, SERVERS_IMAGE, "sh", "-c", script)
        return name


@pytest.fixture
def project():
    require_images()
    made = Project()
    docker("network", "create", "--internal", made.name)
    yield made
    docker("rm", "-f", *docker("ps", "-aq", f"--filter=name={made.name}").split(), check=False)
    docker("network", "rm", made.name)


def state_of(name):
    (found,) = json.loads(docker("inspect", name))
    networks = found["NetworkSettings"]["Networks"].values()
    return {
        "status": found["State"]["Status"],
        "limited": found["HostConfig"]["CpuQuota"] > 0,
        "aliases": [name.split("-")[1] in network["Aliases"] for network in networks],
        "hog": found["State"]["Running"] and "tail" in docker("top", name),
    }


def test_every_docker_fault_bites_and_is_recovered_after_a_kill(project, tmp_path):
    names = {kind: project.add(kind) for kind in KINDS}
    usual = state_of(names["kill"])
    started = started_at(names["restart"])
    faults = [{"kind": kind, "service": kind, **keys} for kind, keys in KINDS.items()]
    workload = {"command": "test ! -e broken || { touch under-way; sleep 300; }"}
    plan = write_plan(tmp_path, *faults, marker_fault(), workload=workload, **project.stacks)
    runner = subprocess.Popen([*MESHSLEUTH, "campaign", "run", plan])
    eventually((tmp_path / "under-way").exists, 90)

    assert {kind: state_of(name) for kind, name in names.items()} == {
        "kill": usual | {"status": "exited"},
        "stop": usual | {"status": "exited"},
        "pause": usual | {"status": "paused"},
        "restart": usual,
        "partition": usual | {"aliases": []},
        "cpu": usual | {"limited": True},
        "memory": usual | {"hog": True},
    }
    assert started_at(names["restart"]) != started
    runner.kill()
    runner.wait()
    done = run_cli("campaign", "recover")
    assert done.returncode == 0, done.stdout
    eventually(lambda: all(state_of(name) == usual for name in names.values()))


def test_a_vanished_target_is_named_and_the_others_are_restored(project, tmp_path):
    gone, kept = project.add("api", 1), project.add("api", 2)
    project.add("chatty")
    workload = {"command": f"sleep .5; test ! -e broken || docker rm -f {gone}"}
    keys = {"workload": workload, "collect": {"type": "logs", "services": ["chatty"]}}
    faults = ({"kind": "pause", "service": "api"}, marker_fault())
    run = first_run(run_plan(write_plan(tmp_path, *faults, **keys, **project.stacks), expect=0))
    assert run["faults"][0]["vanished"] == [gone]
    assert state_of(kept)["status"] == "running"
    assert run["collected"][0]["items"] > 0

    plan = write_plan(tmp_path, {"kind": "kill", "service": "ap"}, **project.stacks)
    assert "No container of the service ap" in run_cli("campaign", "run", plan).stderr


def test_pumba_over_ssh_gets_exact_names_and_a_chance_to_clean_up(project, processes, tmp_path):
    name, pumba = project.add("api"), tmp_path / "pumba"
    pumba.write_text(PUMBA)
    pumba.chmod(0o700)
    connector = {"type": "docker-ssh", **start_sshd(processes, "east")}
    plan = write_plan(
        tmp_path,
        {"kind": "loss", "service": "api", "percent": 30},
        injectors={"far": {"type": "pumba", "program": str(pumba)}},
        stacks={"it": {"project": project.name, "connector": connector}},
    )
    run_plan(plan, expect=0)
    words = (tmp_path / "pumba.arguments").read_text().split()
    assert (words[0], words[-3:]) == ("netem", ["loss", "--percent=30", name])
    eventually((tmp_path / "pumba.cleaned").exists)


def test_two_ssh_workers_run_an_image_and_jaeger_gives_every_trace(processes, tmp_path):
    require_images()
    jaeger = start_jaeger(processes)
    workers = {name: start_sshd(processes, name) for name in ("east", "west")}
    workload = {"image": SERVERS_IMAGE, "command": ["python", "-c", TRACER], "replicas": 2}
    workload |= {
        "workers": list(workers),
        "env": {"TO": f"http://127.0.0.1:{jaeger.zipkin}/api/v2/spans"},
    }
    server = {
        "type": "jaeger",
        "url": f"http://127.0.0.1:{jaeger.query}",
        "wait": "1s",
        "page": 100,
    }
    collect = [server, server | {"api": "v3"}]
    plan = write_plan(tmp_path, marker_fault(), workload=workload, workers=workers, collect=collect)

    run = first_run(run_plan(plan, expect=0))

    assert [(one["items"], one["error"]) for one in run["collected"]] == [
        (2 * 2 * 2 * 40, None)
    ] * 2
    assert all("Accepted publickey" in processes.log(name) for name in workers)
    assert docker("ps", "-aq", "--filter=label=meshsleuth.workload") == ""
    for collected in run["collected"]:
        golden, faulted = collected["files"]
        done = run_cli("diagnose", faulted, "--baseline", golden, "--json")
        assert json.loads(done.stdout)["transactions"]["passed"] == 160, done.stderr
