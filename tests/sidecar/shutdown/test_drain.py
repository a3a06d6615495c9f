"""A sidecar leaves, and no request fails. Rules play no part here, so the ports are explicit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest

from meshsleuth.contracts.fleet.directory import Container, Directory
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.sidecar.peers.roster import Roster
from meshsleuth.sidecar.shutdown.drain import drain_connections
from meshsleuth.sidecar.shutdown.drain_policy import GRACE_S
from tests.sidecar.engines import RunningEngine
from tests.support import greeter
from tests.support.harness import eventually, fetch, free_port
from tests.support.postgres import running_postgres, session
from tests.support.servers import App, RawServer, connect, read_all, read_until

REQUEST = b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
BEFORE_THE_GRACE_ENDS_S = GRACE_S - 2


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as port:
        yield port


@pytest.fixture
def sidecar():
    with RunningEngine() as running:
        yield running


def leave(sidecar, release=lambda **_: None):
    sidecar.monitor.roster = Roster()
    return sidecar.start(drain_connections(sidecar.engine, sidecar.monitor, release))


def all_callers_have_sidecars():
    caller = Container("c1", "web-1", "web", "running", ["127.0.0.1"], [])
    heartbeat = Heartbeat("c1", "web", [], [], [], container="c1", transparent=True)
    return Roster([heartbeat], Directory([caller]))


class HeldRequest:
    """A request to a service, which answers when the test says so."""

    def __init__(self, sidecar, stack):
        arrived, self._may_end = threading.Event(), threading.Event()

        def serve(connection):
            read_until(connection, b"\r\n\r\n")
            arrived.set()
            self._may_end.wait(30)
            connection.sendall(OK)

        server = stack.enter_context(RawServer(serve))
        self._client = stack.enter_context(connect(sidecar.port_to(server.port, inbound=True)))
        self._client.sendall(REQUEST)
        assert arrived.wait(15)

    def end(self):
        self._may_end.set()
        return read_until(self._client, OK)


@pytest.mark.parametrize("sslmode", ["disable", "require"])
def test_a_request_keeps_its_quiet_transaction_in_both_sidecars(postgres, sslmode):
    with RunningEngine() as web, RunningEngine() as db, ExitStack() as stack:
        db.monitor.roster = all_callers_have_sidecars()
        port = web.port_to(db.port_to(postgres, inbound=True), inbound=False)
        pooled, spare = (stack.enter_context(session(port, sslmode)) for _ in range(2))
        request = HeldRequest(web, stack)
        assert pooled("begin") == "BEGIN"
        outsider = stack.enter_context(connect(db.port_to(postgres, inbound=True, peer="10.0.0.9")))

        leaving = [leave(web), leave(db)]

        # By the time that this idle one is closed, both sidecars have looked at the others.
        assert read_all(outsider) == b""
        assert pooled("select 6 * 7") == spare("select 6 * 7") == "42"
        assert pooled("commit") == "COMMIT"
        assert request.end() == OK
        for withdrawal in leaving:
            withdrawal.result(BEFORE_THE_GRACE_ENDS_S)
        assert [call.reason for call in web.calls + db.calls if call.phase] == []


@pytest.mark.parametrize("inbound", [False, True], ids=["a-worker's-sidecar", "the-database's"])
def test_a_transaction_that_no_request_holds_may_commit(sidecar, postgres, inbound):
    port = sidecar.port_to(postgres, inbound=inbound)
    with session(port, "disable") as busy, session(port, "disable") as idle:
        assert busy("begin") == "BEGIN"
        assert idle("select 2") == "2"

        leaving = leave(sidecar)

        eventually(lambda: len(sidecar.handlers()) < 2)
        assert busy("select 3 from pg_sleep(0.3)") == "3"
        assert busy("commit") == "COMMIT"
        leaving.result(BEFORE_THE_GRACE_ENDS_S)


def test_idle_connections_do_not_wait_for_the_grace_period(sidecar, postgres, processes):
    processes.start_redis()
    with ExitStack() as stack:
        app = stack.enter_context(App())
        stack.enter_context(session(sidecar.port_to(postgres, inbound=False), "disable"))
        silent, http, cache, worker = (
            stack.enter_context(connect(sidecar.port_to(port, inbound=False)))
            for port in (postgres, app.port, processes.redis_port, processes.redis_port)
        )
        http.sendall(REQUEST)
        read_until(http, b"\r\n\r\n")
        cache.sendall(b"*1\r\n$4\r\nPING\r\n")
        read_until(cache, b"PONG\r\n")
        worker.sendall(b"*3\r\n$5\r\nBRPOP\r\n$4\r\njobs\r\n$1\r\n0\r\n")

        leave(sidecar).result(BEFORE_THE_GRACE_ENDS_S)

        assert [read_all(client) for client in (silent, http, cache, worker)] == [b""] * 4
    assert not [call for call in sidecar.calls if call.phase]


def test_new_requests_stay_in_sight_while_a_pool_does(sidecar, postgres):
    released = []
    with session(sidecar.port_to(postgres, inbound=False), "disable") as pooled, App() as app:
        pooled("begin")
        http = connect(sidecar.port_to(app.port, inbound=False))
        http.sendall(REQUEST)

        leaving = leave(sidecar, lambda **sides: released.extend(sides))

        with http:
            read_all(http)
        assert released == ["outbound"]
        pooled("commit")
        leaving.result(BEFORE_THE_GRACE_ENDS_S)
    assert released == ["outbound", "inbound"]


def test_on_explicit_ports_a_request_under_way_can_still_call_out(sidecar):
    with ExitStack() as stack:
        callee = stack.enter_context(App())
        outbound = sidecar.port_to(callee.port, inbound=False, peer=None)
        request = HeldRequest(sidecar, stack)

        leaving = leave(sidecar, None)

        assert sidecar.call(lambda: not leaving.done())
        assert fetch(outbound).status == 200
        assert request.end() == OK
        leaving.result(BEFORE_THE_GRACE_ENDS_S)


def test_a_busy_grpc_client_moves_to_a_new_connection_and_no_call_fails(sidecar):
    direct, done = free_port(), threading.Event()
    server = greeter.serve(f"127.0.0.1:{direct}")
    # The client's second address stands for the direct way that the rules would open.
    target = f"ipv4:127.0.0.1:{sidecar.port_to(direct, inbound=False)},127.0.0.1:{direct}"
    with grpc.insecure_channel(target) as channel, ThreadPoolExecutor() as pool:
        say = channel.unary_unary("/test.Greeter/Say")

        def call_until_done():
            return {say(b"hi", timeout=10) for _ in iter(done.is_set, True)}

        callers = [pool.submit(call_until_done) for _ in range(3)]
        try:
            eventually(lambda: sidecar.calls)
            leave(sidecar).result(BEFORE_THE_GRACE_ENDS_S)
        finally:
            done.set()
        assert [caller.result() for caller in callers] == [{b"hi"}] * 3
    server.stop(0)
