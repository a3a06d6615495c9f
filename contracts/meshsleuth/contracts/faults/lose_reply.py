"""The fault `lose_reply`."""

from random import Random

from meshsleuth.contracts.faults.actions import LoseReply
from meshsleuth.contracts.faults.base import FaultKind


class LostReply(FaultKind):
    """Let the service do the work, then reset the connection in the place of its answer."""

    name = "lose_reply"
    label = "Lost reply"

    def decide(self, rng: Random) -> LoseReply:
        return LoseReply()

    def describe(self) -> str:
        return "lose the reply"
