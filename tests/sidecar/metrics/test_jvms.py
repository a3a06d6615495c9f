"""A real JVM in a root of its own. The reader and the meter meet only through their messages."""

import asyncio
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest

from meshsleuth.contracts.faults.exception import JavaException
from meshsleuth.contracts.faults.rules import Rule
from meshsleuth.contracts.metrics.measurements import Measurements
from meshsleuth.sidecar.faults.active_rules import ActiveRule
from meshsleuth.sidecar.java.channel_files import ChannelFiles
from meshsleuth.sidecar.java.jvms import Jvms
from meshsleuth.sidecar.metrics.meter import Meter
from tests.java_agent.jvms import AGENT, H2, compile_shop, program
from tests.sidecar.metrics.sandboxes import Sandbox, open_descriptors, read
from tests.support.harness import eventually, fetch, free_port, listens, missing

ORDERS = "Shop.sumOrders():java.sql.SQLException"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("jvm"), free_port()
    compile_shop(21, folder)
    java = f"/host{program(21, 'java').resolve()} -javaagent:/host{AGENT}"
    # As if an earlier agent had opened a hundred jars.
    crowded = 'for i in {3..100}; do eval "exec $i<&0"; done; exec "$@"'
    with Sandbox(folder / "sandbox") as sandbox:
        pid = sandbox.start(f"bash -c '{crowded}' - {java} -cp /host{folder}:{H2} Shop {port}")
        eventually(lambda: listens(port))
        assert fetch(port, "/orders").status == 200
        yield SimpleNamespace(sandbox=sandbox, pid=pid, port=port)


class Sidecar:
    """What a sidecar does with measurements. Its `reader` can be replaced, or be None."""

    def __init__(self, reader, *rules):
        self.reader = reader
        self.faults = SimpleNamespace(matched=Counter(), active=dict(enumerate(rules)))
        self.jvms = Jvms("shop", self.faults)
        self._meter = Meter(self._measure, self.jvms)

    async def _measure(self):
        if not self.reader:
            return None
        measured, descriptors = self.reader.read()
        return msgspec.msgpack.decode(
            msgspec.msgpack.encode(measured), type=Measurements
        ), descriptors

    def sample(self):
        return asyncio.run(self._meter.read())

    def sample_with(self, metric):
        return eventually(lambda: metric in (metrics := self.sample()) and metrics)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.jvms.take_measurements(Measurements(0), [])


def throwing(rule_id):
    rule = Rule(rule_id, JavaException(), "shop", 0, point=ORDERS)
    return ActiveRule(rule, time.monotonic() + 60)


@contextmanager
def counter_file_replaced(shop, command):
    path = f"/tmp/hsperfdata_root/{shop.pid}"
    shop.sandbox.run(f"mv {path} /tmp/kept; {command} {path}")
    try:
        yield
    finally:
        shop.sandbox.run(f"rm {path}; mv /tmp/kept {path}")


def test_the_counters_and_the_agent_give_metrics_and_no_descriptor_is_lost(shop):
    before = open_descriptors()
    with Sidecar(shop.sandbox.reader()) as sidecar:
        first = sidecar.sample_with("jvm_threads")
        later = sidecar.sample_with("jvm_db_calls_per_s")

        assert not {"cpu_cores", "jvm_heap_after_gc_bytes"} & set(first)
        assert 500 < first["jvm_loaded_classes"] <= later["jvm_loaded_classes"] < 10_000
        assert {"cpu_cores", "jvm_cpu_cores", "jvm_heap_after_gc_bytes"} <= set(later)
    eventually(lambda: open_descriptors() == before)


def test_a_fault_outlasts_its_reader_and_each_hit_counts_once(shop):
    with Sidecar(shop.sandbox.reader(), throwing("first")) as sidecar:
        sidecar.sample_with("jvm_heap_after_gc_bytes")
        assert fetch(shop.port, "/orders").status == 500

        sidecar.reader = None
        assert sidecar.sample() == {}
        assert fetch(shop.port, "/orders").status == 500

        sidecar.reader = shop.sandbox.reader()
        assert not {"cpu_cores", "jvm_cpu_cores"} & set(sidecar.sample_with("jvm_threads"))
        eventually(lambda: sidecar.sample() and sidecar.faults.matched == {"first": 2})

        sidecar.reader = None
        sidecar.faults.active.clear()
        eventually(lambda: sidecar.sample() == {} and fetch(shop.port, "/orders").status == 200)


def test_a_new_sidecar_reports_only_the_hits_since_the_last_one(shop):
    for hits in (3, 1):
        with Sidecar(shop.sandbox.reader(), throwing("second")) as sidecar:
            sidecar.sample_with("jvm_heap_after_gc_bytes")
            assert [fetch(shop.port, "/orders").status for _ in range(hits)] == [500] * hits

            eventually(lambda: sidecar.sample() and sidecar.faults.matched)

            assert sidecar.faults.matched == {"second": hits}


@pytest.mark.parametrize("command", ["mkfifo", "ln -s /dev/zero", "echo garbage >"])
def test_a_bad_counter_file_costs_only_its_own_figures(shop, command):
    reader = shop.sandbox.reader()
    assert eventually(lambda: read(reader).jvms)[0].levels

    with counter_file_replaced(shop, command):
        measured = eventually(lambda: (found := read(reader)).levels and found)

    [jvm] = measured.jvms
    assert (jvm.levels, list(jvm.totals), jvm.channel) == ({}, ["cpu_s"], 0)


def test_the_sidecar_keeps_its_agent_through_a_stalled_read(shop):
    before = open_descriptors()
    with Sidecar(shop.sandbox.reader()) as sidecar:
        sidecar.sample_with("jvm_heap_after_gc_bytes")

        with shop.sandbox.stalled("/tmp"):
            assert "threads" not in sidecar.sample()
            assert len(sidecar.jvms.with_agents) == 1

        sidecar.sample_with("threads")
    eventually(lambda: open_descriptors() == before)


HOLDER = """
import os, sys
for role in ("requests", "replies"):
    path = f"meshsleuth-{role}-1"
    %s
print(flush=True)
sys.stdin.read()
"""
OPEN = "os.open(path, os.O_RDWR | os.O_CREAT)"


@pytest.mark.parametrize(
    ("making", "count"),
    [
        pytest.param(f"{OPEN}; os.remove(path)", 2, id="as-the-agent-does"),
        pytest.param(f"os.mkfifo(path); {OPEN}; os.remove(path)", 0, id="fifo"),
        pytest.param(f"path += ' (deleted)'; {OPEN}", 0, id="only-named-deleted"),
        pytest.param(f"{OPEN}; os.link(path, role); os.remove(path)", 0, id="linked-elsewhere"),
        pytest.param(f"os.fchown({OPEN}, 1, 1); os.remove(path)", 0, id="another-users"),
    ],
)
def test_only_deleted_plain_files_of_the_process_pass_for_an_agents(tmp_path, making, count):
    if os.geteuid():
        missing("needs root, to give a file to another user")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER % making], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()

        descriptors = ChannelFiles(holder.pid).open()

    for descriptor in descriptors:
        os.close(descriptor)
    assert len(descriptors) == count
