"""A sidecar's memory when idle and with open connections, and its CPU when idle."""

import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.support import proxies
from tests.support.harness import Mesh
from tests.support.servers import connect, read_until

CONNECTIONS, IDLE_S = 1000, 30


def bare_import_mb() -> float:
    program = [sys.executable, "-c", "import mitmproxy.master; print(flush=True); input()"]
    with subprocess.Popen(program, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        megabytes = proxies.megabytes(psutil.Process(process.pid))
        process.communicate(b"\n")
    return megabytes


def main() -> None:
    resource.setrlimit(
        resource.RLIMIT_NOFILE, (8192, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
    )
    with tempfile.TemporaryDirectory() as folder, Mesh(Path(folder)) as mesh, ExitStack() as held:
        backend = proxies.start_backend(mesh)
        port, _ = mesh.add_sidecar(
            "sidecar", backend, None, f"--pid={mesh.processes['backend'].pid}"
        )
        mesh.wait_until_ready()
        sidecar = psutil.Process(mesh.processes["sidecar"].pid)
        time.sleep(3)
        before = proxies.cpu_seconds(sidecar)
        time.sleep(IDLE_S)
        print(f"Idle: {(proxies.cpu_seconds(sidecar) - before) / IDLE_S:.2%} of a core")
        idle, bare = proxies.megabytes(sidecar), bare_import_mb()
        print(f"Idle: {idle:.1f} MB; mitmproxy.master alone {bare:.1f} MB: {idle - bare:+.1f} MB")
        for _ in range(CONNECTIONS):
            connection = held.enter_context(connect(port))
            connection.sendall(b"GET / HTTP/1.1\r\nHost: shop\r\n\r\n")
            read_until(connection, b"}")
        print(f"With {CONNECTIONS:,} connections: {proxies.megabytes(sidecar) - idle:+.1f} MB")


if __name__ == "__main__":
    main()
