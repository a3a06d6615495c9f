"""Layouts that one machine cannot all have: a controller is in version 1 or in 2, never both."""

import os

import pytest

from meshsleuth.contracts.metrics.measurements import CpuLimit
from meshsleuth.sidecar.procfs.cgroups import Cgroup
from meshsleuth.sidecar.procfs.proc_files import parse_mounts

ID = "c0ffee00" * 8
V1_FILES = {
    "cpuacct.usage": "2500000000\n",
    "memory.usage_in_bytes": "9000\n",
    "memory.stat": "cache 5000\ninactive_file 1\ntotal_inactive_file 4000\n",
}
V2_CPU = {"cpu.stat": "usage_usec 2500000\nuser_usec 2000000\n"}
V2_FILES = V2_CPU | {
    "memory.current": "9000\n",
    "memory.stat": "anon 3000\ninactive_anon 7\ninactive_file 4000\nactive_file 1000\n",
}
V1, V2 = "cgroup cgroup rw,cpu,cpuacct,memory", "cgroup2 cgroup rw,nsdelegate"
PERIODS = {"cpu.stat": "nr_periods 40\nnr_throttled 30\n", "cpu.cfs_period_us": "100000\n"}


def cgroup_with(folder, root, source, files):
    for name, text in files.items():
        (folder / name).write_text(text)
    mounts = parse_mounts(f"31 30 0:27 {root} {folder} ro,nosuid shared:9 - {source}\n".encode())
    return Cgroup(ID, os.getpid(), mounts)


@pytest.mark.parametrize(
    ("source", "files", "expected"),
    [
        (V1, {"cpu.cfs_quota_us": "1000\n"}, CpuLimit(0.01, 40, 30)),
        (V1, {"cpu.cfs_quota_us": "-1\n"}, CpuLimit(None)),
        (V2, {"cpu.max": "150000 100000\n"}, CpuLimit(1.5, 40, 30)),
        (V2, {"cpu.max": "max 100000\n"}, CpuLimit(None)),
        (V2, {"cpu.max": "1 0\n"}, None),
        (V2, {}, None),
    ],
)
def test_cpu_limit(tmp_path, source, files, expected):
    assert cgroup_with(tmp_path, f"/{ID}", source, PERIODS | files).cpu_limit() == expected


@pytest.mark.parametrize(
    ("root", "source", "files", "expected"),
    [
        pytest.param(f"/docker/{ID}", V1, V1_FILES, (2.5, 5000), id="v1"),
        pytest.param(f"/../docker-{ID}.scope", V2, V2_FILES, (2.5, 5000), id="v2"),
        pytest.param(f"/../{ID}", V2, V2_CPU, (2.5, None), id="v2-with-no-controllers"),
        pytest.param("/../..", V2, V2_FILES, (None, None), id="the-whole-hosts"),
        pytest.param(f"/{ID}", V1, dict.fromkeys(V1_FILES, "?"), (None, None), id="garbled"),
    ],
)
def test_cpu_and_memory_are_the_containers_or_unknown(tmp_path, root, source, files, expected):
    cgroup = cgroup_with(tmp_path, root, source, files)

    assert (cgroup.cpu_s(), cgroup.memory_bytes()) == expected
