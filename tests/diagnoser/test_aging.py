import json

import numpy as np
import pytest

from meshsleuth.contracts.runs import RunFile
from meshsleuth.diagnoser.aging.comparison import compare
from tests.harness import run_cli

REQUESTS = np.linspace(0, 4000, 21)


def build(label, runs=5, requests=REQUESTS, workload="w", **extra):
    rng = np.random.default_rng(list(label.encode()))

    def run():
        rss = (
            50e6 + 2e6 * (1 - np.exp(-REQUESTS / 300)) + rng.normal(0, 3e4, 21) + rng.normal(0, 1e5)
        )
        trace = {"rss_bytes": rss, "threads": np.full(21, 4.0)}
        trace = {name: (values + extra.get(name, 0)).tolist() for name, values in trace.items()}
        trace |= {
            "seconds": list(range(21)),
            "requests": requests.tolist(),
            "memory_limit_bytes": 1e9,
        }
        return {"services": {"web": trace}, "workload": workload}

    return RunFile(version=1, build=label, runs=[run() for _ in range(runs)])


def rows(candidate, **options):
    result = compare(candidate, [build("g1", **options), build("g2", **options)])
    return {row.metric: row for row in result.rows}


@pytest.mark.parametrize(
    ("extra", "aging"),
    [
        pytest.param({}, [], id="unchanged"),
        pytest.param({"rss_bytes": 10e6}, [], id="bigger"),
        pytest.param({"rss_bytes": 3000 * np.minimum(REQUESTS, 2600)}, [], id="cache"),
        pytest.param({"threads": np.minimum(REQUESTS // 300, 5)}, [], id="pool"),
        pytest.param({"rss_bytes": 512 * REQUESTS}, ["rss_bytes"], id="memory"),
        pytest.param({"threads": REQUESTS // 1000}, ["threads"], id="threads"),
    ],
)
def test_only_lasting_growth_is_aging(extra, aging):
    assert [
        name for name, row in rows(build("c", **extra)).items() if row.verdict == "aging"
    ] == aging


def test_the_figures_of_a_leak():
    row = rows(build("c", rss_bytes=512 * REQUESTS))["rss_bytes"]
    assert row.excess_per_request == pytest.approx(512, rel=0.05)
    assert row.detectable_per_request == 128
    assert row.requests_until_full == pytest.approx((1e9 - 54e6) / 512, rel=0.05)
    assert row.d_candidate == pytest.approx(2.048 / 54, rel=0.1)
    assert row.correlation > 0.99
    assert [len(pairs) for pairs in row.d_pairs] == [25, 25, 25]


def test_a_service_that_serves_nothing_is_compared_over_time():
    idle = 0 * REQUESTS
    row = rows(build("c", requests=idle, rss_bytes=512 * REQUESTS), requests=idle)["rss_bytes"]
    assert (row.verdict, row.excess_per_request) == ("aging", None)
    assert row.excess_per_s == pytest.approx(512 * 200, rel=0.05)


def test_exit_statuses_and_warnings(tmp_path):
    builds = [
        build("g1"),
        build("g2"),
        build("few", runs=1),
        build("leak", workload="x", rss_bytes=900 * REQUESTS),
    ]
    for one in builds:
        (tmp_path / f"{one.build}.json").write_text(one.model_dump_json())
    (tmp_path / "later.json").write_text('{"version": 2, "shape": 1}')

    def aging(name, *flags):
        return run_cli(
            "aging", f"{name}.json", "--good=g1.json", "--good=g2.json", *flags, cwd=tmp_path
        )

    leak, few, later = aging("leak", "-o", "plot.html"), aging("few"), aging("later")
    assert [done.returncode for done in (aging("g1"), leak, later, few)] == [0, 1, 2, 3]
    assert "different workloads" in leak.stderr
    assert "would run out of memory" in leak.stdout
    assert "D over all pairs" in (tmp_path / "plot.html").read_text()
    assert "needs 2 runs of 5 samples" in few.stdout
    assert "only version 1" in later.stderr


def test_stored_builds_are_compared_by_their_labels(chain):
    mesh = chain.mesh
    for one in (build("g1"), build("g2"), build("fix/leak", rss_bytes=512 * REQUESTS)):
        assert mesh.api("/api/v1/runs", "POST", one.model_dump()).status == 201

    by_route = mesh.get("aging?candidate=fix/leak&good=g1&good=g2")

    assert by_route["verdict"] == "aging"
    assert (
        json.loads(mesh.cli("aging", "fix/leak", "--good=g1", "--good=g2", "--json").stdout)
        == by_route
    )
    assert "Recorded builds" in mesh.api("/api/v1/aging?candidate=x&good=g1&good=g2").json["detail"]
