"""The fault `reset`."""

from random import Random

from meshsleuth.contracts.faults.actions import Reset
from meshsleuth.contracts.faults.base import FaultKind


class ConnectionReset(FaultKind):
    """Reset the connection before the service sees the request."""

    name = "reset"
    label = "Connection reset"

    def decide(self, rng: Random) -> Reset:
        return Reset()
