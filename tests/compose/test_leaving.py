"""A container that exits, a new configuration and `detach` cut nothing short."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tests.compose.observing import Observers, run_to_end
from tests.support.harness import eventually
from tests.support.stacks import DOCKER_MARKS, nftables_tables, started_at

pytestmark = DOCKER_MARKS

QUIET_S = 3
"""Far longer than a sidecar lets an idle connection live, once it is leaving."""
OPEN_TRANSACTIONS = "select count(*) from pg_stat_activity where state = 'idle in transaction'"


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Observers(tmp_path_factory.mktemp("leaving"), "legacy") as stack:
        stack.watch("up", "--", "app", "db", "client", "stranger")
        stack.wait_until_healthy("db")
        assert stack.curl("client", "http://app:8000/pool") == '"1"'
        yield stack


def test_jobs_that_write_and_exit_at_once_lose_no_byte(stack):
    jobs = stack.create_jobs("upload proxied 4000000 0", count=2)

    statuses = [status for _ in range(5) for status in run_to_end(jobs)]

    def uploads():
        sizes = json.loads(stack.curl("client", "http://app:8000/uploads"))
        return len(sizes) >= len(statuses) and sizes

    assert statuses == [0] * 10
    assert eventually(uploads) == [4_000_000] * 10


def test_a_jobs_last_call_is_recorded(stack):
    """The callee has no sidecar, so only the job's own can tell."""
    stack.run("stranger", "sh", "-c", "python -m http.server 80 >/dev/null 2>&1 &")
    eventually(lambda: stack.run("stranger", "nc", "-z", "localhost", 80).returncode == 0)

    assert run_to_end(stack.create_jobs("request proxied stranger 80", count=3)) == [0] * 3

    def calls():
        stranger = stack.service("stranger")
        return stranger["calls"] + stranger["background_calls"]

    eventually(lambda: calls() == 3)


@contextmanager
def open_transactions(stack, gate):
    """Two requests each hold a transaction: on a pool's connection, and on a new one."""

    def count():
        return stack.run("db", "psql", "-Ath", "localhost", "-c", OPEN_TRANSACTIONS).stdout.strip()

    with ThreadPoolExecutor() as pool:
        requests = [
            pool.submit(stack.curl, client, f"http://app:8000/transaction/{kind}/{gate}")
            for client, kind in (("client", "pooled"), ("stranger", "new"))
        ]
        try:
            eventually(lambda: count() == "2")
            yield
            time.sleep(QUIET_S)
        finally:
            stack.write(gate, "")
    assert [json.loads(request.result()) for request in requests] == [["BEGIN", "COMMIT"]] * 2


def test_a_new_configuration_restarts_nothing_and_cuts_no_transaction(stack):
    def processes():
        containers = {one: started_at(one) for one in stack.ours()}
        return containers, [stack.sidecar_of(service) for service in ("app", "db", "client")]

    before = processes()
    check = "checks: [{service: app, operation: GET /pool, status: [204]}]\n"
    stack.write("meshsleuth.yaml", (stack.folder / "meshsleuth.yaml").read_text() + check)

    with open_transactions(stack, "reloaded"):
        stack.watch("attach")

    assert processes() == before
    assert stack.service("app")["failed_calls"] == 0
    stack.curl("stranger", "http://app:8000/pool")
    eventually(lambda: stack.service("app")["failed_calls"] == 1)


def test_detach_lets_a_request_finish_its_transaction(stack):
    assert stack.unseen("app") == []

    with ThreadPoolExecutor() as pool, open_transactions(stack, "detached"):
        detached = pool.submit(stack.cli, "detach")
        eventually(lambda: stack.route("app", "db", 5432) == stack.route("db") == "direct")

    detached.result()
    assert stack.ours() == []
    assert "meshsleuth" not in "".join(nftables_tables(stack.id_of("app")))
