"""Two network namespaces on one wire, for sidecars that need no Docker."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import msgspec
import redis

from meshsleuth.contracts.fleet.directory import OWN_GROUP
from meshsleuth.contracts.fleet.heartbeats import Heartbeat
from meshsleuth.contracts.redis import keys
from tests.support.harness import Mesh, eventually, missing, require


class Namespace:
    def __init__(self, mesh, name, ipv4, ipv6):
        self._mesh = mesh
        self.name, self.ipv4, self.ipv6 = name, ipv4, ipv6
        self.holder = mesh.spawn(f"{name}-namespace", ["unshare", "--net", "sleep", "infinity"])
        self.path = Path(f"/proc/{self.holder.pid}/ns/net")
        eventually(lambda: not self.path.samefile("/proc/self/ns/net"))

    def run(self, *command):
        inside = ["nsenter", f"--net={self.path}", *map(str, command)]
        return subprocess.run(inside, check=True, capture_output=True, text=True).stdout

    def bring_up(self):
        self.run("ip", "link", "set", "lo", "up")
        self.run("ip", "address", "add", f"{self.ipv4}/24", "dev", "eth0")
        self.run("ip", "address", "add", f"{self.ipv6}/64", "dev", "eth0", "nodad")
        self.run("ip", "link", "set", "eth0", "up")

    def call(self, function, *arguments, **options):
        """A socket that the function makes stays in this namespace, whichever thread uses it."""

        def inside():
            with self.path.open() as namespace:
                os.setns(namespace.fileno(), os.CLONE_NEWNET)
            return function(*arguments, **options)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def start_sidecar(self, preamble=""):
        """Run `meshsleuth sidecar --transparent`, after the Python code in the preamble."""
        program = (
            f"{preamble}\nimport runpy\nrunpy.run_module('meshsleuth.cli', run_name='__main__')"
        )
        command = ["nsenter", f"--net={self.path}", "setpriv", f"--regid={OWN_GROUP}"]
        command += ["--keep-groups", sys.executable, "-c", program, "sidecar", "--transparent"]
        command += [f"--service={self.name}", f"--redis={self._mesh.redis_socket_url}"]
        (self._mesh.folder / f"{self.name}.log").unlink(missing_ok=True)
        self._mesh.spawn(self.name, command)

    def wait_for_sidecar(self):
        eventually(lambda: "is running" in self._mesh.log(self.name))

    def set_elements(self, name):
        return self.run("nft", "list", "set", "inet", "meshsleuth", name)


def wired_pair(mesh):
    for program in ("ip", "nft", "nsenter", "setpriv", "unshare"):
        require(program)
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        missing("needs the right to make network namespaces")
    web = Namespace(mesh, "web", "10.77.0.1", "fd77::1")
    db = Namespace(mesh, "db", "10.77.0.2", "fd77::2")
    web.run("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", db.holder.pid)
    web.bring_up()
    db.bring_up()
    return web, db


class Network(ExitStack):
    def __init__(self, folder, preamble="", sides=("web", "db")):
        super().__init__()
        self.mesh = Mesh(folder)
        self.push(self.mesh.__exit__)
        self.web, self.db = wired_pair(self.mesh)
        self.mesh.start_redis("--unixsocket", "redis.sock")
        self.start_sidecars(preamble, sides)

    def start_sidecars(self, preamble="", sides=("web", "db")):
        for side in sides:
            getattr(self, side).start_sidecar(preamble)
        for side in sides:
            getattr(self, side).wait_for_sidecar()

    def listen(self, host, **options):
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        server = self.db.call(socket.create_server, (host, 0), family=family, **options)
        server.settimeout(10)
        return self.enter_context(server)

    def connect(self, host, server, timeout=10, source_port=0):
        address = (host, server if isinstance(server, int) else server.getsockname()[1])
        source = ("", source_port) if source_port else None
        return self.enter_context(self.web.call(socket.create_connection, address, timeout, source))

    def exchange(self, host, server, source_port=0):
        """Return the client's socket and the server's, after a byte has gone each way."""
        client = self.connect(host, server, source_port=source_port)
        client.sendall(b"?")
        served = self.enter_context(server.accept()[0])
        served.settimeout(10)
        assert served.recv(1) == b"?"
        served.sendall(b"!")
        assert client.recv(1) == b"!"
        return client, served

    def carriers(self, client):
        """Name the sides whose sidecar holds a socket of the connection."""
        port = client.getpeername()[1]
        return [
            side.name
            for side in (self.web, self.db)
            if side.name in self.mesh.processes
            and f"pid={self.mesh.processes[side.name].pid},"
            in side.run("ss", "-Htnp", f"dport = {port}")
        ]

    def heartbeat(self, side):
        with redis.Redis(port=self.mesh.redis_port) as stored:
            beats = [msgspec.json.decode(b, type=Heartbeat) for b in stored.hvals(keys.HEARTBEATS)]
        return next(beat for beat in beats if beat.service == side.name)
