"""What the attachers know of a stack, for the sidecars and the diagnoser.

A compose project has one attacher, which publishes the whole directory. In a cluster each pod and
each Service is a *part* of its own, so that a change costs its readers only that part.
"""

from collections.abc import Iterable
from typing import Final, Literal

import msgspec

from meshsleuth.contracts.fleet.decoding import readable

OWN_GROUP: Final = 61337
"""Our containers' group. It marks a sidecar's own connections, and opens Redis's socket."""

type State = Literal["created", "running", "exited", "removed"]


class Container(msgspec.Struct):
    """A container of a compose project, or a pod."""

    id: str
    name: str
    service: str
    state: State
    addresses: list[str]
    ports: list[int]
    """Those that listen beyond loopback."""
    exit_code: int | None = None
    oom_killed: bool = False
    skipped: str | None = None
    """Why it gets no sidecar."""
    problem: str | None = None
    """Why its sidecar does not start."""
    held: bool = False
    """Its sidecar is starting."""
    endpoints: list[str] = []
    """Each address and port that is known to accept. A port may be open on one IP version only."""
    restarts: int = 0
    """By its restart policy, since it was last started by hand."""
    last_exit_code: int | None = None
    """Kept while it runs again, so that a crash loop has a cause at any moment."""

    @property
    def fate(self) -> str | None:
        if self.state in ("created", "running"):
            return None
        if self.oom_killed:
            return "was killed for lack of memory"
        return f"exited with status {self.exit_code}" if self.state == "exited" else "was removed"


class VirtualService(msgspec.Struct):
    """A Kubernetes Service: a name, and mostly an address, that stands for some pods."""

    name: str
    service: str
    """The workload behind it. With several or none, its own name."""
    addresses: list[str]
    """Empty if it is headless."""
    backends: dict[int, list[str]] = {}
    """By its port, the address and port of each pod that gets new connections."""
    unready: list[str] = []
    """The addresses of its other pods, which may still have older connections."""
    outage: str | None = None
    """Why it has no backend, in words that follow the service's name."""


class Directory(msgspec.Struct):
    containers: list[Container] = []
    outsiders: list[str] = []
    """IPv4 addresses on the project's networks that are not the project's."""
    virtual_services: list[VirtualService] = []
    service_networks: list[str] = []
    """IPv4 networks in which the Services of all namespaces have their addresses."""


class _StoredDirectory(msgspec.Struct):
    containers: list[msgspec.Raw] = []
    outsiders: list[str] = []
    virtual_services: list[msgspec.Raw] = []
    service_networks: list[str] = []


def decode_directory(stored: bytes | None) -> Directory:
    for found in readable([stored] if stored else [], _StoredDirectory):
        virtual_services = readable(found.virtual_services, VirtualService)
        containers = readable(found.containers, Container)
        return Directory(containers, found.outsiders, virtual_services, found.service_networks)
    return Directory()


def merged(parts: Iterable[Directory]) -> Directory:
    whole = Directory()
    for part in parts:
        whole.containers += part.containers
        whole.outsiders += part.outsiders
        whole.virtual_services += part.virtual_services
        whole.service_networks += part.service_networks
    return whole
