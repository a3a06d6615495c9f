import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from aiohttp import web

from tests.support.harness import TOKEN, run_cli
from tests.support.servers import App

pytestmark = pytest.mark.slow

PICKY = """
from itertools import count
from locust import {user}, task

numbers = count()

class Shopper({user}):
    @task
    def browse(self):
        path = "/bad" if next(numbers) % 4 == 0 else "/good"
        with self.client.get(path, catch_response=True) as response:
            if path == "/bad":
                response.failure("the total is wrong")
"""


@pytest.fixture
def shop(mesh):
    with App() as app:
        door, _ = mesh.add_sidecar("web", app.port)
        mesh.wait_until_ready()
        yield f"http://127.0.0.1:{door}"


@pytest.mark.parametrize(
    ("user", "workers"), [("HttpUser", 1), ("FastHttpUser", 1), ("HttpUser", 2)]
)
def test_locusts_failures_land_on_their_own_transactions(mesh, shop, user, workers):
    (mesh.folder / "locustfile.py").write_text(PICKY.format(user=user))

    flags = ["--users=5", "--requests=40", f"--workers={workers}", "--json"]
    done = mesh.cli("load", "--host", shop, *flags, cwd=mesh.folder)

    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert (result["requests"], result["failures"], result["verdicts"]) == (40, 10, 10)
    assert result["common_failures"] == [
        {"request": "GET /bad", "error": "the total is wrong", "count": 10}
    ]
    assert 0 < result["latency_p50_ms"] <= result["latency_p99_ms"] <= result["latency_max_ms"]
    (suspect,) = mesh.totals_reach(passed=30, failed=10)["ranking"]
    assert (suspect["operation"], suspect["passed"]) == ("GET /bad", 0)
    assert "the total is wrong" in suspect["why"]


TIMED = """
from itertools import count
from locust import User, events, task

class Timed(User):
    @task
    def fire(self):
        for n in range(1, 101):
            error = f"[red]\\x1b]0;x\\x07\\r\\x9b\\u202e order {n}, password=hunter"
            events.request.fire(
                request_type="GET", name=f"/orders/{n}\\x1b[2J", response_time=10 * n,
                exception=Exception(error if n > 3 else "rare") if n < 9 else None,
                response_length=0,
            )
        self.environment.runner.quit()
"""


def test_it_ends_with_latencies_and_the_commonest_failures_as_plain_text(chain, tmp_path):
    (tmp_path / "locustfile.py").write_text(TIMED)

    done = chain.mesh.cli("load", "--users=1", "--verbose", cwd=tmp_path)

    totals, latencies, _, _, first, second, *_ = map(str.split, done.stdout.splitlines())
    assert " ".join(totals) == "100 requests, 8 failed."
    assert " ".join(latencies) == "Latency: p50 500 ms, p95 950 ms, p99 990 ms, max 1,000 ms."
    assert " ".join(first) == "5 GET /orders/? [2J [red] ]?;x order ?, password=***"
    assert (second[0], second[-1]) == ("3", "rare")
    assert f"`meshsleuth rank --url {chain.mesh.url}`" in done.stdout
    assert "/orders/1 [2J" in done.stderr
    assert (done.stdout + done.stderr).replace("\n", "").isprintable()


def test_a_copy_of_the_hook_works_with_plain_locust(mesh, shop):
    (mesh.folder / "locustfile.py").write_text(PICKY.format(user="HttpUser"))
    with open(mesh.cli("load", "--hook").stdout.strip()) as hook:  # noqa: PTH123
        source = hook.read()
    assert "import meshsleuth" not in source
    assert "from meshsleuth" not in source
    (mesh.folder / "hook.py").write_text(source)
    flags = ["--headless", "-u1", "-t1s", "--stop-timeout=5", "--json", f"--host={shop}"]

    done = subprocess.run(
        [sys.executable, "-m", "locust", "-f", "locustfile.py,hook.py", *flags],
        cwd=mesh.folder,
        env=os.environ | {"MESHSLEUTH_URL": mesh.url, "MESHSLEUTH_TOKEN": TOKEN},
        capture_output=True,
        timeout=60,
    )

    failures = sum(row["num_failures"] for row in json.loads(done.stdout))
    assert failures > 0
    mesh.totals_reach(failed=failures)


USER = (
    "from locust import HttpUser, constant, task\nclass U(HttpUser):\n wait_time = constant(0.1)\n"
)


