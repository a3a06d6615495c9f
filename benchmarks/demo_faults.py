"""Run the demo with each named fault, and time it from its start to its answer."""

import json
import time

from meshsleuth.demo.stack.bugs import FAULTS
from tests.support.harness import run_cli


def main() -> None:
    for fault in (*FAULTS, "none"):
        started = time.monotonic()
        result = json.loads(run_cli("demo", "--json", "--fault", fault).stdout)
        listed = [
            (entry["rank"], entry["service"], entry["operation"]) for entry in result["ranking"]
        ]
        print(f"{fault:17}{time.monotonic() - started:4.0f} s  {result['status']:9}{listed}")


if __name__ == "__main__":
    main()
