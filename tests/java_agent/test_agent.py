"""The agent by itself, on each JDK."""

import csv
import hashlib
import os
import subprocess
import zipfile
from pathlib import Path

import psutil
import pytest

from tests.java_agent.jvms import AGENT, RELEASES, ROOT, program, start_shop
from tests.support.harness import eventually, fetch

pytestmark = pytest.mark.slow

ORDERS = "Shop.sumOrders():java.sql.SQLException"


def test_the_jar_is_built_from_the_sources():
    sources = sorted((ROOT / "java-agent/src").rglob("*.java"), key=os.fsencode)
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()

    assert zipfile.ZipFile(AGENT).read("SOURCES").decode().strip() == digest, "run java-agent/build"


@pytest.mark.parametrize("release", RELEASES)
def test_options_inject_a_set_number_of_times_and_export_the_points(processes, release):
    path = processes.folder / "points.csv"
    options = {"FILTER": "Shop", "EFILTER": "java/sql", "DEFAULTMODE": "on", "COUNTDOWN": "2"}
    options |= {"CSVPATH": str(path), "INJECTPOSITION": "1", "RATE": "often"}
    port, _ = start_shop(processes, release, env=options)

    assert [fetch(port, "/orders").status for _ in range(4)] == [500, 500, 200, 200]
    processes.stop(f"jvm{release}")
    assert list(csv.reader(path.open()))[1:] == [[ORDERS, "4", "2", ""]]
    assert "RATE is ignored" in processes.log(f"jvm{release}")


def test_the_agent_opens_no_socket(processes):
    port, pid = start_shop(processes, 17)
    eventually(lambda: fetch(port, "/orders").status == 200)

    listening = [c for c in psutil.Process(pid).net_connections("all") if c.status == "LISTEN"]
    assert [connection.laddr.port for connection in listening] == [port]


@pytest.mark.parametrize("release", [8, 25])
def test_passing_on_a_class_of_the_jdk_loads_no_other(tmp_path, release):
    """If it did, two threads that load classes could each wait for the other's, for ever."""
    source = Path(__file__).parent / "FirstTransform.java"
    subprocess.run([program(8, "javac"), "-d", tmp_path, source], check=True)
    options = ["-verbose:class", f"-Xbootclasspath/a:{AGENT}", "-cp", tmp_path]

    said = subprocess.check_output([program(release, "java"), *options, "FirstTransform"])

    assert b"\ntransforming\ntransformed\n" in said


def test_the_agent_leaves_the_security_providers_for_the_application_to_set_up():
    command = [program(21, "java"), "-verbose:class", f"-javaagent:{AGENT}", "-version"]

    said = subprocess.run(command, capture_output=True, text=True, check=True)

    assert "meshsleuth:" not in said.stderr
    assert "java.meshsleuth.Channel " in said.stdout
    assert "java.security.SecureRandom " not in said.stdout