@pytest.mark.parametrize(
    ("source", "limit", "words"),
    [
        (USER + " @task\n def t(self): raise KeyError('oops')", "--seconds=1", "KeyError: 'oops'"),
        (USER + " @task\n def t(self): raise KeyError('oops')", "--requests=5", "KeyError: 'oops'"),
        (USER + " @task\n def t(self): pass", "--seconds=1", "sent no request"),
        ("import no_such_package", "--seconds=1", "No module named 'no_such_package'"),
        ("", "--seconds=1", "No User class found"),
    ],
    ids=["raises", "raises-with-a-count", "idle", "import", "empty"],
)
def test_a_broken_locustfile_fails_with_locusts_own_error(chain, tmp_path, source, limit, words):
    (tmp_path / "load.py").write_text(source)
    done = chain.mesh.cli("load", "-f", tmp_path / "load.py", limit, "--host=http://127.0.0.1:1")
    assert done.returncode == 2
    assert words in done.stderr


def test_a_missing_locustfile_is_named(tmp_path):
    done = run_cli("load", "--url=http://127.0.0.1:1", cwd=tmp_path)
    assert done.returncode == 2
    assert "no locustfile at locustfile.py" in done.stderr


def test_a_locustfile_in_utf16_is_refused_with_that_cause(tmp_path):
    (tmp_path / "locustfile.py").write_text(USER, "utf-16")
    done = run_cli("load", "--url=http://127.0.0.1:1", cwd=tmp_path)
    assert done.returncode == 2
    assert "UTF-16, which Python cannot read" in done.stderr


OWN_CLIENTS = """
import socket, time, urllib.request
import httpx, requests
from locust import User, task
from locust.exception import StopUser

def raw(url):
    with socket.create_connection(("127.0.0.1", int(url.split(":")[2].split("/")[0]))) as door:
        door.sendall(b"GET /raw HTTP/1.1\\r\\nHost: web\\r\\n\\r\\n")
        door.recv(1000)

class Shopper(User):
    @task
    def browse(self):
        for send, path, is_wrong in {steps}:
            started = time.monotonic()
            send(self.host + path)
            self.environment.events.request.fire(
                request_type="own", name=path, response_length=0,
                response_time=(time.monotonic() - started) * 1000,
                exception=ValueError("the total is wrong") if is_wrong else None,
            )
        raise StopUser
"""


def test_failures_of_a_locustfiles_own_client_land_on_their_transactions(mesh, shop):
    senders = ("requests.get", "httpx.get", "urllib.request.urlopen")
    steps = "".join(f"({send}, '/good', False), ({send}, '/bad', True), " for send in senders)
    (mesh.folder / "locustfile.py").write_text(OWN_CLIENTS.format(steps=f"[{steps}]"))

    done = mesh.cli("load", "--host", shop, "--users=1", "--requests=6", "--json", cwd=mesh.folder)

    result = json.loads(done.stdout)
    assert (result["failures"], result["verdicts"], result["unlinked_failures"]) == (3, 3, 0)
    (suspect,) = mesh.totals_reach(passed=3, failed=3)["ranking"]
    assert (suspect["operation"], suspect["passed"]) == ("GET /bad", 0)


def test_load_says_which_failures_cannot_reach_the_ranking(mesh, shop):
    steps = "[(requests.get, '/good', False), (raw, '/raw', True), (raw, '/raw', True)]"
    (mesh.folder / "locustfile.py").write_text(OWN_CLIENTS.format(steps=steps))

    done = mesh.cli("load", "--host", shop, "--users=1", "--requests=3", cwd=mesh.folder)

    said = " ".join(done.stdout.split())
    assert "2 of the 2 failures cannot reach the ranking" in said
    assert "own /raw: the total is wrong" in said
    assert "says what is to blame" not in said
    mesh.totals_reach(passed=3, failed=0)


GRPC_CLIENT = """
import grpc, grpc.experimental.gevent
from locust import User, task
from locust.exception import StopUser

grpc.experimental.gevent.init_gevent()

class Shopper(User):
    @task
    def browse(self):
        channel = grpc.insecure_channel(self.host.removeprefix("http://"))
        for method in ("Good", "Bad"):
            channel.unary_unary(f"/shop.Cart/{method}")(b"", metadata=[("user", "ann")])
            self.environment.events.request.fire(
                request_type="grpc", name=method, response_time=1000, response_length=0,
                exception=ValueError("the total is wrong") if method == "Bad" else None,
            )
        raise StopUser
"""


