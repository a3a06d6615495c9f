"""What HTTP/1.1 costs through a sidecar and through other proxies, in one run.

The proxies take turns, several times over, so that a noisy minute does not fall on one of them.
Each request has its own path and trace id, as a load test's do.
"""

import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.support import proxies
from tests.support.harness import Mesh, eventually, fetch, require
from tests.support.servers import connect

ROUNDS, SECONDS, CONNECTIONS = 5, 3, 16
RATE, PACED_ROUNDS = 500, 12
CHECKED = """
checks: [{service: checked, operation: "GET /quotes/{id}", holds: "response.body.price > `0`"}]
"""
REQUESTS = """
math.randomseed(os.time())
local function hex() return string.format("%08x", math.random(1, 2 ^ 31 - 1)) end
function request()
  wrk.headers["User-Agent"], wrk.headers["Accept"] = "shop/1.0", "*/*"
  local trace, span = hex() .. hex() .. hex() .. hex(), hex() .. hex()
  wrk.headers["traceparent"] = "00-" .. trace .. "-" .. span .. "-01"
  return wrk.format(nil, "/quotes/" .. math.random(1000))
end
"""


class Rig:
    def __init__(self, mesh: Mesh) -> None:
        self.mesh, self.sent = mesh, 0
        self.backend = proxies.start_backend(mesh)
        self.ports = {"checked": mesh.add_sidecar("checked", self.backend, config=CHECKED)[0]}
        for start in (proxies.nginx, proxies.traefik, proxies.mitmdump, proxies.sidecar):
            self.ports[start.__name__] = start(mesh, self.backend)
        for port in self.ports.values():
            eventually(lambda port=port: fetch(port).status == 200)
        (mesh.folder / "requests.lua").write_text(REQUESTS)

    def cpu_s(self, name: str) -> float:
        return proxies.cpu_seconds(psutil.Process(self.mesh.processes[name].pid))

    def costs(self, names: list[str], *flags: str) -> dict[str, float]:
        """Return the median CPU for a request, in microseconds."""
        costs = defaultdict(list)
        for _ in range(ROUNDS):
            for name in names:
                before = self.cpu_s(name), self.cpu_s("diagnoser")
                requests = self._drive(self.ports[name], flags)
                costs[name].append((self.cpu_s(name) - before[0]) / requests * 1e6)
                if name in ("sidecar", "checked"):
                    self.sent += requests
                    proxies.wait_until_read(self.mesh)
                if name == "sidecar":
                    costs["diagnoser"].append(
                        (self.cpu_s("diagnoser") - before[1]) / requests * 1e6
                    )
        return {name: statistics.median(values) for name, values in costs.items()}

    def _drive(self, port: int, flags: tuple[str, ...]) -> int:
        command = [require("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{SECONDS}s", "-srequests.lua"]
        command += [*flags, f"http://127.0.0.1:{port}"]
        report = subprocess.check_output(command, text=True, cwd=self.mesh.folder)
        assert "Non-2xx" not in report, report
        return int(re.findall(r"(\d+) requests in", report)[0])

    def latencies(self) -> dict[str, list[float]]:
        ports = {"direct": self.backend} | {n: self.ports[n] for n in ("traefik", "sidecar")}
        times_us = defaultdict(list)
        for _ in range(PACED_ROUNDS):
            for name, port in ports.items():
                times_us[name] += paced(port)
        return {name: statistics.quantiles(times, n=100) for name, times in times_us.items()}


def paced(port: int) -> list[float]:
    """Send a second's requests, evenly spaced."""
    times_us, first = [], time.perf_counter()
    with connect(port) as connection:
        for number in range(RATE):
            time.sleep(max(0, first + number / RATE - time.perf_counter()))
            started = time.perf_counter()
            connection.sendall(b"GET /quotes/%d HTTP/1.1\r\nHost: shop\r\n\r\n" % number)
            while not connection.recv(65536).endswith(b"}"):
                pass
            times_us.append((time.perf_counter() - started) * 1e6)
    return times_us[1:]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        rig = Rig(mesh)
        quantiles = rig.latencies()
        for percentile in (50, 99):
            direct = quantiles["direct"][percentile - 1]
            ours, theirs = (quantiles[n][percentile - 1] - direct for n in ("sidecar", "traefik"))
            print(f"Added p{percentile}: {ours:.0f} µs, Traefik {theirs:.0f}: {ours / theirs:.2f}")
        for title, costs in {
            "Keep-alive": rig.costs(list(rig.ports)),
            "A connection for each request": rig.costs(
                ["traefik", "sidecar"], "-HConnection: close"
            ),
        }.items():
            print(f"\n{title}\n{'':10}{'µs a request':>14}{'of traefik':>12}{'of sidecar':>12}")
            for name, cost in sorted(costs.items(), key=lambda item: item[1]):
                print(
                    f"{name:10}{cost:14.0f}{cost / costs['traefik']:12.2f}"
                    f"{cost / costs['sidecar']:12.2f}"
                )
        ranking = mesh.get("ranking?window=1h")
        counted, dropped = ranking["transactions"]["passed"], ranking["quality"]["dropped_records"]
        assert counted >= rig.sent
        print(f"\n{counted:,} transactions counted, {dropped} records dropped.")
        print("'checked' is our sidecar with a JMESPath check on every response body.")


if __name__ == "__main__":
    main()
