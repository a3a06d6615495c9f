import json

import numpy as np
import pytest

from meshsleuth.contracts.run_files import RunFile
from meshsleuth.diagnoser.aging.comparison import compare
from tests.support.harness import run_cli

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


@pytest.mark.parametrize("first", range(10, 320, 25))
@pytest.mark.parametrize(
    ("threads", "verdict"),
    [
        pytest.param(lambda served: (served + 500) // 1000, "aging", id="leak"),
        pytest.param(lambda served: served > 2400, "no_aging", id="one step"),
        pytest.param(lambda served: 8 * (served == served[-1]), "no_aging", id="last spike"),
    ],
)
def test_a_short_run_has_one_verdict_wherever_its_samples_fall(first, threads, verdict):
    served = np.arange(first, 4000, 320)

    def short(label, extra):
        trace = {"requests": served.tolist(), "threads": (4.0 + extra).tolist()}
        return RunFile(version=1, build=label, runs=[{"services": {"web": trace}}] * 5)

    good = [short(label, 0 * served) for label in ("g1", "g2")]
    assert compare(short("c", threads(served)), good).verdict == verdict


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


def noisy(label, seconds, per_s, metric="rss_bytes", spread=3.6e6, leak=0, shape=None):
    """Three runs of a steady `db` and of `web`, whose one metric is noisy."""
    rng, times = np.random.default_rng(list(label.encode())), np.arange(seconds + 1.0)
    clock = {"seconds": times.tolist(), "requests": (per_s * times).tolist()}

    def run():
        values = rng.normal(10 * spread, spread, len(times)) + leak * times
        values += shape(times, rng) if shape else 0
        steady = {"rss_bytes": [5e7] * len(times)}
        return {"services": {"web": clock | {metric: values.tolist()}, "db": clock | steady}}

    return RunFile(version=1, build=label, runs=[run() for _ in range(3)])


def compare_noisy(seconds, per_s, candidate=None, **options):
    good = [noisy(label, seconds, per_s, **options) for label in ("g1", "g2")]
    return compare(noisy("c", seconds, per_s, **options | (candidate or {})), good)


@pytest.mark.parametrize("per_s", [0, 20, 500])
@pytest.mark.parametrize(
    ("metric", "spread", "leak"),
    [
        ("rss_bytes", 3.6e6, 250e3),
        ("jvm_heap_after_gc_bytes", 3.6e6, 250e3),
        ("disk_bytes", 7e6, 400e3),
        ("open_files", 10, 0.7),
        ("threads", 10, 0.7),
    ],
)
def test_runs_that_could_not_show_a_leak_say_what_length_can(per_s, metric, spread, leak):
    def result(seconds, leak):
        return compare_noisy(seconds, per_s, {"leak": leak}, metric=metric, spread=spread)

    short = result(30, leak)

    assert [row.verdict for row in short.rows] == ["no_aging", "no_data"]
    assert short.verdict == result(30, 0).verdict == "no_data"
    assert f"web {metric}" in short.summary
    assert f"at least {short.needed_seconds} s" in short.summary
    assert result(short.needed_seconds, leak).verdict == "aging"
    assert result(short.needed_seconds, 0).verdict == "no_aging"


def test_a_leak_that_shows_through_the_noise_is_aging():
    assert compare_noisy(30, 20, {"leak": 2e6}).verdict == "aging"


def test_quiet_runs_can_be_too_short_as_well():
    assert [compare_noisy(s, 20, spread=0).verdict for s in (6, 15)] == ["no_data", "no_aging"]


def test_noisy_cpu_does_not_hold_up_the_verdict_unless_it_is_all_there_is():
    def spikes(times, rng):
        return rng.choice([0, 2], len(times))

    builds = [noisy(name, 10, 20, "cpu_cores", 0.01, shape=spikes) for name in ("c", "g1", "g2")]
    result = compare(builds[0], builds[1:])

    assert (result.verdict, result.rows[1].verdict) == ("no_aging", "no_data")
    assert "left out: web cpu_cores" in result.summary
    assert compare(builds[0], builds[1:], "web").verdict == "no_data"


def test_a_pool_that_steps_and_stands_still_is_no_leak_and_hides_none():
    def pool(times, rng):
        return 30 + rng.choice([-10, 0, 10]) * (times > 15)

    def verdict(leak):
        options = {"metric": "open_files", "spread": 0, "shape": pool}
        return compare_noisy(30, 20, {"leak": leak}, **options).verdict

    assert (verdict(0), verdict(0.6)) == ("no_aging", "no_data")


def test_a_cache_does_not_excuse_a_leak_that_goes_on_after_it():
    cache = 5000 * np.minimum(REQUESTS, 2600)
    row = rows(build("c", rss_bytes=cache + 600 * REQUESTS))["rss_bytes"]
    assert row.verdict == "no_data"
    assert row.needed_requests > 4000


@pytest.mark.parametrize(("leak", "verdict"), [(0, "no_aging"), (900, "no_data")])
def test_a_service_that_the_good_builds_lack_must_not_grow(leak, verdict):
    candidate, new = build("c"), build("new", rss_bytes=leak * REQUESTS)
    for run, other in zip(candidate.runs, new.runs, strict=True):
        run.services["new"] = other.services["web"]
    assert compare(candidate, [build("g1"), build("g2")]).verdict == verdict


def test_the_command_gives_status_3_and_the_run_length_that_is_needed(tmp_path):
    for label, leak in (("c", 250e3), ("g1", 0), ("g2", 0)):
        (tmp_path / f"{label}.json").write_text(noisy(label, 30, 0, leak=leak).model_dump_json())

    done = run_cli("aging", "c.json", "--good=g1.json", "--good=g2.json", "-oa.html", cwd=tmp_path)

    length = f"{compare_noisy(30, 0, {'leak': 250e3}).needed_seconds} s."
    assert done.returncode == 3
    assert length in " ".join(done.stdout.split())
    assert length in (tmp_path / "a.html").read_text()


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
