"""How much longer than its workloads a campaign of 30 s runs takes on the demo."""

import json
import tempfile
import time
from pathlib import Path

from meshsleuth.demo.system import LOCUSTFILE, demo_system
from tests.support.harness import run_cli

RUNS, SECONDS = 3, 30


def main() -> None:
    with demo_system("none") as system, tempfile.TemporaryDirectory() as folder:
        system.start(lambda *_: None)
        workload = {
            "locustfile": str(LOCUSTFILE),
            "host": system.shop_url,
            "duration": f"{SECONDS}s",
        }
        fault = {"kind": "delay", "service": "compliance", "delay": "100ms"}
        experiment = {"name": "slow", "runs": RUNS, "faults": [fault]}
        plan = Path(folder, "plan.json")
        plan.write_text(json.dumps({"workload": workload, "experiments": [experiment]}))
        place = {"MESHSLEUTH_URL": system.client.url, "MESHSLEUTH_TOKEN": system.client.token}
        started = time.monotonic()
        done = run_cli(
            "campaign", "run", plan, "--json", env=place | {"XDG_STATE_HOME": folder}, timeout=900
        )
        total_s = time.monotonic() - started
    assert done.returncode == 0, done.stderr + done.stdout
    runs = json.loads(done.stdout)["experiments"][0]["runs"]
    locust_s = sum(run["workload_s"] for run in runs)
    print(f"The command took {total_s:.1f} s, and Locust ran for {locust_s:.1f} s of it.")
    print(f"The runner's own share: {1 - locust_s / total_s:.1%}")
    print(
        f"With Locust's start, stop and proof of recovery: {1 - 2 * RUNS * SECONDS / total_s:.1%}"
    )
    moved = [
        {row["service"] for row in run["impact"] if row["verdict"] == "impact"} for run in runs
    ]
    print(f"Found by the ranking: {[run['diagnosis']['found'] for run in runs]}. Moved: {moved}")


if __name__ == "__main__":
    main()
