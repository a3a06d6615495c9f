"""Two network namespaces on one wire, for sidecars that need no Docker."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from meshsleuth.contracts.fleet.directory import OWN_GROUP
from tests.support.harness import eventually, missing, require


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
