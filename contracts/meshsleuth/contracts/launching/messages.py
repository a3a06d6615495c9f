"""The messages. None is stored, and all three roles run from one image."""

from typing import Final

import msgspec

from meshsleuth.common.addresses import Address
from meshsleuth.contracts.metrics.measurements import Measurements

MAX_MESSAGE_BYTES: Final = 2**17


class Launch(msgspec.Struct, tag=True):
    """Its descriptors: the network namespace, the listening socket, and the container's pidfd."""

    container: str
    service: str
    redis_url: str
    config: str | None
    group: int
    """The id that the container's network namespace sees as `OWN_GROUP`."""
    is_pod: bool = False


class Configure(msgspec.Struct, tag=True):
    """A sidecar applies this configuration. The launcher reads it, for its next sidecars."""

    config: str | None


class Leave(msgspec.Struct, tag=True):
    """Let open requests finish, and end."""


class Measured(msgspec.Struct, tag=True):
    measurements: Measurements


class Measure(msgspec.Struct, tag=True):
    """Asks for a `Measured`."""


class FindOwners(msgspec.Struct, tag=True):
    """Asks which of the container's processes hold these sockets."""

    number: int
    inodes: list[int]
    anew: bool = False
    """Also look at processes that have only just started, which costs more."""


class Owners(msgspec.Struct, tag=True):
    number: int
    """That of the question."""
    by_inode: dict[int, int]
    processes: int
    """How many the container has."""


class Status(msgspec.Struct, tag=True):
    """A sidecar sends this once it carries traffic, on each change, and to each new attacher."""

    config: str | None = None
    """The last one that it has tried."""
    problem: str | None = None
    """Why it did not start, or could not apply that configuration."""
    addresses: list[str] = []
    endpoints: list[Address] = []
    """Where its service accepts connections."""
    leaving: bool = False
    failed: bool = False
    """It has ended because of the problem."""


type ToLauncher = Launch | Configure
type ToSidecar = Configure | Leave | Measured | Owners
type ToAttacher = Status | Measure | FindOwners
