"""Under load, each of our parts is killed, frozen and restarted, in an order that a seed picks.

MESHSLEUTH_SEED picks another order. A sidecar with explicit ports is the only way to its service,
so requests fail while it is dead or frozen. tests/compose shows that a transparent one is not.
"""

import os
import random
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import pytest
from redis import Redis

from tests.reliability.link import Link
from tests.support.harness import Mesh, eventually, fetch, free_port
from tests.support.servers import App, planned

pytestmark = pytest.mark.slow

SEED = int(os.environ.get("MESHSLEUTH_SEED", "1"))
MAX_REQUESTS = 20_000


class Load:
    """One request after another, with the status that each got."""

    def __init__(self, port):
        self.statuses, self._port = [], port
        self.going = threading.Lock()
        self._done = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        while len(self.statuses) < MAX_REQUESTS and not self._done.wait(0.015):
            with self.going:
                try:
                    status = fetch(self._port, headers=planned(calls=[{"to": "quotes"}])).status
                except OSError:
                    status = None
                self.statuses.append(status)

    def goes_on(self, requests=40):
        before = len(self.statuses)
        eventually(lambda: len(self.statuses) >= before + requests)
        return self.statuses[before:]

    def stop(self):
        self._done.set()


class Rig:
    def __init__(self, folder, stack):
        self.mesh = mesh = Mesh(folder)
        stack.push(mesh)
        mesh.start_redis()
        self.redis = stack.enter_context(Redis.from_url(mesh.redis_url))
        self.link = stack.enter_context(Link(mesh.redis_port))
        mesh.redis_url = f"redis://127.0.0.1:{self.link.port}"
        web, quotes = stack.enter_context(App()), stack.enter_context(App())
        mesh.start_diagnoser()
        mesh.start_diagnoser(name="second", port=free_port())
        quotes_door, _ = mesh.add_sidecar("quotes", quotes.port)
        door, web.exits = mesh.add_sidecar("web", web.port, {"quotes": quotes_door})
        mesh.wait_until_ready()
        self.door, self.load = door, Load(door)
        stack.callback(self.load.stop)

    @contextmanager
    def killed(self, name):
        command = self.mesh.processes[name].args
        self.mesh.kill(name)
        yield
        self.mesh.spawn(name, command)

    @contextmanager
    def frozen(self, name):
        self.mesh.processes[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.mesh.processes[name].send_signal(signal.SIGCONT)

    @contextmanager
    def full(self, _):
        self.redis.config_set("maxmemory", 1)
        yield
        self.redis.config_set("maxmemory", 0)

    @contextmanager
    def cut(self, _):
        self.link.cut()
        yield
        self.link.mend()

    def totals(self):
        ranking = self.mesh.get("ranking?window=10m")
        totals = ranking["transactions"]
        return totals["passed"] + totals["failed"] + totals["incomplete"], ranking

    def every_request_counts_once(self):
        with self.load.going:
            eventually(lambda: self.totals()[0] == len(self.load.statuses))
            return self.totals()[1]


@pytest.fixture
def rig(tmp_path):
    with ExitStack() as stack:
        yield Rig(tmp_path, stack)


def test_the_stack_keeps_serving_and_each_transaction_counts_once(rig):
    mishaps = [
        (how, part) for how in (rig.killed, rig.frozen) for part in ("redis", "diagnoser", "second")
    ]
    mishaps += [(rig.full, "redis"), (rig.cut, "redis")]
    chance = random.Random(SEED)
    chance.shuffle(mishaps)

    for how, part in mishaps:
        eventually(lambda: rig.mesh.api("/readyz").status == 200)
        fault = {"kind": "abort", "service": "quotes", "ttl_s": 0.3}
        eventually(lambda fault=fault: rig.mesh.api("/api/v1/faults", "POST", fault).status == 201)
        expiry = time.monotonic() + fault["ttl_s"]
        with how(part):
            eventually(lambda expiry=expiry: time.monotonic() > expiry)
            with rig.load.going:
                pass  # The request in flight may have met the fault.
            assert set(rig.load.goes_on(chance.randrange(20, 80))) == {200}, (how.__name__, part)

    ranking = rig.every_request_counts_once()
    assert None not in rig.load.statuses
    eventually(lambda: rig.totals()[1]["transactions"]["failed"] >= 1)
    assert ranking["quality"]["dropped_records"] == 0
    rig.load.stop()
    statuses = rig.load.statuses
    eventually(lambda: rig.totals()[1]["transactions"]["failed"] == statuses.count(502))


def test_what_a_sidecar_loses_is_reported(rig):
    rig.load.goes_on()
    with rig.frozen("quotes"):
        eventually(lambda: rig.totals()[1]["quality"]["silent_services"] == ["quotes"])
    rig.load.goes_on()
    rig.every_request_counts_once()

    # It dies with records that it could not send, so its caller's are all that is left of them.
    rig.link.cut()
    unsent = len(rig.load.goes_on())
    with rig.killed("quotes"):
        rig.link.mend()
    eventually(lambda: rig.load.statuses[-1] == 200 and rig.load.goes_on(1) == [200])
    assert rig.every_request_counts_once()["transactions"]["incomplete"] >= unsent - 1

    # A sidecar that is told to stop hands in all that it has.
    with rig.load.going:
        command = rig.mesh.processes["web"].args
        assert rig.mesh.stop("web") == 0
        rig.mesh.spawn("web", command)
        rig.mesh.wait_until_ready()
    assert set(rig.load.goes_on()) == {200}
    rig.every_request_counts_once()
