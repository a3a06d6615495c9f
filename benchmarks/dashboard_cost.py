"""What ten open dashboards cost a diagnoser that ingests as fast as it can.

A machine's speed drifts by more than the cost that we look for. So two diagnosers run side by side
and trade cores several times a second. Each gets traffic of 40 services faster than it can read it.
Two processes still differ by several percent, so first one is watched and then the other.

A dashboard is a thread that asks what the page asks, as often: ten real browsers would compete
for this machine's cores, which those of real users do not.
"""

import argparse
import os
import random
import secrets
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from redis import Redis

from benchmarks.support.proxies import cpu_seconds
from meshsleuth.contracts.records import FORMAT, Batch, encode_batch
from meshsleuth.contracts.redis.keys import PARTITION_KEYS, partition_of
from tests.diagnoser.dashboard.traffic import request_to_forty_services
from tests.diagnoser.records import records_of
from tests.support.harness import Mesh, fetch

POLL_S = 2
TRANSACTIONS = 2000
BLANK = "########"
SHARED = {"Cache-Control": "max-stale"}
BACKLOG_BYTES = 12 * 2**20
EVERY_VIEW = ["overview?window=5m", "faults?state=all"]
DASHBOARDS = [
    *[[*EVERY_VIEW, "timeline?window=5m"]] * 6,
    ["overview?window=1m", "faults?state=all", "timeline?window=1m"],
    [*EVERY_VIEW, "matrix?window=5m"],
    [*EVERY_VIEW, "transactions?window=5m&verdict=fail&limit=20"],
    [*EVERY_VIEW, "runs"],
]


def templates():
    """Encode traffic once, with a blank in each id. Making it afresh is as slow as ingesting it."""
    rng, partitions = random.Random(1), defaultdict(list)
    for _ in range(TRANSACTIONS):
        for call in records_of(request_to_forty_services(rng)):
            for name in ("trace", "root", "id", "parent"):
                if value := getattr(call, name):
                    setattr(call, name, BLANK + value[len(BLANK) :])
            partitions[partition_of(call.trace)].append(call)
    return [
        (calls[0].trace, encode_batch(Batch(FORMAT, None, 0, calls[0].at_s, calls)))
        for calls in partitions.values()
    ]


class Rig:
    def __init__(self, mesh):
        mesh.wait_until_ready()
        self.mesh = mesh
        self.process = psutil.Process(mesh.processes["diagnoser"].pid)
        self._redis, self._templates = Redis.from_url(mesh.redis_url), templates()
        self._redis.config_set("appendonly", "no")
        self._sent = self._sent_bytes = 0

    def _backlog_bytes(self):
        return sum(int(size or 0) for size in self._redis.mget(k.backlog for k in PARTITION_KEYS))

    def ingested(self):
        return self._sent * (1 - self._backlog_bytes() / self._sent_bytes)

    def top_up(self):
        backlog_bytes = self._backlog_bytes()
        assert backlog_bytes or not self._sent, "Ingest ran dry, so this would measure the feeder."
        if backlog_bytes >= BACKLOG_BYTES:
            return
        filling = secrets.token_hex(len(BLANK) // 2)
        pipeline = self._redis.pipeline(transaction=False)
        for trace, batch in self._templates:
            # A CRC is linear, so ids that shared a partition still do with another prefix.
            names = PARTITION_KEYS[partition_of(trace.replace(BLANK, filling))]
            pipeline.xadd(names.stream, {"batch": batch.replace(BLANK.encode(), filling.encode())})
            pipeline.incrby(names.backlog, len(batch))
            self._sent_bytes += len(batch)
        pipeline.execute()
        self._sent += TRANSACTIONS

    def move_to(self, core):
        for thread in self.process.threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, {core})


def run(rigs, seconds):
    cores = sorted(os.sched_getaffinity(0))
    until = time.monotonic() + seconds
    while time.monotonic() < until:
        cores.reverse()
        rigs[0].move_to(cores[0])
        rigs[1].move_to(cores[-1])
        time.sleep(0.1)
        for rig in rigs:
            rig.top_up()


def rates(rigs, seconds):
    """By the second of CPU, since a process with more threads also gets more of a busy machine."""
    before = [(rig.ingested(), cpu_seconds(rig.process)) for rig in rigs]
    run(rigs, seconds)
    return [
        (rig.ingested() - count) / (cpu_seconds(rig.process) - cpu_s)
        for rig, (count, cpu_s) in zip(rigs, before, strict=True)
    ]


def watch(mesh, paths, closed, ages_s, waits_s):
    while not closed.wait(POLL_S):
        for path in paths:
            asked_s = time.monotonic()
            reply = fetch(mesh.api_port, f"/api/v1/{path}", headers=SHARED, timeout=120)
            assert reply.status == 200, reply.body
            waits_s.append(time.monotonic() - asked_s)
            if path.startswith("overview"):
                ages_s.append(int(reply.headers["Age"]))


def watched_over_alone(watched, alone, seconds, ages_s, waits_s):
    closed = threading.Event()
    with ThreadPoolExecutor(len(DASHBOARDS)) as pool:
        watchers = [
            pool.submit(watch, watched.mesh, one, closed, ages_s, waits_s) for one in DASHBOARDS
        ]
        try:
            theirs, others = rates([watched, alone], seconds)
        finally:
            closed.set()
        while not all(watcher.done() for watcher in watchers):
            run([watched, alone], 0.1)
    for watcher in watchers:
        watcher.result()
    print(f"{theirs:,.0f} transactions a second with ten dashboards, and {others:,.0f} alone.")
    return theirs / others


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=180, help="How long they stay open.")
    seconds = parser.parse_args().seconds
    ages_s, waits_s = [], []
    with ExitStack() as held:
        folders = [Path(held.enter_context(tempfile.TemporaryDirectory())) for _ in range(2)]
        rigs = [Rig(held.enter_context(Mesh(folder))) for folder in folders]
        run(rigs, 60)  # By then, the default window is full.
        ratios = [watched_over_alone(*two, seconds, ages_s, waits_s) for two in (rigs, rigs[::-1])]
    print(f"Cost, their opening included: {1 - statistics.geometric_mean(ratios):.1%}.")
    print(f"The overview's age: median {statistics.median(ages_s):.0f} s, at most {max(ages_s)} s.")
    print(f"The longest wait for an answer: {max(waits_s):.1f} s.")


if __name__ == "__main__":
    main()
