"""The fault `throttle`."""

from random import Random
from typing import Annotated

from meshsleuth.contracts.faults.actions import Pace
from meshsleuth.contracts.faults.base import FaultKind, Parameter


class Throttle(FaultKind):
    """Let each response through slowly."""

    name = "throttle"
    label = "Throttle"
    shows_in = "latency_p95_ms"

    bytes_per_s: Annotated[
        float, Parameter("Bytes a second", "The rate of each response.", "1000", 1, 1e12)
    ]

    def decide(self, rng: Random) -> Pace:
        return Pace(self.bytes_per_s)

    def describe(self) -> str:
        return f"throttle to {self.bytes_per_s:,.0f} bytes a second"
