import os
import sys

import pytest

from meshsleuth.contracts.metrics.latencies import bucket_of
from meshsleuth.contracts.records import Sample
from meshsleuth.diagnoser.storage.metric_series import series_of
from tests.contracts.test_naming import words
from tests.support.harness import eventually, fetch
from tests.support.servers import App, planned

HUNGRY = """
import os, threading, time
ballast = bytearray(b"x") * 60_000_000
files = [open(os.devnull) for _ in range(40)]
for _ in range(5):
    threading.Thread(target=time.sleep, args=(99,), daemon=True).start()
give_up = time.time() + 60
while time.time() < give_up:
    pass
"""


def sample(at_s, source, calls=0, failed=0, latency_ms=1, **resources):
    return Sample("web", source, at_s, 1, calls, failed, {bucket_of(latency_ms): calls}, resources)


@pytest.mark.parametrize(
    ("metric", "step_s", "expected"),
    [
        ("requests_per_s", 1, [100, None, 0]),
        ("error_share", 1, [0.05, None, None]),
        ("latency_p50_ms", 1, [10, None, None]),
        ("latency_p95_ms", 1, [200, None, None]),
        ("threads", 1, [7, None, 3]),
        ("threads", 10, [5]),
        ("disk_bytes", 1, [None, None, None]),
    ],
)
def test_replicas_add_up_and_unknown_is_never_zero(metric, step_s, expected):
    samples = [
        sample(10.5, "a", 90, 0, 10, threads=3),
        sample(10.5, "b", 10, 5, 200, threads=4),
        sample(12.5, "a", threads=3),
    ]
    values = [point.value for point in series_of(samples, metric, step_s)]
    assert values == [value and pytest.approx(value, rel=0.012) for value in expected]


def values(mesh, metric):
    points = mesh.get(f"series?service=web&metric={metric}")["items"]
    return [point["value"] for point in points if point["value"] is not None]


def test_a_process_tree_and_its_traffic_are_sampled(mesh):
    hungry = mesh.spawn("hungry", [sys.executable, "-c", HUNGRY])
    with App() as app:
        door, _ = mesh.add_sidecar("web", app.port, None, f"--pid={hungry.pid}")
        mesh.wait_until_ready()
        eventually(lambda: values(mesh, "threads")[-2:] == [6, 6])
        for status in [200] * 8 + [500] * 2:
            fetch(door, headers=planned(status=status))
        fetch(door, "/healthz")

        eventually(lambda: sum(values(mesh, "requests_per_s")) == pytest.approx(10, rel=0.2))
        assert max(values(mesh, "error_share")) >= 0.2
        assert 60e6 < values(mesh, "rss_bytes")[-1] < 90e6
        assert 43 <= values(mesh, "open_files")[-1] < 50
        eventually(lambda: 0.1 < max(values(mesh, "cpu_cores"), default=0) < 1.2)
        if os.uname().sysname == "Linux":
            assert 60e6 < values(mesh, "memory_bytes")[-1] < 90e6
    assert "Known: web" in mesh.api("/api/v1/series?service=wbe&metric=threads").json["detail"]
    assert "'cpu_cores'" in mesh.api("/api/v1/series?service=web&metric=cpu").json["detail"]


def test_calls_from_before_a_collapse_are_counted_under_the_new_name(fresh_chain):
    for name in words(60):
        call = {"to": "quotes", "path": f"/users/{name}", "status": 500}
        fetch(fresh_chain.door, headers=planned(calls=[call]))

    (suspect,) = fresh_chain.mesh.totals_reach(failed=60)["ranking"]

    assert (suspect["operation"], suspect["failed"]) == ("GET /users/{id}", 60)
