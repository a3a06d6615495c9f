"""A sidecar's memory while 1 GB streams through it to a reader that is slower than the server.

Also its growth for each of many readers that stall.
"""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from benchmarks.support import proxies
from tests.support.harness import Mesh
from tests.support.servers import RawServer, connect, read_until

BLOCK, BLOCKS = bytes(1_000_000), 1000
STALL_S, BYTES_PER_S = 3, 60e6
STALLED_READERS = 30
REQUEST = b"GET /download HTTP/1.1\r\nHost: x\r\n\r\n"


def serve(connection):
    read_until(connection, b"\r\n\r\n")
    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (len(BLOCK) * BLOCKS))
    for _ in range(BLOCKS):
        connection.sendall(BLOCK)


def growth_for_each_stalled_reader(port: int, process: psutil.Process) -> float:
    before = process.memory_info().rss
    with ExitStack() as stack:
        for _ in range(STALLED_READERS):
            stack.enter_context(connect(port)).sendall(REQUEST)
        time.sleep(STALL_S)
        return (process.memory_info().rss - before) / STALLED_READERS / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as f, Mesh(Path(f)) as mesh, RawServer(serve) as server:
        port = proxies.sidecar(mesh, server.port)
        process = psutil.Process(mesh.processes["sidecar"].pid)
        peak = at_start = proxies.megabytes(process)
        with connect(port) as client:
            client.sendall(REQUEST)
            time.sleep(STALL_S)
            received, started = 0, time.monotonic()
            while piece := client.recv(len(BLOCK)):
                received += len(piece)
                peak = max(peak, proxies.megabytes(process))
                time.sleep(max(0, started + received / BYTES_PER_S - time.monotonic()))
        mesh.totals_reach(passed=1)
        each_kib = growth_for_each_stalled_reader(port, process)
    print(
        f"{received / 1e9:.2f} GB: {at_start:.1f} MB at start, {peak - at_start:.1f} MB of growth"
    )
    print(f"{STALLED_READERS} readers that stall: {each_kib:.0f} KiB each")


if __name__ == "__main__":
    main()
