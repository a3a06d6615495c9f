"""Redis and a diagnoser under 100 and under 1,000 simulated sidecars, or the sizes that are given.

Replicas are replaced at a rate that grows with the fleet, as it does in a real one. A replacement
starts a sidecar with a new part of the directory, then signs the old one off and removes its part.
"""

import os
import resource
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
from redis import Redis

from benchmarks.support import proxies
from tests.support.harness import Mesh, Reply

PROCESSES, ROUNDS = 2, 5
EMPTY_S, SETTLE_S, PHASE_S, START_TIMEOUT_S = 5, 5, 20, 60
REPLACED_PER_MINUTE = 0.06
FAULTS = {
    "one service": {"kind": "abort", "service": "service-1"},
    "all sidecars": {"kind": "abort", "service": "service-1", "entry": "service-0 GET /things-0"},
}


class Usage(NamedTuple):
    """So far, or in one second."""

    redis_cpu_s: float
    diagnoser_cpu_s: float
    sidecars_cpu_s: float
    sidecars_bytes: float
    machine_cpu_s: float


def simulators(mesh: Mesh) -> list[psutil.Process]:
    names = [name for name in mesh.processes if name.startswith("sidecars")]
    return [psutil.Process(mesh.processes[name].pid) for name in names]


def usage(mesh: Mesh) -> Usage:
    servers = [psutil.Process(mesh.processes[name].pid) for name in ("redis", "diagnoser")]
    machine = psutil.cpu_times()
    return Usage(
        *map(proxies.cpu_seconds, servers),
        sum(map(proxies.cpu_seconds, simulators(mesh))),
        # They read nothing but their connections to Redis.
        sum(process.io_counters().read_chars for process in simulators(mesh)),
        machine.user + machine.nice + machine.system + machine.softirq,
    )


def rates(mesh: Mesh, length_s: float, replacements: int = 0) -> Usage:
    before, started, workers = usage(mesh), time.monotonic(), simulators(mesh)
    for turn in range(replacements):
        # At no fixed point of the second, in which the sidecars all report together.
        due = started + (turn + turn * 0.618 % 1 * 0.9) * length_s / replacements
        time.sleep(max(0, due - time.monotonic()))
        workers[turn % len(workers)].send_signal(signal.SIGUSR1)
    time.sleep(max(0, started + length_s - time.monotonic()))
    took_s = time.monotonic() - started
    return Usage(*((new - old) / took_s for old, new in zip(before, usage(mesh), strict=True)))


def live_sidecars(mesh: Mesh) -> int:
    return sum(mesh.sidecar_counts().values())


def start_sidecars(mesh: Mesh, size: int) -> None:
    command = [sys.executable, "-m", "benchmarks.support.simulated_sidecars", mesh.redis_url]
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    for number in range(PROCESSES):
        share = (number * size // PROCESSES, size // PROCESSES)
        mesh.spawn(f"sidecars-{number}", [*command, *share], {"PYTHONPATH": path})
    give_up = time.monotonic() + START_TIMEOUT_S
    while (live := live_sidecars(mesh)) < size:
        if time.monotonic() > give_up:
            raise SystemExit(f"Only {live} sidecars are live.\n{mesh.log('sidecars-0')[-2000:]}")
        time.sleep(1)
    time.sleep(SETTLE_S)


def report_times(name: str, ask: Callable[[], Reply], undo: Callable[[], object] = int) -> None:
    times_s, failures = [], 0
    for _ in range(ROUNDS):
        started = time.perf_counter()
        failures += ask().status >= 300
        times_s.append(time.perf_counter() - started)
        undo()
        time.sleep(0.7)
    median_s, worst_s = statistics.median(times_s), max(times_s)
    print(f"  {name}: median {median_s:.2f} s, worst {worst_s:.2f} s, {failures} failed")


def measure(size: int) -> dict[str, float]:
    """Return Redis's CPU for each sidecar in each phase, less what it uses with none."""
    costs = {}
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        mesh.wait_until_ready()
        empty = rates(mesh, EMPTY_S)
        start_sidecars(mesh, size)
        print(f"{size} sidecars. With none, Redis uses {empty.redis_cpu_s:.2%} of a core.")
        replacements = round(size * REPLACED_PER_MINUTE * PHASE_S / 60)
        for phase, replaced in (("at rest", 0), ("with replacements", replacements)):
            used = rates(mesh, PHASE_S, replaced)
            costs[phase] = (used.redis_cpu_s - empty.redis_cpu_s) / size
            print(
                f"  {phase}, for each sidecar and second: {costs[phase] * 1e6:.0f} µs in Redis, "
                f"{used.sidecars_bytes / size:.0f} bytes from it. "
                f"Cores: Redis {used.redis_cpu_s:.3f}, "
                f"diagnoser {used.diagnoser_cpu_s:.3f}, simulation {used.sidecars_cpu_s:.2f}, "
                f"machine {used.machine_cpu_s:.2f}. Live: {live_sidecars(mesh)}"
            )
        for name, spec in FAULTS.items():
            report_times(
                f"a fault for {name}",
                lambda spec=spec: mesh.api("/api/v1/faults", "POST", spec),
                lambda: mesh.api("/api/v1/faults", "DELETE"),
            )
        for path in ("services?window=1m", "ranking?window=1m"):
            report_times(path, lambda path=path: mesh.api(f"/api/v1/{path}"))
        ranking = mesh.get("ranking?window=1m")
        quality = {name: ranking["quality"][name] for name in ("dropped_records", "ingest_lag_s")}
        print(f"  {ranking['status']}: {ranking['transactions']}, {quality}")
        with Redis.from_url(mesh.redis_url) as redis:
            held = redis.info("memory")["used_memory"] / 1e6
        diagnoser = proxies.megabytes(psutil.Process(mesh.processes["diagnoser"].pid))
        print(f"  Redis holds {held:.0f} MB, and the diagnoser {diagnoser:.0f} MB")
    return costs


def main() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    costs = [measure(size) for size in list(map(int, sys.argv[1:])) or (100, 1000)]
    for phase, first in costs[0].items():
        print(f"Redis's CPU for each sidecar {phase}: {costs[-1][phase] / first:.2f} times")


if __name__ == "__main__":
    main()
