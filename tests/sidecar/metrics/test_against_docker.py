"""The reader's figures for a real container, beside those of Docker and of `du`."""

import json

import pytest

from meshsleuth.platforms.engine.client import docker_engine
from meshsleuth.sidecar.metrics.container_reader import ContainerReader
from tests.sidecar.metrics.sandboxes import level_reaches, read
from tests.support.harness import eventually
from tests.support.stacks import BASE_IMAGE, docker, require_images

pytestmark = pytest.mark.docker
SERVICE = """
import os, signal, threading, time
held = [b"x" * 60_000_000, *(open(os.devnull) for _ in range(40))]
for _ in range(4):
    threading.Thread(target=signal.pause).start()
for path, size in (("/tmp/cache", 20_000_000), ("/data/table", 3_000_000)):
    with open(path, "wb") as file:
        file.write(bytes(size))
while time.process_time() < 0.5:
    pass
print("ready", flush=True)
"""


@pytest.fixture(scope="module")
def container():
    require_images()
    flags = ("--network=none", "--user=1000", "--init", "--mount=type=volume,target=/data")
    command = ("python3", "-B", "-c", SERVICE)
    made = docker("create", *flags, BASE_IMAGE, *command)
    try:
        docker("run", "--rm", "--network=none", f"--volumes-from={made}", BASE_IMAGE,
               "sh", "-c", "touch /data/table; chown -R 1000 /data; chmod 700 /data")  # fmt: skip
        docker("start", made)
        eventually(lambda: docker("logs", made) == "ready")
        yield made
    finally:
        docker("rm", "-f", "-v", made)


@pytest.fixture
def reader(container):
    info = json.loads(docker("inspect", container))[0]
    layer = (info["GraphDriver"]["Data"] or {}).get("UpperDir")
    return ContainerReader(container, info["State"]["Pid"], ["/data"], layer)


def test_cpu_memory_and_threads_are_those_of_docker_stats(container, reader):
    with docker_engine() as api:
        stats = api.stats(container, stream=False, one_shot=True)
    measured = eventually(lambda: (found := read(reader)).levels and found)

    memory = stats["memory_stats"]
    idle = memory["stats"].get("total_inactive_file", memory["stats"]["inactive_file"])
    cpu_s = stats["cpu_stats"]["cpu_usage"]["total_usage"] / 1e9
    assert measured.levels["memory_bytes"] == pytest.approx(memory["usage"] - idle, rel=0.02)
    assert measured.cpu_s["cgroup"] == pytest.approx(cpu_s, abs=0.01)
    assert measured.levels["threads"] == stats["pids_stats"]["current"] == 6
    assert measured.levels["open_files"] == 3 + 3 + 40
    assert 60e6 < measured.levels["rss_bytes"] < 100e6


def test_disk_is_the_size_that_docker_gives_the_layer_and_du_the_volume(container, reader):
    layer = int(docker("inspect", "--size", "--format={{.SizeRw}}", container))
    volume = int(docker("exec", container, "du", "--bytes", "/data/table").split()[0])

    assert layer >= 20_000_000
    level_reaches(reader, "disk_bytes", pytest.approx(layer + volume, abs=50_000))


def test_a_process_of_docker_exec_counts(container, reader):
    level_reaches(reader, "threads", 6)

    docker("exec", "-d", container, "sh", "-c", "echo $$ > /dev/shm/pid; exec sleep 600")
    level_reaches(reader, "threads", 7)

    docker("exec", container, "sh", "-c", "kill $(cat /dev/shm/pid)")
    level_reaches(reader, "threads", 6)


def test_a_cpu_limit_that_is_set_later_is_read(container, reader):
    assert eventually(lambda: read(reader).cpu_limit).cores is None

    docker("update", "--cpus=0.2", container)
    docker("exec", container, "python3", "-c", "import time\nwhile time.process_time() < 0.1: pass")

    limit = eventually(lambda: read(reader).cpu_limit)
    assert limit.cores == 0.2
    assert 0 < limit.throttled_periods <= limit.periods
