"""Real processes for tests and benchmarks: Redis, the diagnoser and sidecars."""

import http.client
import itertools
import json
import os
import random
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pytest

TOKEN = "test-token"
MESHSLEUTH = [sys.executable, "-m", "meshsleuth.cli"]

# Below the ephemeral range, so that no outgoing connection takes a port that we are about to bind.
# Each of pytest's workers has a range of its own.
_worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:]) % 4
_ports = itertools.count(10_000 + 2500 * _worker + random.randrange(500))


def free_port():
    for port in _ports:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port
    raise AssertionError


def require(*names):
    """Return the first of these programs that is installed. CI must have it."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    return missing(f"{' or '.join(names)} is not installed")


def missing(reason):
    return pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)


def eventually(probe, timeout_s=60):
    """Return the first true result.

    Until time runs out, a failed assertion, a failed connection and an item that is not there
    yet all count as false. Probe for the item that the test needs: an answer with an empty list
    in it is true.
    """
    give_up = time.monotonic() + timeout_s
    while True:
        late = time.monotonic() > give_up
        try:
            if result := probe():
                return result
        except (AssertionError, OSError, LookupError, http.client.HTTPException):
            if late:
                raise
        assert not late, f"still false after {timeout_s} s"
        time.sleep(0.03)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def fetch(port, path="/", method="GET", body=None, headers=None, timeout=20):
    if isinstance(body, dict | list):
        body = json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=timeout)
    try:
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return Reply(response.status, response.headers, response.read())
    finally:
        connection.close()


def new_trace():
    trace = secrets.token_hex(16)
    return trace, {"traceparent": f"00-{trace}-{secrets.token_hex(8)}-01"}


def run_cli(*arguments, env=None, timeout=120, cwd=None):
    return subprocess.run(
        [*MESHSLEUTH, *map(str, arguments)],
        env={**os.environ, "MESHSLEUTH_TOKEN": TOKEN, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        cwd=cwd,
    )


class Api:
    """A diagnoser's API on a loopback port."""

    def __init__(self, port):
        self.api_port = port
        self.url = f"http://127.0.0.1:{port}"

    def api(self, path, method="GET", body=None, headers=None):
        authorized = {"Authorization": f"Bearer {TOKEN}", **(headers or {})}
        return fetch(self.api_port, path, method, body, authorized)

    def get(self, path):
        reply = self.api(f"/api/v1/{path}")
        assert reply.status == 200, reply.body
        return reply.json

    def inject(self, **spec):
        reply = self.api("/api/v1/faults", "POST", spec)
        assert reply.status == 201, reply.body
        return reply.json

    def sidecar_counts(self):
        return {service["name"]: service["sidecars"] for service in self.get("services")["items"]}

    def transaction(self, trace, calls=1, verdict=None):
        def finished():
            found = self.get(f"transactions/{trace}")
            assert len(found["calls"]) >= calls, found
            assert verdict in (None, found["verdict"]), found
            return found

        return eventually(finished)

    def totals_reach(self, query="", **expected):
        def reached():
            ranking = self.get(f"ranking?{query}")
            totals = ranking["transactions"]
            assert {name: totals[name] for name in expected} == expected, (expected, ranking)
            return ranking

        return eventually(reached)


class Mesh(Api):
    def __init__(self, folder: Path):
        super().__init__(free_port())
        self.folder = folder
        self.redis_port = free_port()
        self.redis_url = f"redis://127.0.0.1:{self.redis_port}"
        self.redis_socket_url = f"unix://{folder}/redis.sock"
        self.processes = {}
        self._expected_sidecars = {}

    def spawn(self, name, command, env=None):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                env={**os.environ, "MESHSLEUTH_TOKEN": TOKEN, **(env or {})},
                cwd=self.folder,
                stdout=log,
                stderr=log,
            )
        return self.processes[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def stop(self, name):
        process = self.processes.pop(name)
        process.terminate()
        return process.wait(20)

    def start_redis(self, *more_options):
        server = require("valkey-server", "redis-server")
        options = ["--bind", "127.0.0.1", "--save", "", "--appendonly", "yes", *more_options]
        self.spawn("redis", [server, "--port", self.redis_port, *options])
        eventually(lambda: listens(self.redis_port))

    def start_diagnoser(self, env=None, name="diagnoser", port=None):
        listen = f"--listen=127.0.0.1:{port or self.api_port}"
        self.spawn(name, [*MESHSLEUTH, "diagnoser", listen, "--redis", self.redis_url], env)
        return Api(port or self.api_port)

    def add_sidecar(
        self, service, app=None, callees=None, *flags, config=None, name=None, prefix=()
    ):
        """Start a sidecar. Return its inbound port, and its outbound port for each callee."""
        door = free_port()
        exits = {callee: free_port() for callee in callees or {}}
        command = [*MESHSLEUTH, "sidecar", "--service", service, "--redis", self.redis_url, *flags]
        if app:
            command.append(f"--inbound=127.0.0.1:{door}=127.0.0.1:{app}")
        for callee, port in exits.items():
            command.append(f"--outbound={callee}=127.0.0.1:{port}=127.0.0.1:{callees[callee]}")
        if config:
            (self.folder / f"{service}.yaml").write_text(config)
            command.append(f"--config={service}.yaml")
        self.spawn(name or service, [*prefix, *command])
        self._expected_sidecars[service] = self._expected_sidecars.get(service, 0) + 1
        return door, exits

    def wait_until_ready(self):
        def ready():
            for name, process in self.processes.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} ended: {self.log(name)}")
            counts = self.sidecar_counts()
            assert all(counts.get(s) == n for s, n in self._expected_sidecars.items()), counts
            return self.api("/readyz").status == 200

        eventually(ready)

    def cli(self, *arguments, **options):
        return run_cli(*arguments, env={"MESHSLEUTH_URL": self.url}, **options)

    def __enter__(self):
        self.start_redis()
        self.start_diagnoser()
        return self

    def __exit__(self, *_):
        for process in self.processes.values():
            process.terminate()
        for name in list(self.processes):
            try:
                self.processes[name].wait(0.3)
            except subprocess.TimeoutExpired:
                self.kill(name)
        bugs = [log for log in self.folder.glob("*.log") if "bug in meshsleuth" in log.read_text()]
        assert not bugs, bugs[0].read_text()


def start_nginx(mesh, name, http_block):
    (mesh.folder / f"{name}.conf").write_text(f"""
        daemon off; master_process off; pid {name}.pid; error_log stderr;
        events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 100000000;
            client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
            uwsgi_temp_path uwsgi; scgi_temp_path scgi;
            {http_block}
        }}""")
    command = [require("nginx"), "-e", "stderr", "-p", mesh.folder, "-c", f"{name}.conf"]
    return mesh.spawn(name, command)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
