"""What the engine does with a connection's sockets, whatever it carries."""

import gc
import os
import queue
import socket

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.protocols.duplex import DuplexLayer
from meshsleuth.sidecar.proxy.endpoint import Endpoint
from tests.sidecar.engines import RunningEngine
from tests.support.harness import eventually, free_port, missing
from tests.support.servers import RawServer, connect, read_all, read_until, reset

REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"


@pytest.fixture
def sidecar():
    with RunningEngine() as running:
        yield running


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("no_collector")
@pytest.mark.parametrize(
    ("sent", "answer"),
    [
        pytest.param(REQUEST, b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", id="short-cut"),
        pytest.param(REQUEST, b"HTTP/1.0 200 OK\r\n\r\nok", id="until-the-close"),
        pytest.param(b"\0query\r\n\r\n", b"reply", id="relayed"),
    ],
)
def test_a_closed_connection_is_freed_without_the_collector(sidecar, sent, answer):
    def count():
        return sum(
            type(found) is Endpoint or DuplexLayer in type(found).__mro__
            for found in gc.get_objects()
        )

    before = count()
    with RawServer(lambda c: (read_until(c, b"\r\n\r\n"), c.sendall(answer))) as server:
        with connect(sidecar.port_to(server.port, inbound=True)) as client:
            client.sendall(sent)
            assert read_all(client) == answer

        eventually(lambda: count() == before)


def test_bytes_before_a_reset_reach_a_reader_that_is_behind(sidecar):
    sent, done = b"\0" + os.urandom(200_000), queue.Queue()

    def send_and_reset(connection):
        connection.sendall(sent)
        done.get(timeout=15)
        reset(connection)

    with RawServer(send_and_reset) as server, socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(15)
        client.connect(("127.0.0.1", sidecar.port_to(server.port, inbound=True, peer=None)))
        (handler,) = eventually(sidecar.handlers)
        eventually(lambda: sidecar.call(handler.client.bytes_to_send) > len(sent) - 16_384)
        done.put(None)
        eventually(lambda: handler.closed)

        received = b""
        while len(received) < len(sent):
            received += client.recv(65536)
        assert received == sent
        with pytest.raises(ConnectionResetError):
            client.recv(1)


def test_the_connection_to_the_service_carries_the_legs_mark(sidecar):
    with socket.socket() as probe:
        try:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, 1)
        except PermissionError:
            missing("marking a socket needs NET_ADMIN")
    with socket.create_server(("127.0.0.1", 0)) as service:
        route, port = (
            Route(True, "app", Address(*service.getsockname()), "10.0.0.9", mark=7),
            free_port(),
        )
        sidecar.start(
            sidecar.engine.listen_at(Address("127.0.0.1", port), lambda _: route)
        ).result()
        with connect(port):
            (handler,) = eventually(sidecar.handlers)

            assert handler.server._sock.getsockopt(socket.SOL_SOCKET, socket.SO_MARK) == 7


def test_a_refused_connect_is_reported_with_its_leg(sidecar):
    failed, closed_port = queue.Queue(), free_port()
    sidecar.engine.on_connect_failed = failed.put
    with connect(sidecar.port_to(closed_port, inbound=True)) as client:
        assert failed.get(timeout=15).upstream.port == closed_port
        with pytest.raises(ConnectionResetError):
            client.recv(1)
