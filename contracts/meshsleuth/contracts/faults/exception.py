"""The fault `exception`."""

from random import Random

from meshsleuth.contracts.faults.actions import Throw
from meshsleuth.contracts.faults.base import FaultKind


class JavaException(FaultKind):
    """Make a method of a Java service throw an exception that it declares."""

    name = "exception"
    label = "Java exception"
    in_java_method = "always"

    def decide(self, rng: Random) -> Throw:
        return Throw()
