"""A container writes, closes and exits, and its sidecar delivers the rest."""

import queue
import random
import socket
import threading

import pytest

from meshsleuth.contracts.records import ABANDONED
from meshsleuth.sidecar.shutdown.last_bytes import deliver_last_bytes
from tests.sidecar.engines import RunningEngine
from tests.support.harness import eventually
from tests.support.servers import RawServer, connect, read_all, read_until

CONTENT = b"\0" + random.Random(0).randbytes(4_000_000)
UPLOAD = b"POST /results HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n\r\n" % len(CONTENT) + CONTENT


@pytest.fixture
def sidecar():
    with RunningEngine() as running:
        yield running


def container_exits(sidecar):
    """Return when the sidecar is done, with none of its sockets left."""
    sidecar.start(deliver_last_bytes(sidecar.engine, sidecar.monitor)).result(20)
    assert not sidecar.handlers()


def read_in_sips(connection):
    return b"".join(iter(lambda: connection.recv(256), b""))


@pytest.mark.parametrize("read", [read_all, read_in_sips])
@pytest.mark.parametrize("sent", [CONTENT, UPLOAD], ids=["raw", "http"])
def test_a_jobs_bytes_all_arrive_and_no_call_fails(sidecar, sent, read):
    heard = queue.Queue()

    def receive(connection):
        heard.put(read(connection))
        connection.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")

    with RawServer(receive) as server:
        with connect(sidecar.port_to(server.port, inbound=False)) as job:
            job.sendall(sent)

        container_exits(sidecar)

        assert heard.get(timeout=15) == sent
    assert not sidecar.monitor.open
    assert [call.reason for call in sidecar.calls if call.phase] == []


def test_a_connection_that_still_waits_to_be_accepted_is_delivered(sidecar):
    heard = queue.Queue()
    with RawServer(lambda connection: heard.put(read_all(connection))) as server:
        port = sidecar.port_to(server.port, inbound=False)

        async def job_is_quicker_than_the_sidecar():
            with connect(port) as job:
                job.sendall(b"last words")
            await deliver_last_bytes(sidecar.engine, sidecar.monitor)

        sidecar.start(job_is_quicker_than_the_sidecar()).result(20)

        assert heard.get(timeout=15) == b"last words"


def test_a_request_that_the_job_did_not_wait_for_is_recorded_and_blames_nobody(sidecar):
    with socket.create_server(("127.0.0.1", 0)) as slow:
        port = sidecar.port_to(slow.getsockname()[1], inbound=False)

        def job():
            with connect(port) as connection:
                connection.sendall(b"POST /done HTTP/1.1\r\nHost: x\r\n\r\n")

        sidecar.call(job)
        container_exits(sidecar)

    (call,) = sidecar.calls
    assert (call.operation, call.status, call.phase) == ("POST /done", None, None)
    assert call.flags & ABANDONED


def test_a_servers_last_response_arrives_and_passes(sidecar):
    response = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(CONTENT) + CONTENT
    written, heard = threading.Event(), queue.Queue()

    def answer(connection):
        read_until(connection, b"\r\n\r\n")
        connection.sendall(response)
        connection.close()
        written.set()

    with RawServer(answer) as server, connect(sidecar.port_to(server.port, inbound=True)) as client:
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        threading.Thread(target=lambda: heard.put(read_in_sips(client))).start()
        assert written.wait(15)

        container_exits(sidecar)

        assert heard.get(timeout=15) == response
    (call,) = sidecar.calls
    assert (call.status, call.phase, call.response_bytes) == (200, None, len(CONTENT))


def test_a_request_that_the_container_never_answered_fails(sidecar):
    with socket.create_server(("127.0.0.1", 0)) as service:
        client = connect(sidecar.port_to(service.getsockname()[1], inbound=True))
        client.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        eventually(lambda: sidecar.monitor.open)

    with client:
        container_exits(sidecar)

    assert [call.phase for call in sidecar.calls] == ["no_response"]
