"""What it costs a sidecar to learn the fields of JSON responses, at full load and at low rates.

Two sidecars differ only in `learn_fields`, and take turns. No diagnoser runs, so that their
records can be counted, and nothing else wants the processor. With `--map`, the response also
holds a map, whose keys have to be folded.
"""

import json
import operator
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path

import psutil
from redis import Redis

from benchmarks.support import proxies
from meshsleuth.contracts.records import Call
from meshsleuth.contracts.redis.keys import PARTITION_KEYS
from tests.sidecar.metrics.streams import records_of
from tests.support.harness import Mesh, eventually, fetch, free_port, require, start_nginx
from tests.support.servers import connect

ROUNDS, SECONDS, CONNECTIONS = 12, 2, 16
RATES = (20, 100)
ADDRESS = {"name": "Ann Lee", "street": "1 Main St", "city": "Leeds", "postcode": "LS1 4AP"}
ITEM = {"sku": "A-1", "title": "Wool socks, grey", "quantity": 2, "price": 7.5, "tags": ["sale"]}
ORDER = {
    "id": 4210,
    "status": "paid",
    "created_at": "2030-01-31T14:02:10Z",
    "note": None,
    "customer": {"id": 17, "email": "ann@example.com", "vip": False, "address": ADDRESS},
    "items": [ITEM] * 7,
    "totals": {"net": 87.5, "tax": 17.5, "currency": "GBP"},
}
STOCK = {"stock": {f"2030-01-{day:02}": day for day in range(1, 6)}}
BODY = json.dumps(ORDER | STOCK if "--map" in sys.argv else ORDER).encode()

type Drive = Callable[[dict[str, int]], dict[str, int]]
"""Takes each sidecar's port, and returns how many requests each got."""


def at_full_load(ports: dict[str, int]) -> dict[str, int]:
    """One sidecar has the processor for a second, and then the other."""
    requests = {}
    for name, port in ports.items():
        command = [require("wrk"), "-t1", f"-c{CONNECTIONS}", "-d1s"]
        report = subprocess.check_output([*command, f"http://127.0.0.1:{port}/orders/7"], text=True)
        requests[name] = int(re.findall(r"(\d+) requests in", report)[0])
    return requests


def at_rate(rate: int, ports: dict[str, int]) -> dict[str, int]:
    """The sidecars get a request each in turn, so that a noisy moment falls on both."""
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(port)) for port in ports.values()]
        for number, connection in product(range(rate * SECONDS), connections):
            connection.sendall(b"GET /orders/%d HTTP/1.1\r\nHost: shop\r\n\r\n" % number)
            while not connection.recv(65536).endswith(BODY[-9:]):
                pass
            time.sleep(1 / rate / len(connections))
    return dict.fromkeys(ports, rate * SECONDS)


def compare(mesh: Mesh, ports: dict[str, int], title: str, drive: Drive) -> None:
    processes = {name: psutil.Process(mesh.processes[name].pid) for name in ports}
    costs_us, calls, sampled = defaultdict(list), 0, 0
    for turn in range(ROUNDS):
        before_s = {name: proxies.cpu_seconds(process) for name, process in processes.items()}
        requests = drive(dict(sorted(ports.items(), reverse=turn % 2 == 1)))
        time.sleep(0.25)  # The last records are yet to be sent.
        for name, process in processes.items():
            used_s = proxies.cpu_seconds(process) - before_s[name]
            costs_us[name].append(used_s / requests[name] * 1e6)
        calls += requests["on"]
        sampled += sum(bool(record.fields) for record in records_of(mesh, Call))
        with Redis.from_url(mesh.redis_url) as redis:
            redis.delete(*(key for one in PARTITION_KEYS for key in (one.stream, one.backlog)))
    ratio = statistics.median(map(operator.truediv, costs_us["on"], costs_us["off"]))
    off_us, on_us = (statistics.median(costs_us[name]) for name in ("off", "on"))
    print(f"{title:12}{off_us:10.0f}{on_us:10.0f}{ratio:10.2f}{sampled / calls:10.1%}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        mesh.kill("diagnoser")
        backend, answer = (
            free_port(),
            f"default_type application/json; return 200 '{BODY.decode()}'",
        )
        start_nginx(mesh, "backend", f"server {{ listen 127.0.0.1:{backend}; {answer}; }}")
        ports = {}
        for name, learns in (("on", "true"), ("off", "false")):
            config = f"services: {{'{name}': {{learn_fields: {learns}}}}}"
            ports[name], _ = mesh.add_sidecar(name, backend, config=config)
            eventually(lambda name=name: fetch(ports[name]).status == 200)
        print(f"A sidecar's CPU in µs for a response of {len(BODY)} bytes, by `learn_fields`.")
        print(f"{'':12}{'off':>10}{'on':>10}{'ratio':>10}{'sampled':>10}")
        for rate in RATES:
            compare(mesh, ports, f"{rate} a second", partial(at_rate, rate))
        compare(mesh, ports, "Full load", at_full_load)


if __name__ == "__main__":
    main()
