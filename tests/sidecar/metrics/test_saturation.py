"""What a sidecar reports of its service's CPU limit, its accept queue and its host."""

import os
import socket
from contextlib import ExitStack

import pytest

from meshsleuth.contracts.metrics.measurements import CpuLimit
from meshsleuth.contracts.records import Call, Sample
from meshsleuth.sidecar.metrics.saturation import throttled_share
from meshsleuth.sidecar.procfs.host_load import load_between, parse_totals
from tests.sidecar.metrics.streams import records_of
from tests.support.harness import Mesh, eventually
from tests.support.servers import connect, read_until


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        pytest.param(CpuLimit(0.5, 10, 1), CpuLimit(0.5, 20, 9), 0.8, id="throttled"),
        pytest.param(CpuLimit(0.5, 10, 1), CpuLimit(0.5, 10, 1), 0, id="idle"),
        pytest.param(CpuLimit(0.5, 10, 1), CpuLimit(None), 0, id="no-limit"),
        pytest.param(CpuLimit(None), CpuLimit(0.5, 90, 80), None, id="just-limited"),
        pytest.param(CpuLimit(0.5, 10, 1), None, None, id="unknown"),
    ],
)
def test_throttled_share(before, after, expected):
    assert throttled_share(before, after) == expected


def totals(at_s, busy_shares, waited_s, runnable, allowed):
    def line(name, busy, cores):
        return f"{name} {100 * at_s * busy:.0f} 0 0 {100 * at_s * (cores - busy):.0f} 0 0 0 0 0 0\n"

    cores = "".join(line(f"cpu{number}", busy, 1) for number, busy in enumerate(busy_shares))
    stat = f"{line('cpu ', sum(busy_shares), 2)}{cores}intr 5\nprocs_running {runnable + 1}\n"
    pressure = waited_s and b"some avg10=0.00 total=%d\nfull total=0\n" % (at_s * waited_s * 1e6)
    return parse_totals(stat.encode(), pressure, allowed, at_s)


@pytest.mark.parametrize(
    ("busy_shares", "waited_s", "runnable", "allowed", "expected"),
    [
        pytest.param((0.1, 0.1), 0.01, 0, {0, 1}, (2, 0.1, 0.01), id="idle"),
        pytest.param((1, 1), 0.02, 2, {0, 1}, (2, 1, 0.02), id="full-and-no-more"),
        pytest.param((1, 1), 1, 8, {0, 1}, (2, 1, 3), id="saturated"),
        pytest.param((0.02, 0), 0.9, 0, {0, 1}, (2, 0.01, 0.01), id="a-throttled-container"),
        pytest.param((0, 1), 1, 4, {1}, (1, 1, 3), id="pinned-to-the-busy-core"),
        pytest.param((0, 1), 1, 4, {0}, (1, 0, 0), id="pinned-to-the-idle-core"),
        pytest.param((1, 1), None, 8, {0, 1}, (2, 1, None), id="no-pressure-file"),
    ],
)
def test_host_load(busy_shares, waited_s, runnable, allowed, expected):
    before, after = (totals(at_s, busy_shares, waited_s, runnable, allowed) for at_s in (1, 2))

    assert load_between(before, after) == pytest.approx(expected)


def test_a_sidecar_on_explicit_ports_reports_its_queue_its_host_and_its_fields(tmp_path):
    def queue_reaches(length):
        known = (sample for sample in records_of(mesh, Sample) if sample.saturation)
        hosted = (sample for sample in known if sample.saturation.host_cores)
        return next((s for s in hosted if s.saturation.unaccepted_connections == length), None)

    with ExitStack() as stack:
        server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        mesh = stack.enter_context(Mesh(tmp_path))
        mesh.kill("diagnoser")
        port, _ = mesh.add_sidecar("shop", server.getsockname()[1])
        eventually(lambda: queue_reaches(0))
        for _ in range(3):
            stack.enter_context(connect(port)).sendall(b"GET /orders HTTP/1.1\r\n\r\n")
        sample = eventually(lambda: queue_reaches(3))
        for _ in range(3):
            accepted = stack.enter_context(server.accept()[0])
            read_until(accepted, b"\r\n\r\n")
            accepted.sendall(
                b'HTTP/1.1 200 OK\r\nContent-Type: text/json\r\nContent-Length: 8\r\n\r\n{"id":1}'
            )
        (call,) = eventually(lambda: [call for call in records_of(mesh, Call) if call.fields])

    assert sample.saturation.host_cores == len(os.sched_getaffinity(0))
    assert sample.instance == call.instance
    assert call.fields == ("$ object", "$.id number")
