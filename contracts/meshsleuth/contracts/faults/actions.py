"""What a sidecar can do to a call. Protocol layers carry these out, and never see a kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from meshsleuth.contracts.protocols.base import Capability
from meshsleuth.contracts.protocols.parts import ErrorName

_PACE_TICK_S = 0.05
"""Short enough to look like a slow link, and long enough to cost the sidecar few wake-ups."""


class Action:
    needs: ClassVar[Capability | None] = None
    """What the call's protocol must offer."""


@dataclass(frozen=True)
class Reject(Action):
    """Answer with an error in the service's place."""

    status: int
    grpc_status: str | None = None
    error: ErrorName | None = None
    """What a decoded protocol sends, in its own terms."""


@dataclass(frozen=True)
class Reset(Action):
    """Reset the connection, or in HTTP/2 the stream, before the service sees the request."""


@dataclass(frozen=True)
class LoseReply(Action):
    """Let the service do the work, and reset the connection in the place of its response."""


@dataclass(frozen=True)
class Postpone(Action):
    """Hold the response back for so long. This adds to whatever else hits the call."""

    seconds: float


@dataclass(frozen=True)
class Hold(Action):
    """Hold the response back until the caller gives up or the fault ends."""


@dataclass(frozen=True)
class Pace(Action):
    """Let the response through at this rate."""

    bytes_per_s: float

    def pieces(self, data: bytes) -> Iterator[tuple[float, bytes]]:
        """Cut bytes into pieces, each with the seconds to wait before it."""
        size = max(1, int(self.bytes_per_s * _PACE_TICK_S))
        for start in range(0, len(data), size):
            piece = data[start : start + size]
            yield len(piece) / self.bytes_per_s, piece


@dataclass(frozen=True)
class Cut(Action):
    """End the response early, by default halfway through its body."""

    after_bytes: int | None = None

    def bytes_to_keep(self, length: int) -> int:
        return length // 2 if self.after_bytes is None else self.after_bytes


@dataclass(frozen=True)
class Rewrite(Action):
    """Replace the response's body.

    The sidecar has to hold the whole body, so it leaves alone an empty one, an event stream, and
    one past the limit in `docs/limits.md`. In HTTP/2 it also leaves one with trailers, and pads a
    shorter new body with spaces, since flow control has counted the old one.
    """

    needs = "bodies"
    change: Callable[[bytes], bytes | None]
    """Gets the body uncompressed. It returns the new body, or None to count no hit."""


@dataclass(frozen=True)
class Throw(Action):
    """Throw an exception in a Java method. The Java agent does this, and not the proxy."""
