import socket
from contextlib import suppress

from tests.sidecar.engines import RunningEngine
from tests.support.harness import eventually
from tests.support.servers import connect


def test_a_reader_that_stalls_holds_no_more_than_the_stated_cap():
    with RunningEngine() as sidecar, socket.create_server(("127.0.0.1", 0)) as stalled:
        port = sidecar.port_to(stalled.getsockname()[1], inbound=False)
        with connect(port) as writer:
            writer.setblocking(False)
            (handler,) = eventually(sidecar.handlers)

            def is_pushed_back():
                with suppress(BlockingIOError):
                    writer.send(bytes(2**22))
                    return False
                return handler.server.congested

            eventually(is_pushed_back)

            assert 0 < len(handler.server.unsent) <= 128 * 1024
            # The kernel may go one segment over its mark.
            assert sidecar.call(handler.server.bytes_to_send) <= 256 * 1024


def test_an_answer_that_a_busy_sidecar_has_not_read_yet_misses_no_deadline():
    with RunningEngine() as sidecar, socket.create_server(("127.0.0.1", 0)) as listener:
        port = sidecar.port_to(listener.getsockname()[1], inbound=True)
        with connect(port) as client, listener.accept()[0] as server:
            client.sendall(b"GET / HTTP/1.1\r\nHost: app\r\n\r\n")
            assert server.recv(1000)
            (handler,) = sidecar.handlers()

            def wake_up_after_the_deadline():
                server.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
                eventually(handler.has_news)
                (call,) = sidecar.monitor.open
                call.progressed -= call.deadline_s
                sidecar.engine.enforce_deadlines(sidecar.monitor)

            sidecar.call(wake_up_after_the_deadline)

            (call,) = eventually(lambda: sidecar.calls)
            assert (call.status, call.phase) == (204, None)


def test_a_writer_is_pushed_back_before_it_gets_far_ahead():
    """Whatever is ahead of the network when a container exits is lost."""

    def bytes_taken(port):
        taken = 0
        with connect(port) as writer, suppress(TimeoutError):
            writer.settimeout(0.3)
            while True:
                taken += writer.send(bytes(2**16))
        return taken

    with RunningEngine() as sidecar, socket.create_server(("127.0.0.1", 0)) as stalled:
        stalled.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
        port = stalled.getsockname()[1]

        # Over plain loopback, the writer's own buffer alone takes 2.5 MB.
        assert bytes_taken(sidecar.port_to(port, inbound=False)) < 2_000_000
