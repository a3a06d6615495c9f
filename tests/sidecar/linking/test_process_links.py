"""Links with no id: by the calling process, by a database transaction, by a connection's opener."""

import asyncio

import pytest

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.launching.messages import Owners
from meshsleuth.contracts.protocols.parts import Delivered, Exchange, Message
from meshsleuth.contracts.protocols.tcp import ByteRelay
from meshsleuth.sidecar.calls.open_call import Route
from meshsleuth.sidecar.linking.sessions import Session
from meshsleuth.sidecar.recording.outbox import Outbox
from tests.sidecar.monitors import monitor_for

UNACCEPTED = 0


class Service:
    def __init__(self):
        self.now = 0.0
        self.monitor = monitor_for("web", Outbox("boot"), lambda: self.now)

    def request(self, process=None):
        route = Route(True, "web", Address("web", 80), process=process)
        return self.monitor.begin_request(route, "GET", "/", {})[0]

    def answer(self, request):
        request.status = 200
        self.monitor.answered(request)


class Connection:
    """One of the service's connections to its database."""

    def __init__(self, service, process=None):
        self.monitor = service.monitor
        self.route = Route(False, "db", Address("db", 5432), process=process)
        self.session = Session()

    def call(self, operation="SELECT", *, in_transaction=False):
        """Return the parent that the call is given, and how it was found."""
        exchange = Exchange(operation)
        exchange.in_transaction = in_transaction
        call = self.monitor.begin_call(self.route, ByteRelay, exchange, self.session)
        found = call.parent, call.link
        self.monitor.answered(call)
        return found


@pytest.fixture
def service():
    return Service()


def test_a_call_belongs_to_the_one_request_that_its_process_holds(service):
    requests = {process: service.request(process) for process in (11, 12, 13)}
    service.request(UNACCEPTED)

    for process in (12, 11, 13, 11):
        assert Connection(service, process).call() == (requests[process], "observed")


def test_a_kept_connection_follows_its_process_to_the_next_request(service):
    connection, first = Connection(service, 11), service.request(11)
    assert connection.call() == (first, "observed")
    service.answer(first)
    second, _ = service.request(11), service.request(12)

    assert connection.call() == (second, "observed")


@pytest.mark.parametrize(("pause_s", "is_its"), [(0.01, True), (1.0, False)])
def test_a_message_that_its_response_has_overtaken_stays_with_its_request(service, pause_s, is_its):
    connection, request, _ = Connection(service, 11), service.request(11), service.request(12)
    connection.call()
    service.answer(request)
    service.now += pause_s

    assert connection.call("publish orders")[0] is (request if is_its else None)


def test_a_program_that_a_request_starts_calls_for_that_request(service):
    request = service.request(11)
    Connection(service, 11).call()

    assert Connection(service, 99).call() == (request, "inferred")


@pytest.mark.parametrize("first_is_answered", [True, False])
def test_a_known_request_takes_no_calls_from_one_that_was_not_looked_up(service, first_is_answered):
    connection, first = Connection(service, 11), service.request(11)
    connection.call()
    service.monitor._linker.lookups_rest_until = 5.0
    if first_is_answered:
        service.answer(first)
    second = service.request()

    parent, link = connection.call()

    assert link == "inferred"
    assert parent is second or not first_is_answered


def test_a_process_with_several_requests_narrows_the_guess_to_those(service):
    own = [service.request(11), service.request(11)]
    service.request(12)

    parent, link = Connection(service, 11).call()

    assert parent in own
    assert link == "inferred"


def test_a_worker_that_holds_no_request_takes_none_from_the_others(service):
    first, _ = service.request(11), service.request(12)
    Connection(service, 11).call()
    service.answer(first)

    assert Connection(service, 11).call()[0] is None


def test_requests_that_a_front_server_holds_may_be_served_by_another_process(service):
    behind_nginx = service.request(1)

    assert Connection(service, 11).call() == (behind_nginx, "inferred")


def test_a_database_transaction_stays_with_the_request_that_began_it(service):
    connection, earlier = Connection(service), service.request()
    connection.call()
    service.answer(earlier)
    owner = service.request()
    connection.call("BEGIN")
    service.request()

    for operation in ("UPDATE", "COMMIT"):
        # `BEGIN` was a guess, and so are the links that rest on it.
        assert connection.call(operation, in_transaction=True) == (owner, "inferred")


@pytest.mark.parametrize(
    ("operation", "after_s", "is_still_its_own"),
    [
        pytest.param("COMMIT", 0.01, True, id="commit-just-after-the-response"),
        pytest.param("ROLLBACK", 5.0, False, id="rollback-much-later"),
        pytest.param("SELECT", 0.01, False, id="left-open-by-the-driver"),
    ],
)
def test_a_transaction_that_outlasts_its_request(service, operation, after_s, is_still_its_own):
    connection, first = Connection(service), service.request()
    connection.call("BEGIN")
    service.answer(first)
    service.now += after_s
    second = service.request()

    parent, _ = connection.call(operation, in_transaction=True)

    assert parent is (first if is_still_its_own else second)


