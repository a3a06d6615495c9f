"""CPU for a unary gRPC call and for a Redis command, beside other proxies'.

Also: a sidecar's memory while a gRPC reader stalls.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import grpc
import psutil

from benchmarks.support import proxies
from tests.support import greeter
from tests.support.harness import Mesh, eventually, free_port, listens, require

ROUNDS, AT_ONCE, GRPC_CALLS, COMMANDS, STALL_S = 3, 16, 2400, 40_000, 10


def call_grpc(port: int) -> int:
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        say = channel.unary_unary("/test.Greeter/Say")
        for _ in range(GRPC_CALLS // AT_ONCE):
            for call in [say.future(b"hello", wait_for_ready=True) for _ in range(AT_ONCE)]:
                call.result(20)
    return GRPC_CALLS


def call_redis(port: int) -> int:
    flags = ["-p", port, "-c", AT_ONCE, "-n", COMMANDS, "-t", "get", "-q"]
    subprocess.run([require("redis-benchmark"), *map(str, flags)], check=True, capture_output=True)
    return COMMANDS


def compare(label: str, mesh: Mesh, ports: dict[str, int], drive: Callable[[int], int]) -> None:
    costs: dict[str, list[float]] = {name: [] for name in ports}
    for _ in range(ROUNDS):
        for name, port in ports.items():
            eventually(lambda port=port: listens(port))
            process = psutil.Process(mesh.processes[name].pid)
            before = proxies.cpu_seconds(process)
            calls = drive(port)
            costs[name].append((proxies.cpu_seconds(process) - before) / calls * 1e6)
    median = {name: statistics.median(values) for name, values in costs.items()}
    for name, cost in median.items():
        print(
            f"{label}: {name} {cost:.0f} µs; the sidecar takes {median['sidecar'] / cost:.2f} of it"
        )


def stall(mesh: Mesh, port: int) -> None:
    process = psutil.Process(mesh.processes["sidecar"].pid)
    peak = at_start = proxies.megabytes(process)
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        stream = channel.unary_stream("/test.Greeter/Count")(b"1000 1000000")
        received = len(next(stream))
        time.sleep(STALL_S)
        for message in stream:
            peak = max(peak, proxies.megabytes(process))
            received += len(message)
    print(f"{STALL_S} s stalled in {received / 1e9:.0f} GB: {peak - at_start:.1f} MB of growth")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        backend = free_port()
        mesh.spawn("greeter", [sys.executable, greeter.__file__, f"127.0.0.1:{backend}"])
        ports = {"traefik": proxies.traefik(mesh, backend, "h2c")}
        ports["sidecar"] = proxies.sidecar(mesh, backend)
        stall(mesh, ports["sidecar"])
        ports["mitmdump"] = proxies.stock_http2(mesh, backend)
        compare("gRPC", mesh, ports, call_grpc)
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh:
        backend = free_port()
        mesh.spawn("cache", [require("redis-server"), "--port", backend, "--bind", "127.0.0.1"])
        ports = {"traefik": proxies.traefik(mesh, backend, "tcp")}
        ports["sidecar"] = proxies.sidecar(mesh, backend)
        compare("Redis", mesh, ports, call_redis)


if __name__ == "__main__":
    main()
