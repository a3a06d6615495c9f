"""Real processes, under cgroup v2 and a root whose writable layer no engine names."""

import os
import threading

import pytest

from meshsleuth.sidecar.metrics.container_reader import ContainerReader
from tests.sidecar.metrics.sandboxes import Sandbox, level_reaches, open_descriptors, read
from tests.support.harness import eventually

BURN = "i=0; while [ $i -lt 200000 ]; do i=$((i + 1)); done"


@pytest.mark.parametrize("has_cgroup", [True, False], ids=["cgroup-v2", "no-cgroup"])
def test_only_its_own_processes_count_as_they_come_and_go(tmp_path, has_cgroup):
    with (
        Sandbox(tmp_path / "one", has_cgroup=has_cgroup) as sandbox,
        Sandbox(tmp_path / "other", has_cgroup=has_cgroup),
    ):
        reader = sandbox.reader()
        level_reaches(reader, "threads", 1)
        alone = read(reader).levels

        child = sandbox.start("sleep 600 7</dev/null")
        level_reaches(reader, "threads", 2)
        level_reaches(reader, "open_files", alone["open_files"] + 4)
        assert read(reader).levels["rss_bytes"] > alone["rss_bytes"] > alone["memory_bytes"] > 0

        sandbox.run(f"kill {child}; wait")
        level_reaches(reader, "threads", 1)


def test_the_cpu_time_of_ended_children_counts_in_both_sources(sandbox):
    reader = sandbox.reader()
    before = eventually(lambda: read(reader).cpu_s)

    sandbox.run(f"({BURN})")

    after = eventually(lambda: read(reader).cpu_s)
    used = {source: after[source] - before[source] for source in after}
    assert list(used) == ["cgroup", "processes"]
    assert used["cgroup"] > 0.05
    assert used["processes"] == pytest.approx(used["cgroup"], abs=0.05)


def test_a_process_in_a_nested_cgroup_counts(sandbox):
    nested = sandbox.cgroup / "worker"
    nested.mkdir()
    child = sandbox.start("sleep 600")
    try:
        (nested / "cgroup.procs").write_text(str(child))
        level_reaches(sandbox.reader(), "threads", 2)
    finally:
        sandbox.run(f"kill {child}; wait")
        nested.rmdir()


def test_a_process_may_have_any_name(sandbox):
    sandbox.run(r"printf 'a) 1 (\n\377) ' > /proc/$$/comm")

    level_reaches(sandbox.reader(), "threads", 1)


def test_the_writable_layer_is_found_in_the_mount_table(sandbox):
    reader = sandbox.reader()
    level_reaches(reader, "disk_bytes", 0)

    sandbox.run("head -c 5000 /dev/zero > /tmp/leak")

    level_reaches(reader, "disk_bytes", 5000)


def test_each_file_of_a_volume_counts_once_and_no_other_file_does(sandbox, tmp_path):
    (tmp_path / "large").write_bytes(bytes(10**6))
    sandbox.run(f"""
        mkdir /data; mount -t tmpfs volume /data; cd /data; mkdir -p a/b inner bound
        mount -t tmpfs volume inner; mount --bind /host{tmp_path} bound
        head -c 7000 /dev/zero > a/b/table; ln a/b/table snapshot
        head -c 300 /dev/zero > inner/log; mkfifo pipe; ln -s / up""")

    # The link counts as its one byte.
    level_reaches(sandbox.reader("/data", "/data/inner", "/gone"), "disk_bytes", 7301)


def test_a_volume_that_became_a_link_does_not_lead_to_our_files(sandbox, tmp_path):
    (tmp_path / "large").write_bytes(bytes(10**6))
    sandbox.run(f"ln -s {tmp_path} /data")

    level_reaches(sandbox.reader("/data"), "disk_bytes", len(str(tmp_path)))


def test_processes_and_files_that_vanish_during_a_read_are_passed_over(sandbox):
    reader, before = sandbox.reader(), open_descriptors()
    sandbox.start("for i in $(seq 5000); do mkdir -p /tmp/a/b; rm -r /tmp/a; done")
    eventually(lambda: read(reader).levels)

    readings = [read(reader).levels for _ in range(500)]

    assert all(levels["threads"] >= 1 for levels in readings if levels)
    assert sum(map(bool, readings)) > 400
    eventually(lambda: open_descriptors() == before)


@pytest.mark.parametrize("was_read", [True, False])
def test_a_container_that_ended_has_no_figures(sandbox, was_read):
    reader = sandbox.reader()
    if was_read:
        level_reaches(reader, "threads", 1)

    sandbox.end()

    measured = read(reader)
    assert (measured.levels, measured.cpu_s, measured.jvms) == ({}, {}, [])


def test_a_container_that_ended_and_is_not_yet_reaped_has_no_figures(sandbox):
    reader = sandbox.reader()
    level_reaches(reader, "threads", 1)

    os.kill(sandbox.pid, 9)
    os.waitid(os.P_PID, sandbox.pid, os.WEXITED | os.WNOWAIT)

    assert read(reader).levels == {}


def test_a_container_is_not_measured_before_its_own_program_runs(sandbox):
    sandbox.run("mkfifo /tmp/go")
    runtime = sandbox.start("(read _ < /tmp/go; exec sleep 600)")
    level_reaches(sandbox.reader(), "threads", 2)
    reader = ContainerReader(sandbox.id, runtime, [], None)
    assert read(reader).levels == {}

    sandbox.run("echo > /tmp/go")

    level_reaches(reader, "threads", 2)


def test_a_process_that_took_over_an_ended_containers_id_is_not_measured(processes):
    stranger = processes.spawn("stranger", ["sleep", "600"])

    assert read(ContainerReader("0" * 64, stranger.pid, [], None)).levels == {}


def test_a_stalled_file_system_holds_up_no_read_and_piles_up_no_threads(sandbox, tmp_path):
    reader = sandbox.reader()
    level_reaches(reader, "threads", 1)
    threads = threading.active_count()

    with sandbox.stalled("/sys"), Sandbox(tmp_path / "other") as other:
        assert [read(reader).levels for _ in range(100)] == [{}] * 100
        assert threading.active_count() <= threads + 2
        level_reaches(other.reader(), "threads", 1)

    level_reaches(reader, "threads", 1)


def test_a_stalled_volume_holds_up_no_other_figure(sandbox):
    sandbox.run("mkdir /data")
    threads = threading.active_count()

    with sandbox.stalled("/data"):
        reader = sandbox.reader("/data")
        level_reaches(reader, "threads", 1)
        readings = [read(reader).levels for _ in range(100)]

        assert not any("disk_bytes" in levels for levels in readings)
        assert threading.active_count() <= threads + 2

    level_reaches(reader, "disk_bytes", 0)