def test_the_process_overrules_a_transaction_that_was_guessed_wrongly(service):
    connection, _ = Connection(service), service.request(12)
    connection.call("BEGIN")
    own, connection.route.process = service.request(11), 11

    assert connection.call("UPDATE", in_transaction=True) == (own, "observed")


def test_a_connection_stays_with_the_request_that_opened_it(service):
    opener, first = service.request(), Connection(service)
    first.call("connect")
    service.request()

    assert [first.call() for _ in range(3)] == [(opener, "inferred")] * 3


def test_a_connection_that_outlives_its_opener_is_a_pools(service):
    opener, connection = service.request(), Connection(service)
    connection.call("connect")
    service.answer(opener)
    later = service.request()

    assert connection.call() == (later, "inferred")
    assert connection.session.opener is None


def test_an_answer_that_is_too_late_for_one_call_serves_the_next(service):
    own, other, connection = service.request(), service.request(), Connection(service)
    inodes = {id(own.route): 1, id(other.route): 2, id(connection.route): 3}

    async def ask_a_busy_attacher():
        answer = asyncio.Future()
        service.monitor.owners.enable(lambda route: inodes[id(route)], lambda _: answer)
        await service.monitor.owners.look_up(connection.route)
        assert connection.call()[1] == "inferred"
        answer.set_result(Owners(0, {1: 11, 2: 12, 3: 11}, processes=2))
        await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})

    asyncio.run(ask_a_busy_attacher())

    assert connection.call() == (own, "observed")


def test_a_request_that_was_waiting_is_looked_up_again_when_a_free_process_calls(service):
    service.request(12)
    waiting, connection = service.request(), Connection(service, 11)
    inodes = iter([UNACCEPTED, 1])

    async def find(_):
        return Owners(0, {1: 11}, processes=2)

    service.monitor.owners.enable(lambda _: next(inodes), find)
    for _ in range(2):
        assert service.monitor.owners.is_due(connection.route)
        asyncio.run(service.monitor.owners.look_up(connection.route))

    assert connection.call() == (waiting, "observed")
    assert not service.monitor.owners.is_due(connection.route)


@pytest.mark.parametrize(
    "first_inode",
    [pytest.param(None, id="handshake-not-over"), pytest.param(1, id="accept-not-over")],
)
def test_a_request_that_one_look_up_missed_is_looked_up_again(service, first_inode):
    service.request(12)
    missed, connection = service.request(), Connection(service, 11)
    inode, by_inode = first_inode, {}

    async def find(_):
        return Owners(0, by_inode, processes=2)

    service.monitor.owners.enable(lambda _: inode, find)
    asyncio.run(service.monitor.owners.look_up(Connection(service, 12).route))
    inode, by_inode = 1, {1: 11}

    assert service.monitor.owners.is_due(connection.route)
    asyncio.run(service.monitor.owners.look_up(connection.route))
    assert connection.call() == (missed, "observed")


def test_a_request_that_is_never_found_does_not_hold_up_every_call(service):
    service.request()
    route, look_ups = Connection(service, 11).route, 0

    async def find(_):
        return Owners(0, {}, processes=2)

    service.monitor.owners.enable(lambda _: 1, find)
    for _ in range(20):
        if service.monitor.owners.is_due(route):
            asyncio.run(service.monitor.owners.look_up(route))
            look_ups += 1

    assert look_ups == 3


class Pool(Service):
    """Celery's pool, whose processes acknowledge a task as they start it."""

    broker = Route(False, "broker", Address("broker", 5672))

    def deliver(self):
        self.now += 0.001
        delivery = Delivered(Message("celery", task="send_receipt"), tag=object())
        return self.monitor.begin_work(self.broker, ByteRelay, delivery, None)

    def start(self, task):
        self.now += 0.001
        self.monitor.works.acknowledge(task, self.now)
        self.now += 0.001
        return task

    def connect(self, process):
        connection = Connection(self, process)
        return connection, connection.call("connect")[0]


@pytest.fixture
def pool():
    """Each of its two processes has run some tasks, and has connected anew for each."""
    pool = Pool()
    for process in (11, 12) * 5:
        task = pool.start(pool.deliver())
        assert pool.connect(process)[1] is task
    return pool


def test_a_pools_connection_stays_with_the_task_that_opened_it(pool):
    first, second = pool.deliver(), pool.deliver()
    pool.start(first)
    connection, _ = pool.connect(11)
    pool.start(second)

    assert [connection.call()[0] for _ in range(3)] == [first] * 3
    assert pool.connect(12)[1] is second


def test_a_task_that_started_while_a_process_was_busy_runs_in_another(pool):
    earlier, first, second = pool.deliver(), pool.deliver(), pool.deliver()
    pool.start(earlier)
    busy, _ = pool.connect(11)
    pool.start(first)
    busy.call()
    pool.start(second)

    assert [pool.connect(process)[1] for process in (11, 12)] == [second, first]
