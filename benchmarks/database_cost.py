"""What reading a database's protocol costs, and whether its load clients are counted exactly.

The CPU of a decoded query stands beside that of a relayed one and beside PgBouncer's, all in one
run. A relayed query is the same bytes through a sidecar that has no decoders.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
import psycopg

from benchmarks.support import proxies
from tests.support.databases import running_cache, running_mariadb
from tests.support.harness import Mesh, eventually, free_port, listens, require
from tests.support.postgres import running_postgres

ROUNDS, CLIENTS, QUERIES = 3, 8, 16_000
WITH_NO_DECODERS = """
import runpy
from meshsleuth.contracts.protocols import registry
registry.DECODERS = ()
runpy.run_module("meshsleuth.cli", run_name="__main__")
"""

type Load = Callable[[int], None]


def run(*command: object) -> None:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=True)
    assert "error" not in done.stderr.lower(), done.stderr


def pgbench(*flags: str, port: int) -> None:
    address = f"host=127.0.0.1 port={port} user=postgres dbname=postgres sslmode=disable"
    run(require("pgbench"), *flags, address)


def select_accounts(mode: str, port: int) -> None:
    pgbench("-nS", f"-M{mode}", f"-c{CLIENTS}", f"-t{QUERIES // CLIENTS}", port=port)


def slap(port: int) -> None:
    login = ["--no-defaults", "-h127.0.0.1", f"-P{port}", "-uapp", "-ps3cret-pass", "--skip-ssl"]
    load = [f"--concurrency={CLIENTS}", f"--number-of-queries={QUERIES}", "--create-schema=mysql"]
    run(
        require("mariadb-slap"),
        *login,
        *load,
        "--query=select priv from global_priv where user = 'app'",
    )


def get_keys(pipeline: int, port: int) -> None:
    flags = ["-p", port, "-c", CLIENTS, "-n", QUERIES, "-P", pipeline, "-t", "get", "-q"]
    run(require("redis-benchmark"), *flags)


def start_sidecars(mesh: Mesh, upstream: int) -> dict[str, int]:
    ports = {"decoded": mesh.add_sidecar("decoded", upstream)[0], "relayed": free_port()}
    inbound = f"--inbound=127.0.0.1:{ports['relayed']}=127.0.0.1:{upstream}"
    flags = ["sidecar", "--service=relayed", f"--redis={mesh.redis_url}", inbound]
    mesh.spawn("relayed", [sys.executable, "-c", WITH_NO_DECODERS, *flags])
    mesh.wait_until_ready()
    return ports


def start_pgbouncer(mesh: Mesh, upstream: int) -> int:
    port, as_nobody = free_port(), ["-u", "nobody"] if os.geteuid() == 0 else []
    (mesh.folder / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={upstream} user=postgres\n[pgbouncer]\n"
        f"listen_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        "server_tls_sslmode = disable\nlog_connections = 0\nlog_disconnections = 0\n"
    )
    if as_nobody:
        shutil.chown(mesh.folder, "nobody")
    mesh.spawn("pgbouncer", [require("pgbouncer"), *as_nobody, "pgbouncer.ini"])
    return port


def counted(mesh: Mesh, operation: str) -> Counter[str]:
    (service,) = (
        item for item in mesh.get("services?window=1h")["items"] if item["name"] == "decoded"
    )
    calls = sum(one["calls"] for one in service["operations"] if one["name"] == operation)
    return Counter(calls=calls, failed=service["failed_calls"])


def compare(label: str, mesh: Mesh, ports: dict[str, int], load: Load, operation: str) -> None:
    costs: dict[str, list[float]] = {name: [] for name in ports}
    before = counted(mesh, operation)
    for _ in range(ROUNDS):
        for name, port in ports.items():
            eventually(partial(listens, port))
            process = psutil.Process(mesh.processes[name].pid)
            cpu_before_s = proxies.cpu_seconds(process)
            load(port)
            proxies.wait_until_read(mesh)
            costs[name].append((proxies.cpu_seconds(process) - cpu_before_s) / QUERIES * 1e6)
    median = {name: statistics.median(values) for name, values in costs.items()}
    calls = eventually(
        lambda: (n := counted(mesh, operation) - before)["calls"] >= ROUNDS * QUERIES and n
    )
    print(
        f"{label}: {', '.join(f'{name} {cost:.0f} µs' for name, cost in median.items())}; "
        f"decoded is {median['decoded'] / median['relayed']:.2f} of relayed; "
        f"{calls['calls']:,} of {ROUNDS * QUERIES:,} counted, {calls['failed']} failed"
    )


def large_result(mesh: Mesh, port: int) -> None:
    process = psutil.Process(mesh.processes["decoded"].pid)
    peak = at_start = proxies.megabytes(process)
    with psycopg.connect(host="127.0.0.1", port=port, user="postgres", sslmode="disable") as db:
        for width, rows in ((1000, 10**6), (10**8, 10)):
            query = f"select repeat('x', {width}) from generate_series(1, {rows})"
            for number, _ in enumerate(db.cursor().stream(query)):
                if not number % max(1, rows // 1000):
                    peak = max(peak, proxies.megabytes(process))
            print(f"1 GB in {rows:,} rows: {peak - at_start:.1f} MB of growth")


def main() -> None:
    with (
        running_postgres() as server,
        tempfile.TemporaryDirectory() as folder,
        Mesh(Path(folder)) as mesh,
    ):
        pgbench("-i", port=server)
        ports = start_sidecars(mesh, server) | {"pgbouncer": start_pgbouncer(mesh, server)}
        large_result(mesh, ports["decoded"])
        for mode in ("simple", "extended", "prepared"):
            load = partial(select_accounts, mode)
            compare(f"pgbench, {mode}", mesh, ports, load, "SELECT pgbench_accounts")
    with (
        running_mariadb() as server,
        tempfile.TemporaryDirectory() as folder,
        Mesh(Path(folder)) as mesh,
    ):
        compare("mariadb-slap", mesh, start_sidecars(mesh, server), slap, "SELECT global_priv")
    with (
        running_cache("redis") as server,
        tempfile.TemporaryDirectory() as folder,
        Mesh(Path(folder)) as mesh,
    ):
        ports = start_sidecars(mesh, server)
        for pipeline in (1, 16):
            load = partial(get_keys, pipeline)
            compare(f"redis-benchmark, pipelines of {pipeline}", mesh, ports, load, "GET")


if __name__ == "__main__":
    main()
