"""What the attacher knows of a compose project, for the sidecars and the diagnoser."""

from typing import Final, Literal

import msgspec

from meshsleuth.contracts.fleet.decoding import readable

OWN_GROUP: Final = 61337
"""Our containers' group. It marks a sidecar's own connections, and opens Redis's socket."""

type State = Literal["created", "running", "exited", "removed"]


class Container(msgspec.Struct):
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


class Directory(msgspec.Struct):
    containers: list[Container] = []
    outsiders: list[str] = []
    """IPv4 addresses on the project's networks that are not the project's."""


class _StoredDirectory(msgspec.Struct):
    containers: list[msgspec.Raw] = []
    outsiders: list[str] = []


def decode_directory(stored: bytes | None) -> Directory:
    for found in readable([stored] if stored else [], _StoredDirectory):
        return Directory(readable(found.containers, Container), found.outsiders)
    return Directory()
