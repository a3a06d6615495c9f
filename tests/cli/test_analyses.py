"""Recording and impact on live traffic."""

import json
import os
import sys

import pytest

from tests.support.harness import eventually
from tests.support.servers import App

pytestmark = pytest.mark.slow

LOAD = """
import sys, time, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
end = time.time() + float(sys.argv[2])
while time.time() < end:
    opener.open(f"http://127.0.0.1:{sys.argv[1]}/").read()
    time.sleep(0.02)
"""


def test_an_interrupted_recording_keeps_its_runs_and_a_delay_shows_as_an_impact(mesh):
    with App() as app:
        door, _ = mesh.add_sidecar("web", app.port, None, f"--pid={os.getpid()}")
        mesh.wait_until_ready()
        mesh.spawn("load", [sys.executable, "-c", LOAD, door, 90])
        once = "--command=mkdir ran && sleep 4"

        done = mesh.cli("record", "--build=v1", "--runs=2", once, "-o", "v1.json", cwd=mesh.folder)

        assert (done.returncode, mesh.get("runs")["items"]) == (2, [{"build": "v1", "runs": 1}])
        exported = json.loads((mesh.folder / "v1.json").read_text())
        assert exported == mesh.get("runs/v1")
        trace = exported["runs"][0]["services"]["web"]
        assert trace["requests"][-1] > 20
        assert len(trace["rss_bytes"]) == len(trace["requests"]) >= 2

        flags = ["--delay=200ms", "--baseline=13s", "--for=6s", "--json"]
        blast = json.loads(mesh.cli("inject", "delay", "web", *flags).stdout)

        row = next(row for row in blast["items"] if row["metric"] == "latency_p50_ms")
        assert row["verdict"] == "impact"
        assert row["absolute_effect"] > 150
        assert row["request_rate_change"] < -0.5
        assert "Latency (ms)" in mesh.cli("impact", "--fault", blast["fault"]).stdout
        one = ["--service=web", "--metric=latency_p50_ms", "--at", blast["start"], "--after=6s"]
        eventually(lambda: mesh.cli("impact", *one).stdout.startswith("impact: web"))
