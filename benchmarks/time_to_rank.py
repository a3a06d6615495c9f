"""How long a failure three calls deep takes to show in the ranking."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.chain import running_chain
from tests.support.harness import fetch
from tests.support.servers import planned

FAILURES = 30


def main() -> None:
    plan = planned(calls=[{"to": "orders", "calls": [{"to": "quotes", "status": 500}]}])
    waits = []
    with tempfile.TemporaryDirectory() as folder, running_chain(Path(folder)) as chain:
        for number in range(1, FAILURES + 1):
            time.sleep(random.uniform(0, 0.5))  # Land anywhere between two of our timers' ticks.
            sent = time.monotonic()
            fetch(chain.door, headers=plan)
            ranking = chain.mesh.totals_reach(failed=number)
            waits.append(time.monotonic() - sent)
            assert [entry["service"] for entry in ranking["ranking"]] == ["quotes"]
    print(f"{FAILURES} failures: median {statistics.median(waits):.2f} s, worst {max(waits):.2f} s")


if __name__ == "__main__":
    main()