def test_failures_of_a_grpc_client_land_on_their_transactions(mesh):
    answer = grpc.unary_unary_rpc_method_handler(lambda request, context: b"")
    cart = grpc.method_handlers_generic_handler("shop.Cart", {"Good": answer, "Bad": answer})
    server = grpc.server(ThreadPoolExecutor(1), [cart])
    door, _ = mesh.add_sidecar("web", server.add_insecure_port("127.0.0.1:0"))
    server.start()
    try:
        mesh.wait_until_ready()
        (mesh.folder / "locustfile.py").write_text(GRPC_CLIENT)
        flags = [f"--host=http://127.0.0.1:{door}", "--users=1", "--requests=2"]
        mesh.cli("load", *flags, cwd=mesh.folder)
    finally:
        server.stop(0)

    (suspect,) = mesh.totals_reach(passed=1, failed=1)["ranking"]
    assert suspect["operation"].endswith("shop.Cart/Bad")


SHAPED = """
from locust import HttpUser, LoadTestShape, constant, task

class Shopper(HttpUser):
    wait_time = constant(0.05)

    @task
    def browse(self):
        self.client.get("/good")

class TwoMinutes(LoadTestShape):
    def tick(self):
        if self.get_run_time() < 120:
            return (0 if self.get_run_time() < {idle_s} else 2), 10
"""


@pytest.mark.timeout(50)
@pytest.mark.parametrize("workers", [1, 2])
def test_a_long_shape_stops_after_the_seconds_given(mesh, shop, workers):
    (mesh.folder / "locustfile.py").write_text(SHAPED.format(idle_s=0))

    done = mesh.cli("load", "--host", shop, "--seconds=1", f"--workers={workers}", cwd=mesh.folder)

    assert done.returncode == 0, done.stderr
    assert "stopped before its LoadTestShape had ended" in " ".join(done.stdout.split())
    assert ", 0 failed" in done.stdout


@pytest.mark.timeout(50)
def test_a_shape_that_starts_with_no_users_stops_after_the_requests_given(mesh, shop):
    (mesh.folder / "locustfile.py").write_text(SHAPED.format(idle_s=1.5))

    done = mesh.cli("load", "--host", shop, "--requests=10", "--json", cwd=mesh.folder)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["requests"] == 10


VISITS = """
import gevent
from locust import HttpUser, task

class Shopper(HttpUser):
    @task
    def visit(self):
        for _ in range(10):
            self.client.get("/good")
            gevent.sleep(0.5)

    def on_stop(self):
        self.client.get("/logout")
"""


@pytest.mark.parametrize("workers", [1, 2])
def test_at_the_request_limit_no_task_goes_on_and_each_user_logs_out(tmp_path, workers):
    paths = []

    async def note(request):
        paths.append(request.path)
        return web.Response()

    (tmp_path / "locustfile.py").write_text(VISITS)
    with App() as app:
        app.routes |= {"/good": note, "/logout": note}
        flags = [f"--host=http://127.0.0.1:{app.port}", "--url=http://127.0.0.1:1", "--users=2"]
        done = run_cli("load", *flags, "--requests=6", f"--workers={workers}", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert sorted(paths) == ["/good"] * 6 + ["/logout"] * 2


def test_load_says_that_undelivered_verdicts_leave_transactions_passed(tmp_path):
    (tmp_path / "locustfile.py").write_text(USER + " @task\n def t(self): self.client.get('/')")
    flags = ["--host=http://127.0.0.1:1", "--url=http://127.0.0.1:1", "--requests=3"]
    said = " ".join(run_cli("load", *flags, cwd=tmp_path).stdout.split())
    assert "3 verdicts could not be delivered" in said
    assert "says what is to blame" not in said


BUSY = """
import time
from locust import FastHttpUser, between, task

class Shopper(FastHttpUser):
    wait_time = between(0.01, 0.05)

    @task
    def browse(self):
        self.client.get("/busy")
        busy_until = time.process_time() + 0.003
        while time.process_time() < busy_until:
            pass
"""


def test_the_end_of_a_busy_load_cuts_no_request_off(mesh):
    arrived = []

    async def note(request):
        arrived.append(request.path)
        return web.Response()

    (mesh.folder / "locustfile.py").write_text(BUSY)
    with App() as app:
        app.routes["/busy"] = note
        flags = f"--host=http://127.0.0.1:{app.port}", "--users=30", "--seconds=2", "--json"
        done = mesh.cli("load", *flags, cwd=mesh.folder)

    assert json.loads(done.stdout)["requests"] == len(arrived) > 0
