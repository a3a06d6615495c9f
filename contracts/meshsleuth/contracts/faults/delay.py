"""The fault `delay`.

The service gets the request at once. Holding the request back would leave the server's connection
idle, and a server with a short keep-alive would turn the delay into a close.
"""

from random import Random
from typing import Annotated

from meshsleuth.contracts.faults.actions import Postpone
from meshsleuth.contracts.faults.base import FaultKind, Parameter

_HOUR_MS = 3_600_000


class Delay(FaultKind):
    """Hold each response back for a while."""

    name = "delay"
    label = "Delay"
    shows_in = "latency_p95_ms"
    in_java_method = "optional"

    delay_ms: Annotated[
        float, Parameter("Delay (ms)", "How long to hold it back.", "300", 0, _HOUR_MS)
    ]
    jitter_ms: Annotated[
        float | None,
        Parameter(
            "Jitter (ms)", "Vary the delay by up to this much either way.", "50", 0, _HOUR_MS
        ),
    ] = None

    def decide(self, rng: Random) -> Postpone:
        jitter_ms = (self.jitter_ms or 0) * rng.uniform(-1, 1)
        return Postpone(max(0.0, self.delay_ms + jitter_ms) / 1000)

    def describe(self) -> str:
        jitter = f" ± {self.jitter_ms:g}" if self.jitter_ms else ""
        return f"delay by {self.delay_ms:g}{jitter} ms"

    @property
    def lingers_s(self) -> float:
        return (self.delay_ms + (self.jitter_ms or 0)) / 1000
