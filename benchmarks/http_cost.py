"""CPU for each keep-alive HTTP/1.1 request, through four proxies in one run.

The proxies take turns, several times over, so that a noisy minute does not fall on one of them.
"""

import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import psutil

from benchmarks import proxies
from tests.harness import Mesh, eventually, fetch, require

ROUNDS, SECONDS, CONNECTIONS = 3, 4, 16
CHECKED = """
checks: [{service: checked, operation: "GET /quotes/{id}", holds: "response.body.price > `0`"}]
"""


def drive(port: int, seconds: int) -> int:
    command = [require("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s"]
    report = subprocess.check_output([*command, f"http://127.0.0.1:{port}/quotes/7"], text=True)
    assert "Non-2xx" not in report, report
    return int(re.findall(r"(\d+) requests in", report)[0])


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        backend = proxies.start_backend(mesh)
        ports = {"checked": mesh.add_sidecar("checked", backend, config=CHECKED)[0]}
        for start in (proxies.nginx, proxies.traefik, proxies.mitmdump, proxies.sidecar):
            ports[start.__name__] = start(mesh, backend)
        for port in ports.values():
            eventually(lambda port=port: fetch(port).status == 200)
        processes = {name: psutil.Process(mesh.processes[name].pid) for name in ports}
        at_start = {name: proxies.megabytes(process) for name, process in processes.items()}
        costs: dict[str, list[float]] = {name: [] for name in ports}
        ours = 0
        for _ in range(ROUNDS):
            for name, port in ports.items():
                before = proxies.cpu_seconds(processes[name])
                requests = drive(port, SECONDS)
                costs[name].append((proxies.cpu_seconds(processes[name]) - before) / requests * 1e6)
                if name in ("sidecar", "checked"):
                    ours += requests
                    # The diagnoser must not compete with the next proxy for the processor.
                    eventually(lambda sent=ours: counted(mesh) >= sent, 120)
        dropped = mesh.get("ranking?window=1h")["quality"]["dropped_records"]
        print(f"{ours:,} requests through our sidecars, {dropped} records dropped\n")

    median = {name: statistics.median(values) for name, values in costs.items()}
    print(
        f"{'proxy':10}{'µs a request':>14}{'of mitmdump':>13}{'of traefik':>12}{'MB at start':>13}"
    )
    for name in sorted(median, key=median.get):
        ratios = (
            f"{median[name] / median['mitmdump']:13.3f}{median[name] / median['traefik']:12.2f}"
        )
        print(f"{name:10}{median[name]:14.0f}{ratios}{at_start[name]:13.0f}")
    print("\n'checked' is our sidecar with a JMESPath check on every response body.")


def counted(mesh: Mesh) -> int:
    totals = mesh.get("ranking?window=1h")["transactions"]
    return totals["passed"] + totals["failed"]


if __name__ == "__main__":
    main()
