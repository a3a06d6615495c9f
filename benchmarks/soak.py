"""Two half hours of load, in each of which `meshsleuth aging` judges our own parts.

Redis fills its 30 minutes of counts in the first, so only the second shows whether it levels.
`aging` needs two good builds. Here they are the two nginx servers, which serve the same requests.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.support.steady_load import PARTS, Steady
from tests.support.harness import Mesh, run_cli

PER_S, WARM_UP_S, RUNS, RUN_S = 100, 180, 10, 180


def run_file(folder: Path, name: str, runs: list[tuple[dict, int]]) -> Path:
    def trace(series: dict, count: int) -> dict:
        requests = [count * seconds / RUN_S for seconds in series["seconds"]]
        return {m: values for m, values in series.items() if m != "cpu_s"} | {"requests": requests}

    services = [{"services": {"part": trace(series[name], count)}} for series, count in runs]
    (path := folder / f"{name}.json").write_text(
        json.dumps({"version": 1, "build": name, "runs": services})
    )
    return path


def judge(folder: Path, runs: list[tuple[dict, int]]) -> None:
    good = [f"--good={run_file(folder, name, runs)}" for name in ("backend", "front")]
    for part, name in PARTS.items():
        result = json.loads(run_cli("aging", run_file(folder, name, runs), *good, "--json").stdout)
        costs = [(s[name]["cpu_s"][-1] - s[name]["cpu_s"][0]) / count * 1e6 for s, count in runs]
        megabytes = [round(series[name]["rss_bytes"][-1] / 1e6, 1) for series, _ in runs]
        print(f"\n{part}: {result['verdict']}\n  MB after each run: {megabytes}")
        print(f"  µs a transaction: {[round(cost) for cost in costs]}")
        for row in result["rows"]:
            print(f"  {row['metric']}: {row['verdict']}, {row['excess_per_request']} a request")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        steady, runs = Steady(mesh), []
        with steady.load(PER_S, WARM_UP_S + 2 * RUNS * (RUN_S + 2)):
            steady.watch(WARM_UP_S)
            for _ in range(2 * RUNS):
                before = steady.transactions()
                runs.append((steady.watch(RUN_S), steady.transactions() - before))
        quality = mesh.get("ranking?window=2h")["quality"]
        print(f"{steady.transactions():,} counted, {quality['dropped_records']} dropped")
        for half, its_runs in (("first", runs[:RUNS]), ("second", runs[RUNS:])):
            print(f"\n== The {half} half hour")
            judge(mesh.folder, its_runs)


if __name__ == "__main__":
    main()
