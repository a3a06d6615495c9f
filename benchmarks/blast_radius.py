"""Delay one service of the demo by 200 ms, and see whose latency is said to change."""

import json
import time

from meshsleuth.demo.system import demo_system
from tests.support.harness import run_cli

DELAYED, CALLERS = "compliance", ("exchange", "web")


def main() -> None:
    with demo_system("none") as system:
        system.start(lambda *_: None)
        system.start_load()
        time.sleep(5)
        flags = ["--delay=200ms", "--baseline=40s", "--for=30s", "--json"]
        env = {"MESHSLEUTH_URL": system.client.url, "MESHSLEUTH_TOKEN": system.client.token}
        rows = json.loads(run_cli("inject", "delay", DELAYED, *flags, env=env).stdout)["items"]
    for row in rows:
        if row["verdict"] == "impact" and row["metric"].startswith("latency"):
            role = "expected" if row["service"] in (DELAYED, *CALLERS) else "bystander"
            effects = f"{row['absolute_effect']:+8.2f} ms"
            if row["relative_effect"] is not None:
                effects += f"{row['relative_effect']:+9.0%}"
            effects += f", at {row['request_rate_change']:+.0%} requests a second"
            print(f"{role:10}{row['service']:11}{row['metric']:15}{effects}")


if __name__ == "__main__":
    main()
