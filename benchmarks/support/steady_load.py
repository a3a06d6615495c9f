"""A steady load through two sidecars, and what each of our parts uses meanwhile."""

import time
from collections import defaultdict
from contextlib import contextmanager

import psutil

from benchmarks.http_cost import REQUESTS
from benchmarks.support import proxies
from tests.support.harness import Mesh, free_port, require, start_nginx

CONNECTIONS = 16
PARTS = {"sidecar": "web", "diagnoser": "diagnoser", "redis": "redis"}


class Steady:
    """nginx as `web` calls nginx as `quotes`. One request in a hundred fails."""

    def __init__(self, mesh: Mesh) -> None:
        self.mesh, web, quotes = mesh, free_port(), free_port()
        answers = "location / { return 200 ok; } location ~ 00$ { return 500; }"
        start_nginx(mesh, "backend", f"server {{ listen 127.0.0.1:{quotes}; {answers} }}")
        quotes_door, _ = mesh.add_sidecar("quotes", quotes)
        watched = f"--pid={mesh.processes['backend'].pid}"
        self._door, exits = mesh.add_sidecar("web", web, {"quotes": quotes_door}, watched)
        start_nginx(
            mesh,
            "front",
            f"""upstream quotes {{ server 127.0.0.1:{exits["quotes"]}; keepalive 32; }}
            server {{ listen 127.0.0.1:{web}; location / {{ proxy_pass http://quotes;
                proxy_http_version 1.1; proxy_set_header Connection ""; }} }}""",
        )
        mesh.wait_until_ready()

    @contextmanager
    def load(self, per_s: int, seconds: int):
        pause = f"function delay() return {CONNECTIONS * 1000 // per_s} end"
        (self.mesh.folder / "steady.lua").write_text(REQUESTS + pause)
        command = [require("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds + 5}s", "-ssteady.lua"]
        process = self.mesh.spawn("wrk", [*command, f"http://127.0.0.1:{self._door}"])
        yield
        process.wait(60)

    def watch(self, seconds: int, step_s: int = 2) -> dict[str, dict[str, list[float]]]:
        """Return each process's series."""
        series = defaultdict(lambda: defaultdict(list))
        started = time.monotonic()
        while (elapsed_s := time.monotonic() - started) < seconds:
            for name in (*PARTS.values(), "backend", "front"):
                process = psutil.Process(self.mesh.processes[name].pid)
                sample = {
                    "seconds": elapsed_s,
                    "cpu_s": proxies.cpu_seconds(process),
                    "rss_bytes": process.memory_info().rss,
                    "threads": process.num_threads(),
                    "open_files": process.num_fds(),
                }
                for metric, value in sample.items():
                    series[name][metric].append(value)
            time.sleep(step_s)
        return series

    def transactions(self) -> int:
        totals = self.mesh.get("ranking?window=2h")["transactions"]
        return totals["passed"] + totals["failed"]
