"""The fault `truncate`."""

from random import Random
from typing import Annotated

from meshsleuth.contracts.faults.actions import Cut
from meshsleuth.contracts.faults.base import FaultKind, Parameter


class Truncate(FaultKind):
    """Cut each response short, and close the connection."""

    name = "truncate"
    label = "Cut-off answer"

    after_bytes: Annotated[
        int | None,
        Parameter(
            "Bytes to let through",
            "How much of the body to let through. By default, half.",
            minimum=0,
            maximum=2**53 - 1,
        ),
    ] = None

    def decide(self, rng: Random) -> Cut:
        return Cut(self.after_bytes)

    def describe(self) -> str:
        if self.after_bytes is None:
            return self.name
        return f"truncate after {self.after_bytes:,} bytes"
