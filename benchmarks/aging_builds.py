"""Find the leaking builds among real processes, under three workloads.

All builds run side by side behind sidecars, and are restarted for each run. Each is then compared
as a stack of two services, whose other service is a process that never changes.
"""

import asyncio
import os
import random
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil

from meshsleuth.contracts.api.client import Client
from meshsleuth.contracts.run_files import RecordedRun, RunFile
from meshsleuth.diagnoser.aging.comparison import compare
from meshsleuth.loadtests.recording import Recording
from tests.support.harness import TOKEN, Mesh, eventually, fetch, free_port, listens

RUNS, REQUESTS, PER_S, AT_ONCE = 5, 4000, 320, 8
GOOD = ("good1", "good2")
CANDIDATES = ("unchanged", "bigger", "cache", "memory", "descriptors", "threads")
APP = Path(__file__).with_name("support") / "aging_app.py"


async def send(port: int, workload: str, seed: int) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    rng, due = random.Random(seed), time.monotonic()
    for _ in range(REQUESTS // AT_ONCE):
        for _ in range(AT_ONCE):
            body = bytes(rng.randrange(4000) if workload == "uploads" else 0)
            line = f"{'POST' if body else 'GET'} /items/{rng.randrange(999)} HTTP/1.1"
            writer.write(
                f"{line}\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body
            )
        for _ in range(AT_ONCE):
            await reader.readuntil(b"]}")
        pace = rng.choice([0] * 9 + [10]) if workload == "bursts" else 1
        due += pace * AT_ONCE / PER_S
        await asyncio.sleep(due - time.monotonic())
    writer.close()


def record(
    client: Client, apps: dict[str, int], doors: list[int], workload: str, seed: int
) -> RecordedRun:
    for port in apps.values():
        with suppress(OSError):
            fetch(port, "/exit")
    eventually(lambda: all(map(listens, apps.values())))
    recording = Recording(client)

    async def load() -> None:
        await asyncio.gather(*(send(door, workload, seed) for door in doors))

    asyncio.run(load())
    return recording.finish(workload, defaultdict(dict), machine_ms=None)


def report(workload: str, runs: list[RecordedRun]) -> None:
    def as_build(name: str, other: str) -> RunFile:
        stacks = [{"app": run.services[name], "other": run.services[other]} for run in runs]
        return RunFile(
            version=1, build=name, runs=[RecordedRun(services=stack) for stack in stacks]
        )

    good = [as_build(name, name) for name in GOOD]
    for name in CANDIDATES:
        result = compare(as_build(name, "unchanged"), good)
        ours = [f"{row.service} {row.metric}" for row in result.rows if row.verdict == "aging"]
        paper = [f"{row.service} {row.metric}" for row in result.rows if row.d_rule == "aging"]
        print(f"{workload:8}{name:12}{result.verdict:9}{ours}  D rule: {paper}", flush=True)


def main() -> None:
    os.environ["MESHSLEUTH_TOKEN"] = TOKEN
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        apps, doors, keepers = {name: free_port() for name in (*GOOD, *CANDIDATES)}, [], []
        for name, port in apps.items():
            again = ["sh", "-c", 'while "$@"; do :; done', "sh", sys.executable, APP, name, port]
            keepers.append(psutil.Process(mesh.spawn(f"{name}-app", again).pid))
            doors.append(mesh.add_sidecar(name, port, None, f"--pid={keepers[-1].pid}")[0])
        try:
            mesh.wait_until_ready()
            for workload in ("steady", "uploads", "bursts"):
                client = Client(mesh.url)
                report(workload, [record(client, apps, doors, workload, n) for n in range(RUNS)])
        finally:
            for keeper in keepers:
                for child in keeper.children():
                    child.kill()


if __name__ == "__main__":
    main()
