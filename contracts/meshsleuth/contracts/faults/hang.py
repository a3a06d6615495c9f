"""The fault `hang`."""

from random import Random

from meshsleuth.contracts.faults.actions import Hold
from meshsleuth.contracts.faults.base import FaultKind


class Hang(FaultKind):
    """Hold each response back until the caller gives up or the fault ends."""

    name = "hang"
    label = "No answer"

    def decide(self, rng: Random) -> Hold:
        return Hold()
