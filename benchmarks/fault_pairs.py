"""On the demo under load: ten minutes with no fault, then random pairs of faults at once."""

import random
import sys
import time
from collections import Counter

from benchmarks.support.demo_rig import moment, next_second
from benchmarks.support.scoring import hit
from meshsleuth.demo.stack import CALLEES
from meshsleuth.demo.system import demo_system

PAIRS = 30
FAULT_S = 8
KINDS = [{"kind": kind} for kind in ("abort", "reset", "truncate")]
KINDS += [{"kind": "delay", "delay_ms": 150}, {"kind": "throttle", "bytes_per_s": 1000}]


def quiet(client, seconds):
    statuses, end_s = Counter(), time.monotonic() + seconds
    while time.monotonic() < end_s:
        time.sleep(5)
        for window in ("1m", "10m"):
            ranking = client.get("/api/v1/ranking", window=window)
            statuses[ranking["status"]] += 1
            if ranking["status"] != "healthy":
                print(window, ranking["summary"], [entry["why"] for entry in ranking["ranking"]])
    print(f"No fault for {seconds} s, asked every 5 s over 1m and 10m: {dict(statuses)}")


def pair(client, chance):
    faults = [
        {"service": service, "percent": chance.choice([20, 30, 50])} | chance.choice(KINDS)
        for service in chance.sample(sorted(CALLEES), 2)
    ]
    start_s = next_second()
    for fault in faults:
        client.post("/api/v1/faults", fault)
    time.sleep(FAULT_S)
    client.delete("/api/v1/faults")
    window = {"start": moment(start_s), "end": moment(next_second()), "by": "service"}
    time.sleep(2)
    both = {}
    for method in ("origin", "ochiai"):
        ranking = client.get("/api/v1/ranking", method=method, **window)
        both[method] = min(hit(ranking, fault["service"], top=2) for fault in faults)
        if method == "origin" and both[method] < 1:
            print("Missed", faults, [(e["service"], e["why"]) for e in ranking["ranking"]])
    return both


def main() -> None:
    with demo_system("none") as system:
        system.start(lambda *_: None)
        system.start_load()
        quiet(system.client, int(sys.argv[1]) if sys.argv[1:] else 600)
        chance, hits = random.Random(1), Counter()
        for _ in range(PAIRS):
            hits.update(pair(system.client, chance))
        for method, count in hits.items():
            print(f"{method}: both faults are the top two in {count:g} of {PAIRS} pairs")


if __name__ == "__main__":
    main()
