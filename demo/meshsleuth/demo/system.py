"""The whole demo on loopback: Redis, the diagnoser, ten services, their sidecars, and Locust."""

import random
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from meshsleuth.common.addresses import Address, is_free
from meshsleuth.common.api_token import ensure_token
from meshsleuth.common.errors import UserError
from meshsleuth.contracts.api.client import DEFAULT_PORT, Client
from meshsleuth.contracts.api.ranking import Method, Ranking
from meshsleuth.demo.processes import ProcessGroup
from meshsleuth.demo.stack import CALLEES
from meshsleuth.demo.stack.bugs import FAULTS
from meshsleuth.loadtests.runner import Workload

CONFIG = Path(__file__).with_name("meshsleuth.yaml")
LOCUSTFILE = Path(__file__).with_name("locustfile.py")
LOAD_LIMIT_S = 3600
_USERS = 8
_START_TIMEOUT_S = 120
_MESHSLEUTH = (sys.executable, "-m", "meshsleuth.cli")
_HOST = "127.0.0.1"


def _free_addresses(first: int) -> Iterator[Address]:
    return filter(is_free, (Address(_HOST, port) for port in range(first, 32768)))


class DemoSystem:
    def __init__(self, processes: ProcessGroup, fault: str) -> None:
        self._processes = processes
        self._fault = fault
        ensure_token()
        # Below the ephemeral range, so no outgoing connection takes a port before we bind it.
        self._spare = _free_addresses(random.randrange(20_000, 32_000))
        self._api = next(_free_addresses(DEFAULT_PORT))
        self._redis = next(self._spare)
        self._doors = {name: next(self._spare) for name in CALLEES}
        self._apps = {name: next(self._spare) for name in CALLEES}
        self._redis_server = shutil.which("valkey-server") or shutil.which("redis-server")
        self.has_real_redis = self._redis_server is not None
        self.client = Client(f"http://{self._api}")
        self.shop_url = f"http://{self._doors['web']}"

    def start(self, report: Callable[[int, int], None]) -> None:
        """Return once every service can take traffic. `report` gets how many can, of how many."""
        self._start_redis()
        self._wait_until(lambda: _listens(self._redis))
        redis = f"--redis=redis://{self._redis}"
        self._processes.start(
            "diagnoser", [*_MESHSLEUTH, "diagnoser", f"--listen={self._api}", redis, "--name=demo"]
        )
        # A fresh install has no bytecode yet. One sidecar compiles it for the other nine.
        first, *others = CALLEES
        self._start_service(first, redis)
        self._wait_until(lambda: _listens(self._doors[first]))
        for name in others:
            self._start_service(name, redis)

        def all_ready() -> bool:
            listed = []
            with suppress(UserError):
                listed = self.client.get("/api/v1/services")["items"]
            ready = [
                s for s in listed if self._is_dead(s["name"]) or _listens(self._apps[s["name"]])
            ]
            report(len(ready), len(CALLEES))
            return len(ready) == len(CALLEES)

        self._wait_until(all_ready)

    def ranking(self, method: Method = "origin") -> Ranking:
        return self.client.get("/api/v1/ranking", Ranking, window="1h", method=method)

    def start_load(self) -> None:
        workload = Workload(LOCUSTFILE, self.shop_url, _USERS, LOAD_LIMIT_S)
        self._processes.start("locust", workload.command(), workload.environment(self.client))

    def check(self) -> None:
        self._processes.check()

    def _is_dead(self, name: str) -> bool:
        fault = FAULTS.get(self._fault)
        return fault is not None and fault.service == name and fault.operation is None

    def _start_redis(self) -> None:
        port = str(self._redis.port)
        if self._redis_server:
            command = [self._redis_server, "--bind", _HOST, "--port", port, "--save", ""]
        else:
            command = [sys.executable, "-m", "meshsleuth.demo.embedded_redis", port]
        self._processes.start("redis", command)

    def _start_service(self, name: str, redis: str) -> None:
        exits = {callee: next(self._spare) for callee in CALLEES[name]}
        otlp = next(self._spare)
        self._processes.start(
            f"{name}-sidecar",
            [
                *(*_MESHSLEUTH, "sidecar", f"--service={name}", redis, f"--config={CONFIG}"),
                f"--inbound={self._doors[name]}={self._apps[name]}",
                f"--otlp={otlp}",
                *(f"--outbound={to}={via}={self._doors[to]}" for to, via in exits.items()),
            ],
        )
        environment = {
            "DEMO_HOST": _HOST,
            "DEMO_PORT": str(self._apps[name].port),
            "DEMO_FAULT": self._fault,
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{otlp}",
            **{f"DEMO_{to.upper()}_URL": f"http://{via}" for to, via in exits.items()},
        }
        if not self._is_dead(name):
            command = [sys.executable, "-m", "meshsleuth.demo.stack", name]
            self._processes.start(name, command, environment)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        give_up = time.monotonic() + _START_TIMEOUT_S
        while not condition():
            self.check()
            if time.monotonic() > give_up:
                raise UserError("The demo did not start in time. It needs about 1.5 GB of memory.")
            time.sleep(0.1)


def _listens(address: Address) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def copy_stack(folder: Path) -> None:
    try:
        if folder.exists() and any(folder.iterdir()):
            raise UserError(f"--copy-to: {folder} is not empty. Name a new folder.")
        source = CONFIG.parent
        shutil.copytree(
            source / "stack", folder / "stack", ignore=shutil.ignore_patterns("*cache*")
        )
        for name in ("compose.yaml", "kubernetes.yaml", "Dockerfile", CONFIG.name, LOCUSTFILE.name):
            shutil.copyfile(source / name, folder / name)
    except OSError as error:
        raise UserError(f"--copy-to: cannot write {folder}: {error.strerror}.") from None


@contextmanager
def demo_system(fault: str) -> Iterator[DemoSystem]:
    with (
        tempfile.TemporaryDirectory(prefix="meshsleuth-demo-") as folder,
        closing(ProcessGroup(Path(folder))) as processes,
    ):
        yield DemoSystem(processes, fault)
