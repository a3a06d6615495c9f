"""`healthy` means healthy: what the counts of finished calls miss shows under its real cause."""

import asyncio
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest
from aiohttp import web

from tests.support.harness import eventually, fetch, free_port, listens, start_nginx
from tests.support.servers import App, connect, planned

pytestmark = pytest.mark.slow


def answer_to(connection):
    with suppress(ConnectionError):
        connection.sendall(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
        return connection.recv(999)


def test_a_sidecar_with_too_few_descriptors_says_whom_it_turned_away(mesh):
    with App() as app, ExitStack() as stack:
        door, _ = mesh.add_sidecar("shop", app.port)
        mesh.wait_until_ready()
        resource.prlimit(mesh.processes["shop"].pid, resource.RLIMIT_NOFILE, (256, 256))

        served = 0
        for _ in range(200):
            with suppress(ConnectionError):
                served += bool(answer_to(stack.enter_context(connect(door))))

        assert 100 <= served < 128
        words = f"sidecar of shop ran out of file descriptors, and turned away {200 - served} "
        eventually(lambda: words in mesh.get("ranking")["summary"])
        assert mesh.totals_reach(passed=served, failed=0)["status"] == "no_data"
        assert "the limit of open files is 256" in mesh.log("shop")


def test_a_check_that_matches_nothing_is_named(mesh):
    config = """
    checks:
      - {service: qoutes, status: 200}
      - {service: quotes, operation: GET /prise, status: 200}
      - {service: quotes, operation: GET /price, status: 200}
    """
    with App() as app:
        door, _ = mesh.add_sidecar("quotes", app.port, config=config)
        mesh.wait_until_ready()
        fetch(door, "/price")

        ranking = mesh.totals_reach(passed=1)

        assert ranking["quality"]["unmatched_checks"] == ["qoutes", "quotes GET /prise"]
        assert "The checks on qoutes, quotes GET /prise have matched no call" in ranking["summary"]
        assert "The check on qoutes has matched no call" in mesh.cli("status").stdout


def test_calls_that_stay_open_are_blamed_on_the_end_of_their_chain(fresh_chain):
    mesh = fresh_chain.mesh

    def order(**quote):
        plan = planned(calls=[{"to": "orders", "calls": [{"to": "quotes", **quote}]}])
        return fetch(fresh_chain.door, headers=plan)

    for _ in range(10):
        order()
    assert mesh.totals_reach(passed=10)["status"] == "healthy"

    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(order, hang=True)

        def blames_quotes():
            ranking = mesh.get("ranking")
            entries = [(entry["service"], entry["symptom"]) for entry in ranking["ranking"]]
            assert (ranking["status"], entries) == ("suspects", [("quotes", "stalled")])
            return ranking["quality"]["stalled_calls"] == 4

        eventually(blames_quotes, 14)
        fresh_chain.quotes.release.set()

    eventually(lambda: mesh.get("ranking")["quality"]["stalled_calls"] == 0)


def test_open_calls_whose_usual_time_is_unknown_leave_no_data(mesh):
    with App() as app, ThreadPoolExecutor(1) as pool:
        door, _ = mesh.add_sidecar("shop", app.port)
        mesh.wait_until_ready()
        fetch(door)
        pool.submit(fetch, door, "/report", headers=planned(hang=True))

        ranking = eventually(lambda: (r := mesh.get("ranking"))["quality"]["stalled_calls"] and r)

        assert ranking["status"] == "no_data"
        assert "call to shop GET /report" in ranking["summary"]
        app.release.set()


def test_a_user_who_leaves_early_fails_no_call_that_is_cancelled_in_turn(mesh):
    """nginx drops its own call when the user leaves."""

    async def takes_a_while(_):
        await asyncio.sleep(1)
        return web.Response()

    def visit(timeout):
        with suppress(TimeoutError):
            fetch(door, "/page", timeout=timeout)

    with App() as app, ThreadPoolExecutor(12) as pool:
        app.routes["/page"] = takes_a_while
        app_door, _ = mesh.add_sidecar("app", app.port)
        door, exits = mesh.add_sidecar("nginx", port := free_port(), {"app": app_door})
        proxy = f"location / {{ proxy_pass http://127.0.0.1:{exits['app']}; }}"
        start_nginx(mesh, "proxy", f"server {{ listen 127.0.0.1:{port}; {proxy} }}")
        mesh.wait_until_ready()
        eventually(lambda: listens(port))

        for round_ in (1, 2):  # In the first, users leave before the usual time is known.
            list(pool.map(visit, [0.4, 20, 20] * 4))
            assert mesh.totals_reach(passed=12 * round_, failed=0)["status"] == "healthy"
